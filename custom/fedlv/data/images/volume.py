"""An image in memory, in one axis order whatever the file's, and the limits on its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedlv.errors import UserError

MAX_VOXELS = 2**29  # above a 512 x 512 cine of 30 slices and 60 frames
MAX_FIELD_MM = 2000
PIXEL_RANGE_MM = (0.2, 5.0)
SLICE_RANGE_MM = (2.0, 25.0)
MIN_THIN_STACK_MM = 50  # thinner slices are believed only if the stack could hold a heart
MAX_NON_FINITE_SHARE = 0.05

Spacing = tuple[float, float, float]


@dataclass(frozen=True)
class Volume:
    """`voxels` is (frames, slices, rows, columns); `spacing` is mm between slices, rows and columns."""

    voxels: np.ndarray
    spacing: Spacing


def check_size(shape: Sequence[int]) -> None:
    if min(shape) < 1 or math.prod(shape) > MAX_VOXELS:
        raise UserError(
            f"the header claims {' x '.join(map(str, shape))} voxels; the limit is 1 to {MAX_VOXELS:,}. "
            "Export the short-axis cine again."
        )


def check_spacing(spacing: Spacing, shape: Sequence[int]) -> None:
    """Refuse geometry that no cardiac scan has. `shape` is (slices, rows, columns)."""
    between, *pixel = spacing
    thick_enough = between >= SLICE_RANGE_MM[0] or between * shape[0] >= MIN_THIN_STACK_MM
    pixel_ok = all(PIXEL_RANGE_MM[0] <= side <= PIXEL_RANGE_MM[1] for side in pixel)
    if not (pixel_ok and thick_enough and between <= SLICE_RANGE_MM[1]):
        raise UserError(
            f"implausible spacing: {pixel[0]:.4g} x {pixel[1]:.4g} mm pixels, "
            f"{between:.4g} mm between slices. "
            "Expected pixels of {} to {} mm and slices {} to {} mm apart. ".format(
                *PIXEL_RANGE_MM, *SLICE_RANGE_MM
            )
            + "Correct the spacing or its units in the header."
        )
    if max(side * count for side, count in zip(pixel, shape[1:], strict=True)) > MAX_FIELD_MM:
        raise UserError(f"the field of view exceeds the limit of {MAX_FIELD_MM} mm. Correct the spacing.")


def without_non_finite(voxels: np.ndarray) -> np.ndarray:
    """Turn a few NaN or infinite voxels into background, which is the darkest value present."""
    finite = np.isfinite(voxels)
    if finite.all():
        return voxels
    share = 1 - finite.mean()
    if share > MAX_NON_FINITE_SHARE:
        raise UserError(f"{share:.0%} of the voxels are NaN or infinite. Export the scan again.")
    return np.where(finite, voxels, voxels[finite].min())
