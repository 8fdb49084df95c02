"""A cine DICOM export as one volume, assembled from what the scanner did and not from equal headers."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedlv.data.images.dicom_beats import common_beat
from fedlv.data.images.dicom_files import read_frames
from fedlv.data.images.dicom_grid import SliceGrid, slice_grid
from fedlv.data.images.dicom_images import DicomImage, Export, read_export
from fedlv.data.images.dicom_inputs import input_files
from fedlv.data.images.dicom_stacks import Stack, series_of, short_axis_stack
from fedlv.data.images.dicom_studies import BY_PATIENT, split_studies
from fedlv.data.images.dicom_takes import find_takes
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.images.image import Image
from fedlv.data.images.notes import Concern, Note, listed
from fedlv.data.images.planes import resample_plane
from fedlv.data.images.volume import Volume, check_spacing, check_volume_size, without_non_finite
from fedlv.errors import UserError


def read_cine(source: Path, files: Sequence[Path] = (), contoured: Collection[str] = ()) -> Image:
    """The short-axis cine in a multi-frame file, folder, zip archive or DICOMDIR, or in just these `files`.

    Where a slice or the stack was taken twice, the take with the `contoured` UIDs is the one read.
    """
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        export = read_export(files or input_files(source))
        damage = _damage(export, source)
        try:
            images, others = _one_study(export.images, contoured)
            return _assemble(images, [*damage, *others], contoured)
        except UserError as error:
            raise UserError(" ".join([str(error), *(f"Damaged: {note.cause}." for note in damage)])) from None


def _one_study(images: list[DicomImage], contoured: Collection[str]) -> tuple[list[DicomImage], list[Note]]:
    studies, cause = split_studies(images)
    if len(studies) == 1:
        return images, []
    drawn_on = [study for study in studies if any(image.uid in contoured for image in study)]
    if len(drawn_on) == 1 and cause != BY_PATIENT:
        return drawn_on[0], [Note(Concern.LEFT_OUT, f"a stack with no contours and another {cause}")]
    raise UserError(
        f"holds cines of more than one patient or study: {len(studies)} stacks that differ in {cause}. "
        "Give each study its own folder."
    )


def _assemble(images: list[DicomImage], notes: Sequence[Note], contoured: Collection[str]) -> Image:
    stack, left_out = short_axis_stack(find_takes(images), contoured)
    grid = slice_grid(stack.takes)
    cines, timing = common_beat([take for take in grid.slices if take])
    frames, remaining = len(cines[0]), iter(cines)
    sources: list[list[DicomImage | None]] = [
        [*next(remaining)] if take else [None] * frames for take in grid.slices
    ]
    shape = (len(sources), *grid.reference.shape[::-1])
    spacing = (float(np.linalg.norm(grid.affine[:, 0])), *grid.reference.pixel_spacing[::-1])
    check_volume_size(frames, shape)
    check_spacing(spacing, shape)
    volume = Volume(without_non_finite(_read_voxels(sources, grid, (frames, *shape))), spacing)
    notes = [*notes, *timing, *grid.notes, *_retakes(stack)]
    for reason, takes in left_out.items():
        notes.append(Note(Concern.LEFT_OUT, f"{series_of(takes)} ({len(takes)} of its slices), {reason}"))
    stored = NiftiGrid.of(grid.affine[:, [1, 2, 0, 3]], (*shape[1:], shape[0], frames), slice_axis=2)
    shown = {image for cine in sources for image in cine}
    unused = [image for image in images if image not in shown]
    replaced = frozenset(image for take in stack.retakes for image in take.images)
    return Image(volume, grid.affine, stored, tuple(notes), sources, unused=unused, replaced=replaced)


def _read_voxels(sources: list[list[DicomImage | None]], grid: SliceGrid, shape: Sequence[int]) -> np.ndarray:
    voxels = np.empty(shape, np.float32)
    by_file = defaultdict(list)
    for index, images in enumerate(sources):
        for frame, image in enumerate(images):
            if image:
                by_file[image.path].append((image, frame, index))
    for path, places in by_file.items():
        decoded = read_frames(path, [image.frame or 0 for image, *_ in places])
        for (image, frame, index), stored in zip(places, decoded, strict=True):
            pixels = stored.T.astype(np.float32) * image.rescale[0] + image.rescale[1]
            if image.header.get("PhotometricInterpretation") == "MONOCHROME1":
                pixels = -pixels
            # The grid's plane is moved to the image's own depth, or a slight tilt would shift the image.
            plane = grid.affine[:3, 1:] + np.outer(grid.affine[:3, 0], [0, 0, index])
            voxels[frame, index] = resample_plane(pixels, image.plane, plane, shape[2:], order=3)
    acquired = [index for index, take in enumerate(grid.slices) if take]
    for below, above in pairwise(acquired):
        for index in range(below + 1, above):
            share = (index - below) / (above - below)
            voxels[:, index] = (1 - share) * voxels[:, below] + share * voxels[:, above]
    return voxels


def _damage(export: Export, source: Path) -> list[Note]:
    """Nothing tells which series a damaged file was of, so any is reported."""
    names = defaultdict(list)
    for path, reason in sorted(export.damaged.items()):
        names[reason].append(path.relative_to(source) if source in path.parents else path.name)
    return [Note(Concern.DAMAGED_FILES, f"{listed(each)} ({reason})") for reason, each in names.items()]


def _retakes(stack: Stack) -> list[Note]:
    if not (pairs := stack.retakes):
        return []
    dropped, kept = series_of(pairs), series_of(pairs.values())
    cause = f"{kept} was measured in place of {dropped} on {len({*pairs.values()})} of the slices"
    return [Note(Concern.RETAKEN, cause)]
