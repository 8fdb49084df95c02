"""The outlines of a mask's regions, for drawing."""

import numpy as np
from contourpy import contour_generator

from fedlv.data.images.volume import box_around


def outlines_of(region: np.ndarray) -> list[np.ndarray]:
    """The corners (column, row) of each closed line around a boolean (rows, columns) region."""
    if not region.any():
        return []
    _, rows, columns = box = box_around(region, 0)
    padded = np.zeros(np.add(region[box].shape, 2))
    padded[1:-1, 1:-1] = region[box]
    origin = (columns.start - 1, rows.start - 1)
    return [_corners(np.asarray(line)) + origin for line in contour_generator(z=padded).lines(0.5)]


def _corners(line: np.ndarray) -> np.ndarray:
    steps = line[1:] - line[:-1]
    return line[np.concatenate([[True], (steps[1:] != steps[:-1]).any(axis=1), [True]])]
