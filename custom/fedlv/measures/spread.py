"""How subjects differ: a mean with its standard deviation, where that gives no one's value away."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

from pydantic import Field

from fedlv.measures.means import Count
from fedlv.schema import Record

# With a signed mean and a sum of squares, a site states two more equations about the same subjects.
_FURTHER_SUBJECTS = 2


class Spread(Record):
    """The `mean` of all the values of `subjects`, and the `sd` of each subject's own mean around it."""

    subjects: Annotated[Count, Field(ge=2)]
    mean: float = Field(ge=-1e9, le=1e9)
    sd: float = Field(ge=0, le=1e10)


def spread_floor(min_subjects: int) -> int:
    """The subjects that a spread needs. A floor of 1 is for scores that stay at the site."""
    return min_subjects + _FURTHER_SUBJECTS if min_subjects > 1 else 2


def guarded_spread(subjects: Sequence[Sequence[float]], min_subjects: int) -> Spread | None:
    """Of each subject's values. None if they are too few."""
    if len(subjects) < spread_floor(min_subjects):
        return None
    mean = fmean(value for values in subjects for value in values)
    squares = sum((fmean(values) - mean) ** 2 for values in subjects)
    return Spread(subjects=len(subjects), mean=mean, sd=math.sqrt(squares / (len(subjects) - 1)))


def signed_spread(differences: Sequence[float], min_subjects: int) -> Spread | None:
    """The bias and standard deviation, no more exactly than may be sent beside the absolute errors' spread.

    The exact bias and the mean absolute error give the sum of the errors on the rarer side of zero, which is
    often one patient's. That sum is therefore rounded to two SDs of the absolute errors, which says no more
    of one patient than their spread does. It moves the bias by at most 2 SD / n.
    """
    sizes = guarded_spread([[abs(each)] for each in differences], min_subjects)
    if not sizes:
        return None
    count, bias = sizes.subjects, fmean(differences)
    if min_subjects > 1 and (step := 4 * sizes.sd / count):
        bias = math.copysign(max(0, sizes.mean - step * round((sizes.mean - abs(bias)) / step)), bias)
    # From the rounded bias, since the exact standard deviation would give the exact bias back.
    variance = sizes.sd**2 + (sizes.mean**2 - bias**2) * count / (count - 1)
    return Spread(subjects=count, mean=bias, sd=math.sqrt(max(0, variance)))


def pool_spreads(sites: Iterable[Spread | None]) -> Spread | None:
    """Over the subjects of every site that sent one. It is exact if each subject has as many values."""
    sent = [site for site in sites if site]
    if not sent:
        return None
    count = sum(site.subjects for site in sent)
    mean = sum(site.subjects * site.mean for site in sent) / count
    squares = sum((site.subjects - 1) * site.sd**2 + site.subjects * (site.mean - mean) ** 2 for site in sent)
    return Spread(subjects=count, mean=mean, sd=math.sqrt(squares / (count - 1)))
