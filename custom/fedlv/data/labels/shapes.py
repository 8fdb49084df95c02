"""How well a labelled region looks like a ventricle. Regions are boolean (slices, rows, columns)."""

import math

import numpy as np
from scipy import ndimage

from fedlv.data.images.volume import box_around
from fedlv.data.labels.marking import IN_PLANE

EDGE_MM = 1.5  # the blur at which edges are compared
_REACH = 4  # of a Gaussian filter, in standard deviations
# Myocardium lines over 0.8 of a left ventricle's border, and under 0.5 of a right ventricle's.
_MIN_ENCLOSED = 0.6


def encloses(wall: np.ndarray, inner: np.ndarray) -> bool:
    """Whether `wall` lines most of the border of `inner`, on the slices where it is drawn."""
    border = ndimage.binary_dilation(inner, IN_PLANE) & ~inner & wall.any(axis=(1, 2), keepdims=True)
    return bool(border.any() and wall[border].mean() >= _MIN_ENCLOSED)


def edge_fit(image: np.ndarray, region: np.ndarray, pixel_mm: float) -> float:
    """1 if the image darkens straight outwards all along a region's outline, and about 0 by chance."""
    along, total, sigma = 0.0, 0.0, EDGE_MM / pixel_mm
    for plane, inside in zip(image, region, strict=True):
        if inside.any():
            box = box_around(inside, 2 * math.ceil(_REACH * sigma))  # the blur of a blurred outline
            grey, shape = (
                np.array([ndimage.gaussian_filter(each, sigma, order) for order in ((1, 0), (0, 1))])
                for each in (plane[box], inside[box].astype(np.float32))
            )
            along += (grey * shape).sum(dtype=float)
            total += (np.hypot(*grey) * np.hypot(*shape)).sum(dtype=float)
    return along / total if total else 0.0


def roundness(region: np.ndarray, pixel_mm: tuple[float, ...]) -> float:
    """1 for a stack of discs, and less the further a region spreads for its area."""
    points = [np.argwhere(plane) * pixel_mm for plane in region if plane.any()]
    areas = np.array([len(each) for each in points]) * np.prod(pixel_mm)
    spreads = [each.var(axis=0).sum() + np.sum(np.square(pixel_mm)) / 12 for each in points]
    return float(np.average(areas / (2 * np.pi * np.array(spreads)), weights=areas))
