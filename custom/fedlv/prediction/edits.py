"""A result's mask as the user has left it, and the image that it lies on."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlv.anatomy import BACKGROUND, STRUCTURES
from fedlv.data.folder import volume_stem
from fedlv.data.images import Image, read_image
from fedlv.data.images.notes import Concern, Note
from fedlv.data.images.volume import Volume
from fedlv.data.labels.marking import mask_of
from fedlv.data.labels.masks import MaskFile
from fedlv.errors import UserError
from fedlv.prediction.outputs import IMAGE
from fedlv.prediction.records import MASK, Result, short_checksum

_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")
_SUFFIX = re.compile(r"([-_ .](ed|es|seg|edit|edited|corrected))+", re.IGNORECASE)


def phase_edits(folder: Path, result: Result) -> list[tuple[int, Path]]:
    """The 3D files, such as <name>_ED_edited.seg.nrrd, that each replace one frame of the mask."""
    frames = {f"_{phase}": frame for phase, frame in result.measurement.phases.items()} or {"": 0}
    paths = (
        (frame, f"{result.stem}{phase}_edited{end}") for phase, frame in frames.items() for end in _ENDINGS
    )
    return [(frame, folder / name) for frame, name in paths if (folder / name).exists()]


def unread_files(folder: Path, results: Collection[Result]) -> dict[str | None, list[str]]:
    """The image files that no result reads, by the stem that they seem to correct, or else under None."""
    stems = {result.stem.casefold(): result.stem for result in results}
    read = {name.casefold() for result in results for name in result.files}
    # By inode, as some file systems find a name in any letter case.
    edits = {path.lstat().st_ino for result in results for _, path in phase_edits(folder, result)}
    unread = defaultdict(list)
    for path in sorted(folder.iterdir()):
        name = volume_stem(path)
        if name and path.name.casefold() not in read and path.lstat().st_ino not in edits:
            # The result's own stem may end in such a word too, so the longest one wins.
            starts = (
                name[:end].casefold() for end in range(len(name), 0, -1) if _SUFFIX.fullmatch(name, end)
            )
            unread[next((stems[start] for start in starts if start in stems), None)].append(path.name)
    return unread


def refuse_misnamed(result: Result, names: list[str] | None) -> None:
    """A correction that went unread would leave the model's mask to be measured, and to become a label."""
    if names:
        phases = [f"_{phase}" for phase in result.measurement.phases] or [""]
        edits = " or ".join(f"{result.stem}{phase}_edited" for phase in phases)
        raise UserError(
            f"{names[0]} looks like a correction, but is not read under that name. Save it over "
            f"{MASK.format(result.stem)}, name a single frame {edits}, or move it out of the folder."
        )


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
