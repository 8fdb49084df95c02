"""Training, validation and test subsets. The unit is the subject, so ED and ES stay together."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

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
    return extend_splits(scans, seed, {})


def extend_splits(scans: Sequence[Scan], seed: int, kept: Mapping[str, str], min_training: int = 0) -> Splits:
    """Splits in which the subjects in `kept` have the subset given there. The rest restore 50/25/25.

    A small site trains on `min_training` subjects, if that leaves one to validate and one to test.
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
    train = max((len(order) + 1) // 2, min_training if len(order) >= min_training + 2 else 0)
    validation = (len(order) - train) // 2
    wanted = dict(zip(SUBSETS, (train, validation, len(order) - train - validation), strict=True))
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
