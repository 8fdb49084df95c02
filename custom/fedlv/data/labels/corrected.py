"""Labels that began as a model's masks, as in accepted/. Only what a reader changed can judge a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlv.anatomy import STRUCTURES
from fedlv.data.folder import volume_stem
from fedlv.data.scan import LabelledScan, Scan
from fedlv.files import read_json, write_json


def corrections_file(label: Path) -> Path:
    """The file beside a label that says what the reader changed."""
    return label.with_name(f"{volume_stem(label)}.corrected.json")


def write_corrections(path: Path, label: np.ndarray, model: np.ndarray) -> None:
    """Note, for each structure of the `label` at `path`, the slices on which it is not the `model`'s."""
    slices = {
        name: np.flatnonzero((drawn != (model == each.value)).any(axis=(1, 2))).tolist()
        for name, each in STRUCTURES.items()
        if (drawn := label == each.value).any()
    }
    write_json(corrections_file(path), {"corrected_slices": slices})


def read_corrections(label: Path) -> dict[str, list[int]] | None:
    """The slices that a reader changed, by structure. None for a label that is not known to be a model's."""
    path = corrections_file(label)
    return read_json(path)["corrected_slices"] if volume_stem(label) and path.is_file() else None


def reference_note(scans: Sequence[Scan]) -> str:
    """What scores on these scans leave out. Empty if no label is known to have begun as a model's mask."""
    began = [each for scan in scans if (each := read_corrections(scan.label)) is not None]
    if not began:
        return ""
    unchanged = sum(not any(each.values()) for each in began)
    return (
        f"{len(began)} of the {len(scans)} labels began as a model's own masks, and the reader left "
        f"{unchanged} of those unchanged. Only slices that the reader corrected are scored, so Dice shows "
        "the model at its worst, and they give no reference for volumes or EF."
    )


def as_reference(scan: LabelledScan) -> LabelledScan:
    """The scan to score a model on: a slice that the reader left as a model drew it counts as unlabelled."""
    if (corrected := read_corrections(scan.scan.label)) is None:
        return scan
    labelled = {
        name: slices & np.isin(np.arange(len(slices)), corrected.get(name, []))
        for name, slices in scan.labelled.items()
    }
    return replace(scan, labelled=labelled)
