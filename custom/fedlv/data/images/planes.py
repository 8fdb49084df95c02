"""Parallel planes of pixels, and moving an image from one to another.

A plane is a 3 x 3 matrix whose columns are the step along the array's first axis, the step along its
second, and the place of its first pixel, all in patient mm.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

_WHOLE_PIXEL = 0.1  # a smaller error anywhere in an image comes from the rounding of its header


def index_map(source: np.ndarray, target: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The 2 x 3 map from (first, second, 1) in `target`, of this shape, to indices in `source`."""
    steps = np.column_stack([target[:, :2], target[:, 2] - source[:, 2]])
    exact = np.linalg.pinv(source[:, :2]) @ steps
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
