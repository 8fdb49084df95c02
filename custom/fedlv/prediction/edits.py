"""A result's mask as the user has left it, and the image that it lies on."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlv.anatomy import BACKGROUND, STRUCTURES
from fedlv.data.images import Image, read_image
from fedlv.data.images.notes import Concern, Note
from fedlv.data.images.volume import Volume
from fedlv.data.labels.marking import mask_of
from fedlv.data.labels.masks import MaskFile
from fedlv.errors import UserError
from fedlv.prediction.outputs import IMAGE
from fedlv.prediction.records import MASK, Result, short_checksum

_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")


def phase_edits(folder: Path, result: Result) -> list[tuple[int, Path]]:
    """The 3D files, such as <name>_ED_edited.seg.nrrd, that each replace one frame of the mask."""
    frames = {f"_{phase}": frame for phase, frame in result.measurement.phases.items()} or {"": 0}
    paths = (
        (frame, f"{result.stem}{phase}_edited{end}") for phase, frame in frames.items() for end in _ENDINGS
    )
    return [(frame, folder / name) for frame, name in paths if (folder / name).exists()]


def image_of(folder: Path, result: Result) -> tuple[Image, bool]:
    """The image, and whether it has its grey values: the input may be gone, or be another scan by now."""
    notes = tuple(Note(Concern(flag), cause) for flag, cause in result.notes)
    with suppress(UserError, OSError):
        image = result.study.read()
        if short_checksum(image.checksum()) == result.origin.input_checksum:
            return replace(image, notes=notes), True
    copy = folder / IMAGE.format(result.stem)
    stored = read_image(copy if copy.exists() else folder / MASK.format(result.stem))
    # A record of format 1 has no geometry but its mask's.
    affine = np.array(result.affine or stored.affine)
    blank = np.zeros(result.shape or stored.volume.voxels.shape, np.float32)
    slices, rows, columns = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    volume = stored.volume if copy.exists() else Volume(blank, (slices, rows, columns))
    return Image(volume, affine, stored.grid, notes), copy.exists()


def edited_mask(folder: Path, result: Result, image: Image) -> np.ndarray:
    """The mask file, in any storage order, with its phases' edits."""
    path, legend = (
        folder / MASK.format(result.stem),
        {name: (each.value,) for name, each in STRUCTURES.items()},
    )
    frames = MaskFile(path).on(image, legend, {}).frames
    if len(frames) != len(image.volume.voxels):
        raise UserError(
            f"{path.name} has lost frames. Restore it, and save one phase as {result.stem}_ED_edited.nii.gz."
        )
    values = np.array(list(frames.values()))
    known = [BACKGROUND, *(each.value for each in STRUCTURES.values())]
    if strange := sorted({int(value) for frame in values for value in frame[~np.isin(frame, known)][:1]}):
        raise UserError(f"{path.name} holds the value {strange[0]}, which is no structure. Paint it over.")
    mask, edits = values.astype(np.uint8), phase_edits(folder, result)
    if len(dict(edits)) < len(edits):
        raise UserError(f"{', '.join(path.name for _, path in edits)}: keep one file for each phase.")
    for frame, edit in edits:
        labels = MaskFile(edit).on(image, legend, {})
        if len(labels.frames) != 1 or labels.notes:
            raise UserError(
                f"{edit.name}: {' '.join(labels.notes) or 'holds several frames.'} Save it again."
            )
        mask[frame] = mask_of(next(iter(labels.frames.values())), labels.legend)[0]
    return mask


def drop_slices(mask: np.ndarray, numbers: Iterable[int], *, base_first: bool) -> None:
    """Empty these slices, which count from 1 at the base."""
    slices = mask.shape[1]
    for number in numbers:
        if not 1 <= number <= slices:
            raise UserError(
                f"'dropped_slices' names slice {number}, but the slices are 1 to {slices}. Correct it."
            )
        mask[:, number - 1 if base_first else -number] = BACKGROUND
