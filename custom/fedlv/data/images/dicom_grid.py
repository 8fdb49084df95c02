"""One regular grid for a stack's slices, so that a mask on it lies on the images.

A plane is a 3 x 3 matrix whose columns are the step along the array's first axis, the step along its
second, and the place of its first pixel, all in patient mm.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedlv.data.images.dicom_images import DicomImage
from fedlv.data.images.dicom_stacks import series_of
from fedlv.data.images.dicom_takes import Take
from fedlv.data.images.image import Concern, Note

_ON_GRID = 0.1  # of the distance between slices
_NEAR = 0.3
_MAX_GAP_MM = 45  # a slice further than this from the rest shows something else

_WHOLE_PIXEL = 0.1  # a smaller error anywhere in an image comes from the rounding of its header


@dataclass(frozen=True)
class SliceGrid:
    """The take in each of the evenly spaced `slices`, or None in a gap. In plane it is `reference`'s."""

    slices: list[Take | None]
    reference: DicomImage
    affine: np.ndarray  # as an Image's
    notes: list[Note]


def slice_grid(takes: Sequence[Take]) -> SliceGrid:
    """`takes` come best first. Positions give the spacing: SliceThickness leaves out the room between."""
    reference = _usual_geometry(takes)
    depth_of = {take: float((take.first.centre - reference.centre) @ reference.normal) for take in takes}
    ordered = sorted(takes, key=depth_of.__getitem__)
    depths = np.array([depth_of[take] for take in ordered])
    step = _usual_step(np.diff(depths))
    runs = np.split(
        np.arange(len(depths)), np.flatnonzero(np.diff(depths) > max(_MAX_GAP_MM, 2.5 * step)) + 1
    )
    kept = max(runs, key=len)
    ordered, depths = [ordered[index] for index in kept], depths[kept]

    step, origin = _fit(depths, step)
    places = (depths - origin) / step
    offsets, slots = np.abs(places - np.rint(places)), np.rint(places).astype(int)
    # Of two slices in one slot, the better take stays if both lie near it, and otherwise the nearer.
    ranks = np.lexsort(([takes.index(take) for take in ordered], np.maximum(offsets, _NEAR)))
    chosen = {slots[index]: index for index in ranks[::-1]}
    slices = [ordered[chosen[slot]] if slot in chosen else None for slot in range(slots[0], slots[-1] + 1)]
    affine = np.eye(4)
    affine[:3] = np.column_stack([reference.normal * step, reference.plane])
    affine[:3, 3] += reference.normal * (origin + slots[0] * step)

    notes = []
    if gaps := slices.count(None):
        cause = f"{gaps} of {len(slices)} slices had to be interpolated from their neighbours"
        notes.append(Note(Concern.SLICE_GAP, cause))
    if (worst := offsets[list(chosen.values())].max()) > _ON_GRID:
        cause = f"the mask lies up to {worst * step:.1f} mm from a slice, to keep them {step:.1f} mm apart"
        notes.append(Note(Concern.UNEVEN_SLICES, cause))
    if unused := [take for take in takes if take not in slices]:
        cause = f"{series_of(unused)} ({len(unused)} of its slices), which lies too near or far from the rest"
        notes.append(Note(Concern.LEFT_OUT, cause))
    return SliceGrid(slices, reference, affine, notes)


def _usual_geometry(takes: Sequence[Take]) -> DicomImage:
    """An image whose matrix, pixel size, shift and turn most slices have, so that few are resampled."""
    images = sorted((take.first for take in takes), key=lambda image: image.centre @ takes[0].first.normal)
    groups: list[list[DicomImage]] = []
    for image in images:
        alike = (
            group
            for group in groups
            if group[0].shape == image.shape
            and np.array_equal(index_map(image.plane, group[0].plane, image.shape), np.eye(2, 3))
        )
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(image)
    middle = images[len(images) // 2]
    usual = max(groups, key=lambda group: (len(group), middle in group))
    return usual[len(usual) // 2]


def _usual_step(steps: np.ndarray) -> float:
    """The shortest step if the others are small multiples of it, as around gaps; else the median."""
    shortest = max(float(steps.min()), 1e-3)
    multiples = steps / shortest
    if np.abs(multiples - np.rint(multiples)).max() < _ON_GRID and multiples.mean() < 1.7:
        return shortest
    return max(float(np.quantile(steps, 0.5, method="lower")), 1e-3)


def _fit(depths: np.ndarray, step: float) -> tuple[float, float]:
    """The step and a depth of the grid on which most slices lie exactly."""
    places = (depths - depths[:, None]) / step
    on_grid = np.abs(places - np.rint(places)) < 2 * _ON_GRID
    anchor = on_grid.sum(axis=1).argmax()
    slots = np.rint(places[anchor, on_grid[anchor]])
    if np.ptp(slots):
        step = float(np.ptp(depths[on_grid[anchor]]) / np.ptp(slots))
    return step, float(depths[anchor])


def index_map(source: np.ndarray, target: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The 2 x 3 map from (first, second, 1) in `target`, of this shape, to indices in `source`."""
    steps = np.column_stack([target[:, :2], target[:, 2] - source[:, 2]])
    exact = np.linalg.lstsq(source[:, :2], steps)[0]
    whole = np.rint(exact)
    return whole if (np.abs(exact - whole) @ [*shape, 1]).max() < _WHOLE_PIXEL else exact


def resample_plane(
    pixels: np.ndarray, source: np.ndarray, target: np.ndarray, shape: Sequence[int], *, order: int
) -> np.ndarray:
    """`pixels` of the plane `source` as they lie in `target`. Order 0 is for masks, and 3 for grey values.

    Shifts by whole pixels, quarter turns and flips are exact. What `source` does not cover is background.
    """
    mapping = index_map(source, target, shape)
    if pixels.shape == tuple(shape) and np.array_equal(mapping, np.eye(2, 3)):
        return pixels
    background = pixels.min() if order else 0
    order = 0 if np.array_equal(mapping, np.rint(mapping)) else order
    moved = ndimage.affine_transform(
        pixels, mapping, output_shape=tuple(shape), order=order, mode="grid-constant", cval=background
    )
    return moved.clip(background, pixels.max())
