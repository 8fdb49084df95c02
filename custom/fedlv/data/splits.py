"""Training, validation and test subsets. The unit is the subject, so ED and ES stay together."""

import hashlib
from collections.abc import Iterable, Sequence

from fedlv.data.scan import Scan
from fedlv.errors import UserError

SUBSETS = ("train", "validation", "test")
Splits = dict[str, list[str]]


def draw_order(subjects: Iterable[str], seed: int) -> list[str]:
    """The subjects in the order in which a random split deals them out: training first, test last."""
    # A hash, unlike a random generator, gives the same order in every version of every library.
    return sorted(
        set(subjects),
        key=lambda subject: hashlib.sha256(f"{seed}/{subject.casefold()}".encode(errors="replace")).digest(),
    )


def split_subjects(scans: Sequence[Scan], seed: int) -> Splits:
    """Follow the `split` column if there is one, and otherwise draw 50/25/25."""
    if any(scan.split for scan in scans):
        return _given_splits(scans)
    shuffled = draw_order((scan.subject for scan in scans), seed)
    train_end = (len(shuffled) + 1) // 2
    validation_end = train_end + (len(shuffled) - train_end) // 2
    parts = (shuffled[:train_end], shuffled[train_end:validation_end], shuffled[validation_end:])
    return {subset: sorted(part) for subset, part in zip(SUBSETS, parts, strict=True)}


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
