"""Means and spreads over subjects, withheld where they would give a patient's value away."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

from pydantic import ConfigDict, Field, RootModel

from fedlv.anatomy import StructureName
from fedlv.schema import Record

# Far above any hospital's subjects, scans or slices, and too low for one site to drown the others unseen.
MAX_COUNT = 10**7
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Dice = Annotated[float, Field(ge=0, le=1)]
# With a signed mean and a sum of squares, a site states two more equations about the same subjects.
_FURTHER_SUBJECTS = 2


class MeanDice(Record):
    """A mean over `scans` scans. With scans but no `dice`, it is withheld."""

    dice: Dice | None = None
    scans: Count = 0


class DiceByStructure(RootModel[dict[StructureName, MeanDice]]):
    """The mean Dice of each structure, by its name."""

    model_config = ConfigDict(frozen=True)

    def __getitem__(self, structure: str) -> MeanDice:
        return self.root.get(structure, MeanDice())

    @property
    def mean(self) -> float | None:
        """What models are chosen by: the mean Dice of the structures that have one."""
        known = [part.dice for part in self.root.values() if part.dice is not None]
        return fmean(known) if known else None


def guarded_mean(values: Iterable[tuple[str, float | None]], min_subjects: int) -> float | None:
    """The mean of (subject, value) pairs, withheld if fewer than `min_subjects` have a value."""
    known = [(subject, value) for subject, value in values if value is not None]
    return fmean(value for _, value in known) if len(dict(known)) >= min_subjects else None


def mean_dice(values: Iterable[tuple[str, float | None]], min_subjects: int) -> MeanDice:
    """The guarded mean of (subject, Dice) pairs, and how many of them have a Dice."""
    known = [pair for pair in values if pair[1] is not None]
    return MeanDice(dice=guarded_mean(known, min_subjects), scans=len(known))


def weighted_mean(means: Iterable[tuple[float | None, int]]) -> float | None:
    """The mean over all items, from (mean, count) pairs. A withheld mean is left out."""
    known = [(mean, count) for mean, count in means if mean is not None and count]
    return sum(mean * count for mean, count in known) / sum(count for _, count in known) if known else None


def pool_mean(parts: Sequence[MeanDice]) -> MeanDice:
    """The mean over the scans of every part that is not withheld."""
    return MeanDice(
        dice=weighted_mean((part.dice, part.scans) for part in parts),
        scans=sum(part.scans for part in parts if part.dice is not None),
    )


def pool_dice(sites: Sequence[DiceByStructure]) -> DiceByStructure:
    """`pool_mean` for each structure."""
    names = dict.fromkeys(name for site in sites for name in site.root)
    return DiceByStructure({name: pool_mean([site[name] for site in sites]) for name in names})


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


def paired_spread(subjects: Sequence[Sequence[float]], min_subjects: int) -> Spread | None:
    """Of the differences between two models. Subjects on whom they agree exactly hide no one."""
    spread = guarded_spread(subjects, min_subjects)
    if not spread or not spread.sd or min_subjects == 1:
        return spread
    if sum(map(any, subjects)) < spread_floor(min_subjects):
        return None
    # Rounded up to two digits, so that two studies' sums of squares cannot be subtracted exactly.
    step = 10 ** (math.floor(math.log10(spread.sd)) - 1)
    return spread.model_copy(update={"sd": math.ceil(spread.sd / step) * step})


class Bias(Spread):
    """Of signed errors. The exact bias lies within `rounding` of `mean`, and `sd` is taken around `mean`."""

    rounding: float = Field(0, ge=0, le=1e9)


def rounded_bias(bias: float, sizes: Spread, *, exact: bool = False) -> Bias:
    """The bias, no more exactly than may be sent beside the spread of the errors' absolute `sizes`.

    The exact bias and the mean absolute error give the sum of the errors on the rarer side of zero, which is
    often one patient's. That sum is therefore told only to within two SDs of the absolute errors, which says
    no more of one patient than their spread does. What is sent is the middle of the range that this leaves.
    """
    count, rounding = sizes.subjects, 0.0
    if not exact and (step := 4 * sizes.sd / count):
        nearest = sizes.mean - step * round((sizes.mean - abs(bias)) / step)
        low, high = max(0, nearest - step / 2), min(sizes.mean, nearest + step / 2)
        bias, rounding = math.copysign((low + high) / 2, bias), max(0, high - low) / 2
    # From the rounded bias, since the exact standard deviation would give the exact bias back.
    variance = sizes.sd**2 + (sizes.mean**2 - bias**2) * count / (count - 1)
    return Bias(subjects=count, mean=bias, sd=math.sqrt(max(0, variance)), rounding=rounding)


def pool_spreads(sites: Iterable[Spread | None]) -> Spread | None:
    """Over the subjects of every site that sent one. It is exact if each subject has as many values."""
    sent = [site for site in sites if site]
    if not sent:
        return None
    count = sum(site.subjects for site in sent)
    mean = sum(site.subjects * site.mean for site in sent) / count
    squares = sum((site.subjects - 1) * site.sd**2 + site.subjects * (site.mean - mean) ** 2 for site in sent)
    return Spread(subjects=count, mean=mean, sd=math.sqrt(squares / (count - 1)))


def pool_biases(sites: Sequence[Bias | None]) -> Bias | None:
    """The sites' roundings may all lean one way, so they add up."""
    pooled = pool_spreads(sites)
    rounding = weighted_mean((site.rounding, site.subjects) for site in sites if site)
    return Bias(**pooled.model_dump(), rounding=rounding or 0) if pooled else None
