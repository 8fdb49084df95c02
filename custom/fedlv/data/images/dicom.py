"""The cines of a DICOM export: the short-axis volume, and the long axes on which a reader sees the base.

They are assembled from what the scanner did, and not from equal headers.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedlv.data.images.dicom_beats import common_beat
from fedlv.data.images.dicom_files import input_files
from fedlv.data.images.dicom_grid import SliceGrid, resample_plane, slice_grid
from fedlv.data.images.dicom_images import DicomImage, Export, read_export, read_pixels
from fedlv.data.images.dicom_stacks import Stack, series_of, short_axis_stack
from fedlv.data.images.dicom_studies import BY_PATIENT, split_studies
from fedlv.data.images.dicom_takes import Take, find_takes
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.images.image import (
    Concern,
    Image,
    Note,
    Volume,
    check_spacing,
    check_volume_size,
    listed,
    without_non_finite,
)
from fedlv.errors import UserError

_MAX_LONG_AXES = 8
_ACROSS = np.sin(np.radians(25))  # of the angle by which a view may lean from the stack's axis
_SAME_VIEW, _SAME_VIEW_MM = np.cos(np.radians(3)), 2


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
    places = defaultdict(list)  # an image fills several frames where its slice has fewer than the others
    for index, images in enumerate(sources):
        for frame, image in enumerate(images):
            if image:
                places[image].append((frame, index))
    for image, stored in read_pixels([*places]):
        pixels = stored.T.astype(np.float32, order="C") * image.rescale[0] + image.rescale[1]
        if image.pixel_format["photometric_interpretation"] == "MONOCHROME1":
            pixels = -pixels
        for frame, index in places[image]:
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


@dataclass(frozen=True)
class LongAxis:
    """One view. `pixels` are (frames, rows, columns) as DICOM stores them, and so as viewers show them.

    `plane` is 3 x 3, from (column, row, 1) to LPS patient mm.
    """

    name: str
    pixels: np.ndarray
    plane: np.ndarray
    times_ms: list[float] | None

    def cuts(self, affine: np.ndarray, slices: int) -> np.ndarray:
        """Where each slice of an `Image` crosses it: (slices, 2 ends, column and row), ending outside it."""
        depth = np.linalg.inv(affine)[0]
        slope, start = depth[:3] @ self.plane[:, :2], depth @ [*self.plane[:, 2], 1]
        size = np.array(self.pixels.shape[:0:-1])
        middles = size / 2 + np.outer(np.arange(slices) - start - slope @ size / 2, slope / (slope @ slope))
        along = slope[::-1] * [1, -1] / np.hypot(*slope) * np.hypot(*size)
        return np.stack([middles - along, middles + along], axis=1)


def read_long_axes(source: Path, files: Sequence[Path] = ()) -> list[LongAxis]:
    """The latest take of each cine that crosses the short-axis stack. The arguments are `read_cine`'s."""
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        try:
            takes = find_takes(read_export(files or input_files(source)).images)
            stack = short_axis_stack(takes)[0].takes[0].first
            views: list[Take] = []
            for take in sorted(takes, key=lambda take: -take.first.series_number):
                first = take.first
                is_cine = not (take.no_cine or first.kind.named_otherwise) and first.study == stack.study
                is_new = not any(_is_same_view(take, other) for other in views)
                if is_cine and is_new and abs(first.normal @ stack.normal) < _ACROSS:
                    views.append(take)
            return [_decoded(take) for take in views[::-1][:_MAX_LONG_AXES]]
        except UserError:  # they only help, and the study is measured without them
            return []


def _is_same_view(one: Take, other: Take) -> bool:
    normal, apart = one.first.normal, one.first.centre - other.first.centre
    return bool(abs(normal @ other.first.normal) > _SAME_VIEW and abs(apart @ normal) < _SAME_VIEW_MM)


def _decoded(take: Take) -> LongAxis:
    first = take.first
    images = [image for image in take.images if image.shape == first.shape]
    pixels = dict(read_pixels(images))
    name = f"Series {first.series_number} {first.header.get('SeriesDescription') or ''}".strip()
    times = None if take.times is None else [image.trigger_ms or 0 for image in images]
    return LongAxis(name, np.array([pixels[image] for image in images], np.float32), first.plane, times)
