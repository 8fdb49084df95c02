"""Wall thickness at ED: its maximum, and the means of the AHA's levels and segments (Cerqueira, 2002)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE

_SIX = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
LEVELS = {"basal": _SIX, "mid": _SIX, "apical": ("anterior", "septal", "inferior", "lateral")}
SEGMENTS = tuple(f"{level} {wall}" for level, walls in LEVELS.items() for wall in walls)
SEGMENT_COLUMNS = tuple(f"wall_{at}_{name.replace(' ', '_')}_mm" for at, name in enumerate(SEGMENTS, 1))
WALL_COLUMNS = ("wall_max_mm", *(f"wall_{level}_mm" for level in LEVELS), *SEGMENT_COLUMNS)
# A mirror about the line through both ventricles swaps every other segment with its neighbour.
_OWN_MIRROR_IMAGE = ("apical septal", "apical lateral")

_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_STEP_MM = 0.25
_MIN_RING = 0.95  # of the rays must cross wall: the outflow tract opens the ring at the base
_BESIDE_SEPTUM_MM = 8  # the furthest that a right ventricle may lie from the wall
_AGAINST_SEPTUM_MM = 2  # beyond its nearest, where it has curved away from the wall
_RAYS_IN_MAXIMUM = 9  # their median, so that no single pixel sets it
_ALONG_AN_AXIS = 0.9999


@dataclass(frozen=True)
class _Ring:
    """One slice, along each of `_ANGLES` from the cavity's centre."""

    index: int
    area: int
    thickness: np.ndarray  # NaN where there is no wall
    is_septum: np.ndarray


def wall_columns(mask: np.ndarray, affine: np.ndarray) -> dict[str, float]:
    """The `WALL_COLUMNS` that can be known, in mm within the slices.

    `mask` is (slices, rows, columns), and `affine` takes those indices to LPS mm, as an `Image`'s does.
    The maximum needs one slice with a closed wall, and the levels three. The segments also need a right
    ventricle, and all but two of them a true orientation.
    """
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    planes = (plane.astype(np.uint8).tobytes() for plane in mask)
    rings = [
        ring
        for index, plane in enumerate(planes)
        if (ring := _ring(index, plane, mask.shape[1:], (*spacing[1:],)))
    ]
    if not rings:
        return {}
    rays = np.array([ring.thickness for ring in rings])
    values = [ndimage.median_filter(np.nan_to_num(rays), (1, _RAYS_IN_MAXIMUM), mode="wrap").max()]
    if len(rings) >= len(LEVELS):
        indices = np.array([ring.index for ring in rings])
        to_apex = -1 if np.polyfit(indices, [ring.area for ring in rings], 1)[0] > 0 else 1  # the narrow end
        depths = to_apex * indices - (to_apex * indices).min()
        levels = (len(LEVELS) * (depths + 0.5) / (depths.max() + 1)).astype(int)
        values += [_mean(rays[levels == level]) for level in range(len(LEVELS))]
        if any(ring.is_septum.any() for ring in rings):
            values += _segments(rings, levels, affine[:3, :3] / spacing * (to_apex, 1, 1))
    found = zip(WALL_COLUMNS, values, strict=False)
    return {column: round(float(mm), 1) for column, mm in found if np.isfinite(mm)}


def _segments(rings: list[_Ring], levels: np.ndarray, axes: np.ndarray) -> list[float]:
    """`axes` are the directions of the apex, the rows and the columns."""
    # A stack along a patient axis has no true orientation, so that anterior cannot be told from inferior.
    oriented = np.abs(np.cross(axes[:, 1], axes[:, 2])).max() < _ALONG_AN_AXIS
    # Seen from the apex, the segments' numbers run anticlockwise. Turns count from the septum's middle.
    middle = sum(np.exp(1j * _ANGLES[ring.is_septum]).sum() for ring in rings)
    turns = np.sign(np.linalg.det(axes)) * np.angle(np.exp(1j * _ANGLES) / middle) / (2 * np.pi)
    if oriented:
        # The anteroseptal segment begins at the right ventricle's anterior insertion. Near the apex, where
        # that ventricle ends, the insertion drifts.
        beside = [(level, ring) for level, ring in zip(levels, rings, strict=True) if ring.is_septum.any()]
        upper = [ring for level, ring in beside if level < len(LEVELS) - 1] or [ring for _, ring in beside]
        first_ray = np.median([turns[ring.is_septum].min() for ring in upper])
        turns -= first_ray - 0.25 / len(_ANGLES) + 1 / len(_SIX)  # a little before it, so that no ray ties
    rays, means = np.array([ring.thickness for ring in rings]), []
    for level, (name, walls) in enumerate(LEVELS.items()):
        sectors = np.rint((turns + 0.25) * len(walls)) % len(walls)  # the anterior wall is a quarter back
        for sector, wall in enumerate(walls):
            known = oriented or f"{name} {wall}" in _OWN_MIRROR_IMAGE
            means.append(_mean(rays[levels == level][:, sectors == sector]) if known else np.nan)
    return means


def _mean(rays: np.ndarray) -> float:
    return float(np.nanmean(rays)) if np.isfinite(rays).any() else np.nan


@lru_cache(64)  # an edit changes one slice, and its numbers must follow at once
def _ring(index: int, voxels: bytes, shape: tuple[int, ...], pixel_mm: tuple[float, ...]) -> _Ring | None:
    plane, pixel = np.frombuffer(voxels, np.uint8).reshape(shape), np.array(pixel_mm)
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
    gap = np.where(right >= 0.5, radii, np.inf).min(axis=1) - inner - radial
    return _Ring(index, len(cavity), thickness, gap < min(gap.min() + _AGAINST_SEPTUM_MM, _BESIDE_SEPTUM_MM))
