"""The outlines of a mask's regions, for drawing."""

import numpy as np
from contourpy import contour_generator


def outlines_of(region: np.ndarray) -> list[np.ndarray]:
    """The corners (column, row) of each closed line around a boolean (rows, columns) region."""
    rows, columns = (np.flatnonzero(region.any(axis=axis)) for axis in (1, 0))
    if not rows.size:
        return []
    padded = np.zeros((rows[-1] - rows[0] + 3, columns[-1] - columns[0] + 3))
    padded[1:-1, 1:-1] = region[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    origin = (columns[0] - 1, rows[0] - 1)
    return [_corners(np.asarray(line)) + origin for line in contour_generator(z=padded).lines(0.5)]


def _corners(line: np.ndarray) -> np.ndarray:
    steps = line[1:] - line[:-1]
    return line[np.concatenate([[True], (steps[1:] != steps[:-1]).any(axis=1), [True]])]
