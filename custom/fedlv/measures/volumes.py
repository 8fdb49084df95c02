"""Volumes by summing voxels: a cine's ED and ES, whether the stack holds the ventricle, and peak rates."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from fedlv.data.images.image import SHORT_AXIS_COSINE, TOWARDS_APEX, Spacing

MYOCARDIUM_G_PER_ML = 1.05
WHOLE_BEAT_FRAMES = 10  # with fewer, a frame's neighbours say little about it
# A heart cannot lose and regain this share of its volume within a frame or two.
_FAILED_BELOW, _FAILED_ABOVE = 0.7, 1.35
_CLEAR_TAPER = 0.05  # how far the cavity's centre of mass lies from its middle, as a share of its length

# Fitted to training and validation stacks that were cut short. A width is the left ventricle's outer one.
_DEPTH_MM, _DEPTH_IN_WIDTHS = 12.5, 0.19  # together, how far the heart's centre lies below its base at least
_LENGTH_IN_WIDTHS = 0.35  # of a ventricle that ends in a point; a blunt end adds up to one width
_OUTER_AREA = 1.6  # times the cavity's, for a mask with no wall

_MIN_FRAMES_FOR_RATES = 10  # fewer miss the peaks
_DISTINCT_WAVE = 0.15  # of the peak filling rate; a model's outlines waver by less
RATE_COLUMNS = ("per_ml_s", "pfr_ml_s", "pfr_early_ml_s", "pfr_atrial_ml_s")
_HEIGHT_RANGE_M, _WEIGHT_RANGE_KG = (0.4, 2.5), (1, 400)


def base_comes_first(cavity: np.ndarray, affine: np.ndarray) -> bool:
    """A cavity tapers towards the apex. Where it hardly does, the slices' direction decides."""
    areas = np.trim_zeros(np.count_nonzero(cavity, axis=(1, 2)))
    taper = 0.5 - np.average((np.arange(len(areas)) + 0.5) / len(areas), weights=areas) if areas.size else 0
    towards_apex = affine[:3, 0] @ TOWARDS_APEX / np.linalg.norm(affine[:3, 0])
    if abs(taper) < _CLEAR_TAPER and abs(towards_apex) > SHORT_AXIS_COSINE:
        return bool(towards_apex > 0)
    return bool(taper >= 0)


def ejection_fraction(edv: float, esv: float) -> float:
    """The share of the end-diastolic volume that a beat expels, in per cent."""
    return 100 * (edv - esv) / edv


@dataclass(frozen=True)
class Cycle:
    """The frames of end-diastole and end-systole, from 0."""

    ed_frame: int
    es_frame: int


def failed_frames(curve: np.ndarray) -> np.ndarray:
    """Which frames of a volume curve are nearly empty, or far from those around them in the cycle."""
    failed = curve <= 0.05 * np.median(curve[curve > 0]) if curve.any() else np.ones(len(curve), bool)
    kept = curve[~failed]
    if len(kept) >= WHOLE_BEAT_FRAMES:
        usual = np.median([np.roll(kept, shift) for shift in range(-2, 3)], axis=0)
        # A small, quick ventricle has a deep trough; measured against its whole volume the dip is slight.
        large = np.abs(kept - usual) > 0.15 * np.median(kept)
        failed[~failed] = large & ((kept < _FAILED_BELOW * usual) | (kept > _FAILED_ABOVE * usual))
    return failed


def find_cycle(curve: np.ndarray) -> Cycle | None:
    """ED and ES are the fullest and emptiest frames that did not fail. None if too many did."""
    usable = np.flatnonzero(~failed_frames(curve))
    if len(usable) < max(2, 0.75 * len(curve)):
        return None
    return Cycle(int(usable[curve[usable].argmax()]), int(usable[curve[usable].argmin()]))


class Coverage(NamedTuple):
    """Which ends of the ventricle lie beyond the stack."""

    misses_base: bool
    misses_apex: bool


def apex_comes_first(areas: np.ndarray) -> bool:
    """The cavity tapers towards the apex, so its wider half is the base. Some slice must have an area."""
    filled = np.flatnonzero(areas)
    return bool(np.average(np.arange(len(areas)), weights=areas) > (filled[0] + filled[-1]) / 2)


def coverage_of(fullest: np.ndarray, emptiest: np.ndarray, spacing: Spacing) -> Coverage:
    """From the (slices, rows, columns) masks at ED and ES. For a single frame, give it twice.

    A stack that is cut at the base has the heart's centre close to that end. One that is cut at the apex
    shows a ventricle that is short for how bluntly it ends.
    """
    if apex_comes_first(_areas(fullest, CAVITY.value)):
        fullest, emptiest = fullest[::-1], emptiest[::-1]
    cavity, wall = (_areas(fullest, each.value) for each in (CAVITY, MYOCARDIUM))
    outer = (cavity + wall).max() if wall.any() else _OUTER_AREA * cavity.max()
    width_mm = 2 * np.sqrt(outer * spacing[1] * spacing[2] / np.pi)
    # In systole the right ventricle's base descends furthest, and so shows best what lies above it.
    parts = [each for each in (cavity, wall, _areas(emptiest, RIGHT_VENTRICLE.value)) if each.any()]
    depths_mm = (np.arange(len(cavity)) + 0.5) * spacing[0]
    centre_mm = np.mean([np.average(depths_mm, weights=each) for each in parts])
    drawn = np.trim_zeros(cavity)
    return Coverage(
        misses_base=bool(cavity[0] and centre_mm < _DEPTH_MM + _DEPTH_IN_WIDTHS * width_mm),
        misses_apex=bool(len(drawn) * spacing[0] / width_mm < _LENGTH_IN_WIDTHS + drawn[-1] / drawn.max()),
    )


def _areas(mask: np.ndarray, value: int) -> np.ndarray:
    return np.count_nonzero(mask == value, axis=(1, 2))


def body_surface_area(height_m: float | None, weight_kg: float | None) -> float | None:
    """Mosteller's, in m². None unless both are known and possible; anonymisers write 0 or 1."""
    if not (height_m and weight_kg and _HEIGHT_RANGE_M[0] <= height_m <= _HEIGHT_RANGE_M[1]):
        return None
    return (
        math.sqrt(height_m * weight_kg) / 6
        if _WEIGHT_RANGE_KG[0] < weight_kg <= _WEIGHT_RANGE_KG[1]
        else None
    )


def peak_rates(curve: np.ndarray, times_ms: np.ndarray) -> dict[str, float]:
    """The `RATE_COLUMNS` that can be known, by central differences: peak ejection and filling, in ml/s.

    Filling is early in the first half of the time from end-systole to the fastest ejection, and atrial in
    the second. Each needs a peak of its own, which atrial fibrillation or a fast heart does not show.
    """
    if len(curve) < _MIN_FRAMES_FOR_RATES:
        return {}
    # A prospectively gated cine stops before the atrium contracts, and its volume leaps at the first frame.
    is_whole = curve[0] - curve[-1] <= 2 * abs(curve[-1] - curve[-2]) + 0.02 * np.ptp(curve)
    seconds = np.pad(times_ms / 1000, 1, mode="reflect", reflect_type="odd")
    slopes = np.gradient(np.pad(curve, 1, mode="wrap"), seconds)[1:-1]
    if not is_whole:
        slopes[[0, -1]] = slopes[[1, -2]]
    rates = {"per_ml_s": -slopes.min(), "pfr_ml_s": slopes.max()}

    from_systole = np.roll(slopes, -curve.argmin())
    filling = from_systole[: from_systole.argmin() + 1]
    distinct = _DISTINCT_WAVE * slopes.max()
    peaks = [
        at for at in range(1, len(filling) - 1) if distinct <= filling[at] == max(filling[at - 1 : at + 2])
    ]
    if early := max((at for at in peaks if at <= len(filling) / 2), key=filling.item, default=None):
        rates["pfr_early_ml_s"] = filling[early]
        late = [
            at for at in peaks if at > len(filling) / 2 and filling[at] - filling[early:at].min() >= distinct
        ]
        if is_whole and late:
            rates["pfr_atrial_ml_s"] = filling[late].max()
    return {column: float(rate) for column, rate in rates.items()}
