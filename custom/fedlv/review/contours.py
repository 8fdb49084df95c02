"""Between a slice's pixels and the contours that a reader edits. Points are (row, column) of the mask."""

from collections.abc import Mapping, Sequence

import numpy as np
from contourpy import contour_generator
from scipy import ndimage
from skimage.draw import polygon2mask

from fedlv.anatomy import BACKGROUND, CAVITY, STRUCTURES, Structure, structures_named
from fedlv.data.images.image import box_around

_SMOOTHING_PIXELS = 1.2
_MARGIN = 3
_CLEARANCE = 0.02  # keeps a line off the pixels' centres by more than its points are rounded
Ring = Sequence[Sequence[float]]


def region_of(plane: np.ndarray, structure: Structure) -> np.ndarray:
    """What the structure's contour encloses. A wall's is its outer one, around the cavity too."""
    region = plane == structure.value
    return region | (plane == CAVITY.value) if structure.clean_up == "wall" and region.any() else region


def smooth_rings(region: np.ndarray) -> list[Ring]:
    """Smooth lines that still enclose the centres of just these pixels, so `filled` gives the region back."""
    if not region.any():
        return []
    _, rows, columns = box = box_around(region, 0)
    inside = np.pad(region[box], _MARGIN)
    blurred = ndimage.gaussian_filter(inside.astype(float), _SMOOTHING_PIXELS, mode="constant")
    level = np.where(inside, np.maximum(blurred, 0.5 + _CLEARANCE), np.minimum(blurred, 0.5 - _CLEARANCE))
    corner = np.array([rows.start, columns.start]) - _MARGIN
    lines = contour_generator(z=level.T).lines(0.5)
    return [(np.asarray(line)[:-1] + corner).round(2).tolist() for line in lines]


def filled(rings: Sequence[Ring], shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centres lie in any ring. There are no holes, even where a line crosses itself."""
    region = np.zeros(shape, bool)
    for ring in (each for each in rings if len(each) > 2):
        region |= polygon2mask(shape, np.array(ring))
    box = box_around(region, 0)[1:]
    region[box] = ndimage.binary_fill_holes(region[box])
    return region


def redrawn(plane: np.ndarray, regions: Mapping[str, np.ndarray]) -> np.ndarray:
    """The slice with these structures' contours replaced. The cavity covers its wall, and that the rest."""
    plane = plane.copy()
    was_cavity = plane == CAVITY.value
    if CAVITY.name in regions and was_cavity.any() and not was_cavity.all():
        # What the cavity gives up becomes wall where wall lined it, and background where it lay open.
        box = box_around(was_cavity, 1)[1:]
        nearest = ndimage.distance_transform_edt(was_cavity[box], return_distances=False, return_indices=True)
        beside, walls = (
            plane[box][tuple(nearest)],
            [e.value for e in STRUCTURES.values() if e.clean_up == "wall"],
        )
        plane[box] = np.where(was_cavity[box], beside * np.isin(beside, walls), plane[box])
    for name in regions:
        plane[plane == STRUCTURES[name].value] = BACKGROUND
    for structure in structures_named(regions):
        covers = [each.value for each in STRUCTURES.values() if each.value < structure.value]
        plane[regions[structure.name] & ~np.isin(plane, covers)] = structure.value
    return plane
