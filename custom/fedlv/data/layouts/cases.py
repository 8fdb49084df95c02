"""cases.csv: a table with a row for each scan, or for each labelled cine."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from fedlv.data.archives import is_folder
from fedlv.data.config import SiteConfig
from fedlv.data.folder import find_path, volume_stem
from fedlv.data.labels.legend import legend_of, overridden
from fedlv.data.scan import EVERY_PHASE, Listing, Scan, phase_named
from fedlv.data.text import plain_key, plain_name, read_table, whole_number
from fedlv.errors import UserError, suggest

_REQUIRED = ("subject", "image")
_NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "none")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "val", "valid"), "validation"
)


def list_cases(table: Path, config: SiteConfig) -> Listing:
    """The table's rows. Those that differ only in their contour file, such as a SEG a series, become one."""
    listing = Listing("cases.csv", overridden(legend_of(lv=1, myocardium=2), config.labels))
    joined: dict[tuple[object, ...], int] = {}
    for place, row in read_table(table, _REQUIRED, ("label", "phase", "split", "frame")):
        with listing.noting_problems():
            if row["subject"] and row["image"] and plain_key(row["label"]) in _NO_LABEL:
                listing.unlabelled.append(f"{row['subject']} {row['phase']}".strip())
                continue
            scan = _scan(table, place, row)
            key = (plain_name(scan.subject).casefold(), scan.phase, scan.image, scan.frame, scan.split)
            at = len(listing.scans) if volume_stem(scan.label) else joined.setdefault(key, len(listing.scans))
            if at == len(listing.scans):
                listing.scans.append(scan)
            else:
                first = listing.scans[at]
                listing.scans[at] = replace(first, further_labels=(*first.further_labels, scan.label))
    listing.scans = _with_visits(listing.scans, table.parent)
    return listing


def _with_visits(scans: list[Scan], root: Path) -> list[Scan]:
    """A subject's several exports would each give an ED, so those are named after their folders."""
    exports = [
        each for each in scans if each.phase == EVERY_PHASE and each.frame is None and is_folder(each.image)
    ]
    counts = Counter(subject for subject, _ in {(each.subject.casefold(), each.image) for each in exports})
    several = {each for each in exports if counts[each.subject.casefold()] > 1}
    return [
        replace(each, visit=os.path.relpath(each.image, root)) if each in several else each for each in scans
    ]


def _scan(table: Path, place: str, row: dict[str, str]) -> Scan:
    if blank := [name for name in _REQUIRED if not row[name]]:
        raise UserError(f"{place}: no {' or '.join(blank)}. Fill it in, or delete the row.")
    split = plain_key(row["split"])
    if split and split not in _SPLITS:
        raise UserError(f"{place}: unknown split '{split}'. {suggest(split, set(_SPLITS.values()))}")
    image, label = (find_path(table.parent, row[name]) for name in ("image", "label"))
    if not (image and label):
        missing = row["label" if image else "image"]
        raise UserError(f"{place}: no such file: {missing}. Give its path from the table's folder.")
    frame = whole_number(row["frame"], f"{place}: frame") if row["frame"] else None
    return Scan(row["subject"], phase_named(row["phase"]), image, label, frame, _SPLITS.get(split))
