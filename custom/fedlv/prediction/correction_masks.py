"""Reading a correction, and putting it to the tests of `fedlv check`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydicom import dcmread

from fedlv.anatomy import BACKGROUND, STRUCTURES
from fedlv.data.images import Image
from fedlv.data.label_checks import FIX_LABELS, label_problem
from fedlv.data.labels.coverage import labelled_slices
from fedlv.data.labels.legend import Legend, describe, legend_of
from fedlv.data.labels.marking import Labels, mask_of
from fedlv.data.labels.reading import read_labels
from fedlv.data.scan import UNKNOWN_PHASE, LabelledScan, Scan
from fedlv.errors import UserError


def whole_mask(path: Path, image: Image, stem: str) -> np.ndarray:
    """All the frames of a mask file, in any storage order."""
    frames = _read(path, image).frames
    if len(frames) != len(image.volume.voxels):
        raise UserError(
            f"{path.name} has lost frames. Rename it {stem}_ED_edited.nii.gz or {stem}_ES_edited.nii.gz, "
            "after the frame that it shows."
        )
    return np.array(list(frames.values())).astype(np.uint8)


def frames_in(
    path: Path, image: Image, named: int | None, beside: Sequence[Path] = ()
) -> dict[int, np.ndarray]:
    """The masks in a file of one frame, or in a SEG, by frame. Nothing, if the frame cannot be told.

    The SEGs `beside` it are read with it, as that of one series may have no cavity, or nothing at all.
    """
    if path.suffix.lower() == ".dcm" and not image.sources:
        raise UserError(
            f"{path.name}: a SEG is read with the DICOM images that it was drawn on, and they are not there. "
            "Restore them, or save the correction as NIfTI or NRRD."
        )
    labels = _read(path, image, beside)
    if path.suffix.lower() != ".dcm" and len(labels.frames) > 1:
        return {}
    frames = {at if isinstance(at, int) else named: label for at, label in labels.frames.items()}
    return {at: mask_of(label, labels.legend)[0] for at, label in frames.items() if at is not None}


def seg_slices(path: Path, image: Image, frames: Mapping[int, np.ndarray]) -> list[int]:
    """The slices that a SEG speaks for: those of the series that it names, or that its `frames` draw on."""
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        referred = dcmread(path, force=True, stop_before_pixels=True).get("ReferencedSeriesSequence", ())
        series = [images[0] and images[0].header.get("SeriesInstanceUID") for images in image.sources or ()]
        named = {each.get("SeriesInstanceUID") for each in referred}
    drawn = [index for mask in frames.values() for index in np.flatnonzero(mask.any(axis=(1, 2)))]
    # Many programs name only the first series of a stack, so one that draws on several speaks for all.
    if len({series[index] for index in drawn}) > 1:
        return list(range(len(series)))
    named |= {series[index] for index in drawn}
    return [index for index, each in enumerate(series) if each and each in named]


def check_frame(path: Path, image: Image, frame: int, mask: np.ndarray, before: np.ndarray) -> None:
    """Refuse a corrected frame for what `check` would, unless that was so `before` it was corrected."""
    if (problem := _problem(path, image, frame, mask)) and problem != _problem(path, image, frame, before):
        advice = f"The values must be {describe(_legend())}."
        where = f", frame {frame}" if len(image.volume.voxels) > 1 else ""
        raise UserError(f"{path.name}{where}: {problem.replace(FIX_LABELS, advice).partition(', or put')[0]}")


def _legend() -> Legend:
    return legend_of(**{name: each.value for name, each in STRUCTURES.items()})


def _read(path: Path, image: Image, beside: Sequence[Path] = ()) -> Labels:
    try:
        labels = read_labels(image, [path, *beside], _legend(), {})
    except UserError as error:
        advice = f"Name the segments {', '.join(STRUCTURES)}."
        raise UserError(re.sub("Give them in site.yaml.*", advice, str(error))) from None
    if labels.notes:
        raise UserError(
            f"{' '.join(labels.notes)} Name the segments {', '.join(STRUCTURES)}, and save it again."
        )
    known = [BACKGROUND, *(each.value for each in STRUCTURES.values())]
    for label in labels.frames.values():
        if (strange := label[~np.isin(label, known)]).size:
            raise UserError(
                f"{path.name} holds the value {strange[0]}, which is no structure. Paint it over."
            )
    return labels


def _problem(path: Path, image: Image, frame: int, mask: np.ndarray) -> str | None:
    scan, volume = Scan("", UNKNOWN_PHASE, path, path), image.volume
    loaded = LabelledScan(
        scan, volume.voxels[frame], mask, mask, volume.spacing, labelled_slices(mask), legend=_legend()
    )
    return label_problem(loaded)
