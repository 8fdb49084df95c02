"""Wall thickness in the 16 segments of the AHA model (Cerqueira et al. 2002), from a mask at ED."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE

_SIX = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
LEVELS = {"basal": _SIX, "mid": _SIX, "apical": ("anterior", "septal", "inferior", "lateral")}
SEGMENTS = tuple(f"{level} {wall}" for level, walls in LEVELS.items() for wall in walls)
# A mirror about the line through both ventricles swaps every other segment with its neighbour.
_OWN_MIRROR_IMAGE = ("apical septal", "apical lateral")

_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_STEP_MM = 0.25
_MIN_RING = 0.95  # of the rays must cross wall: the outflow tract opens the ring at the base
_BESIDE_SEPTUM_MM = 8
_ALONG_AN_AXIS = 0.9999


@dataclass(frozen=True)
class _Ring:
    """One slice, along each of `_ANGLES` from the cavity's centre."""

    index: int
    area: int
    thickness: np.ndarray  # NaN where there is no wall
    is_septum: np.ndarray


def wall_thickness(mask: np.ndarray, affine: np.ndarray) -> tuple[float | None, ...]:
    """The mean thickness, in mm within the slices, of each of `SEGMENTS`. None where it cannot be known.

    `mask` is (slices, rows, columns), and `affine` takes those indices to LPS mm, as an `Image`'s does.
    It needs three slices with a closed wall, and a right ventricle, whose side is the septum's. A stack
    along a patient axis has no true orientation, so that anterior cannot be told from inferior.
    """
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    axes = affine[:3, :3] / spacing
    rings = [ring for index, plane in enumerate(mask) if (ring := _ring(index, plane, spacing[1:]))]
    if len(rings) < len(LEVELS) or not any(ring.is_septum.any() for ring in rings):
        return (None,) * len(SEGMENTS)
    indices = np.array([ring.index for ring in rings])
    to_apex = -1 if np.polyfit(indices, [ring.area for ring in rings], 1)[0] > 0 else 1  # the narrow end
    depths = to_apex * indices - (to_apex * indices).min()
    levels = (len(LEVELS) * (depths + 0.5) / (depths.max() + 1)).astype(int)

    # Seen from the apex, the segments' numbers run anticlockwise, and the septum is a quarter turn on.
    septum = np.angle(sum(np.exp(1j * _ANGLES[ring.is_septum]).sum() for ring in rings))
    anticlockwise = to_apex * np.sign(np.linalg.det(axes))
    turns = anticlockwise * (_ANGLES - septum) / (2 * np.pi) + 0.25  # from the middle of the anterior wall

    means = []
    for level, walls in enumerate(LEVELS.values()):
        rays = np.array([ring.thickness for ring in rings])[levels == level]
        sectors = np.rint(turns * len(walls)) % len(walls)
        for sector in range(len(walls)):
            values = rays[:, sectors == sector]
            means.append(float(np.nanmean(values)) if np.isfinite(values).any() else None)
    oriented = np.abs(np.cross(axes[:, 1], axes[:, 2])).max() < _ALONG_AN_AXIS
    return tuple(
        mean if oriented or name in _OWN_MIRROR_IMAGE else None
        for name, mean in zip(SEGMENTS, means, strict=True)
    )


def _ring(index: int, plane: np.ndarray, pixel: np.ndarray) -> _Ring | None:
    cavity, wall = (np.argwhere(plane == each.value) for each in (CAVITY, MYOCARDIUM))
    if not (cavity.size and wall.size):
        return None
    centre = cavity.mean(axis=0)
    reach = np.linalg.norm((wall - centre) * pixel, axis=1).max() + _BESIDE_SEPTUM_MM
    radii = np.arange(_STEP_MM / 2, reach, _STEP_MM)
    directions = np.array([np.cos(_ANGLES), np.sin(_ANGLES)]) / pixel[:, None]
    points = centre[:, None, None] + directions[..., None] * radii
    inside, within, right = (
        ndimage.map_coordinates((plane == each.value).astype(np.float32), points, order=1)
        for each in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE)
    )
    inner, radial = inside.sum(axis=1) * _STEP_MM, within.sum(axis=1) * _STEP_MM
    crossed = within.max(axis=1) >= 0.5
    if crossed.mean() < _MIN_RING:
        return None
    # Unless the wall is a circle, a ray crosses it at a slant.
    middle = inner + radial / 2
    slope = ndimage.gaussian_filter1d(middle, 4, order=1, mode="wrap") / _ANGLES[1]
    thickness = np.where(crossed, radial * middle / np.hypot(middle, slope), np.nan)
    near = radii < (inner + radial + _BESIDE_SEPTUM_MM)[:, None]
    return _Ring(index, len(cavity), thickness, ((right >= 0.5) & near).any(axis=1))
