"""Training, validation and test subsets, and which of a site's subjects went into a model.

The unit is the subject, so ED and ES stay together.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedlv.data.scan import Scan
from fedlv.errors import UserError
from fedlv.schema import Record

SUBSETS = ("train", "validation", "test")
Splits = dict[str, list[str]]

Role = Literal["train", "validation", "unknown", "test", "unseen", "unchecked"]
ROLES: dict[Role, str] = {
    "train": "trained the model",
    "validation": "served to validate the model",
    "unknown": "may have trained or validated the model",
    "test": "served only to test the model",
    "unseen": "did not go into the model",
    "unchecked": "could not be checked, because the records of who trained the model are not here",
}
UNSEEN: tuple[Role, ...] = ("test", "unseen")


def _percent(written: Any) -> Any:
    return written.strip(" %").replace(",", ".") if isinstance(written, str) else written


class Shares(Record):
    """Of a site's subjects, in percent or as fractions."""

    train: Annotated[float, BeforeValidator(_percent), Field(gt=0)]
    validation: Annotated[float, BeforeValidator(_percent), Field(ge=0)]
    test: Annotated[float, BeforeValidator(_percent), Field(ge=0)]

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        total = self.train + self.validation + self.test
        if not any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100)):  # as 33, 33 and 33 do
            raise ValueError(f"the shares add up to {total:g}. Make that 100.")
        return self

    def sizes(self, subjects: int, min_training: int = 0) -> dict[str, int]:
        """The subjects in each subset.

        Where there are enough, `min_training` train, and no subset that has a share is empty.
        """
        held_out = self.validation + self.test
        train = math.ceil(round(subjects * self.train / (self.train + held_out), 6))
        least_validation, least_test = int(self.validation > 0), int(self.test > 0)
        if 0 < min_training <= (most := subjects - least_validation - least_test):
            train = min(max(train, min_training), most)
        rest = subjects - train
        validation = math.floor(round(rest * self.validation / held_out, 6)) if held_out else 0
        validation = max(validation, least_validation if rest > 1 else 0)
        return {"train": train, "validation": validation, "test": rest - validation}


USUAL_SHARES = Shares(train=50, validation=25, test=25)


def draw_order(subjects: Iterable[str], seed: int) -> list[str]:
    """The subjects in the order in which a random split deals them out: training first, test last."""
    # A hash, unlike a random generator, gives the same order in every version of every library.
    return sorted(
        set(subjects),
        key=lambda subject: hashlib.sha256(f"{seed}/{subject.casefold()}".encode(errors="replace")).digest(),
    )


def split_subjects(
    scans: Sequence[Scan],
    seed: int,
    kept: Mapping[str, str] = MappingProxyType({}),
    shares: Shares = USUAL_SHARES,
    min_training: int = 0,
) -> Splits:
    """Follow the `split` column if there is one, and otherwise draw by the `shares`.

    The subjects in `kept` have the subset given there, and the rest restore the shares.
    """
    if any(scan.split for scan in scans):
        for scan in scans:
            if scan.split and kept.get(scan.subject, scan.split) != scan.split:
                raise UserError(
                    f"cases.csv puts {scan.subject} in {scan.split}, but an earlier study had them in "
                    f"{kept[scan.subject]}. A subject keeps its subset, so correct the 'split' column."
                )
        return _given_splits(scans)
    order = draw_order((scan.subject for scan in scans), seed)
    splits = {subset: [each for each in order if kept.get(each) == subset] for subset in SUBSETS}
    wanted = shares.sizes(len(order), min_training)
    new, places = [each for each in order if each not in kept], Counter[str]()
    for _ in new:
        places[max(SUBSETS, key=lambda subset: wanted[subset] - len(splits[subset]) - places[subset])] += 1
    dealt = iter(new)
    return {subset: sorted([*splits[subset], *islice(dealt, places[subset])]) for subset in SUBSETS}


def _given_splits(scans: Sequence[Scan]) -> Splits:
    given: dict[str, set[str]] = {scan.subject: set() for scan in scans}
    for scan in scans:
        if scan.split:
            given[scan.subject].add(scan.split)
    if unclear := [subject for subject, subsets in given.items() if len(subsets) != 1]:
        raise UserError(
            f"cases.csv gives no split, or more than one, for {', '.join(unclear)}. "
            "Give every subject exactly one, or remove the column."
        )
    return {subset: sorted(subject for subject in given if subset in given[subject]) for subset in SUBSETS}


@dataclass(frozen=True)
class Exposure:
    """What each subject of a site was to a model."""

    roles: Mapping[str, Role]

    @property
    def seen(self) -> bool:
        """Whether any subject went into the model, or may have."""
        return any(role not in (*UNSEEN, "unchecked") for role in self.roles.values())

    def __str__(self) -> str:
        counts = Counter(self.roles.values())
        parts = [f"{counts[role]} {meaning}" for role, meaning in ROLES.items() if counts[role]]
        return f"Of the site's {len(self.roles)} subjects, {'; '.join(parts)}."
