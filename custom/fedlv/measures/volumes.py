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

# In the ventricle's outer widths: how far its blood's centre must lie from the stack's basal end, and how
# long it must be. The more an end slice looks like mid-ventricle, the more is asked. Fitted to training and
# validation stacks that were cut short.
_AT_THE_BASE, _FOR_ITS_WALL, _FOR_ITS_RIGHT_VENTRICLE = -0.2, 0.67, 0.2
_LEAST_GROWTH = -0.3  # a right ventricle that vanishes at once may only have been left out as doubtful
_AT_THE_APEX, _FOR_ITS_CAVITY = 0.68, 0.43
_TIP, _OPEN = 0.3, 0.75  # an apical slice's share of the largest cavity area
# For a mask with no wall: its outer area, and its wall's share on the end slice, against the cavity's.
_OUTER_AREA, _WALL_SHARE = 1.6, 0.9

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


def is_closed(curve: np.ndarray) -> bool:
    """Whether the last volume leads to the first, as it need not under prospective gating."""
    return len(curve) > 2 and bool(abs(curve[-1] - curve[0]) <= np.abs(np.diff(curve)).max())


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

    In systole the base descends, so a whole stack then ends on slices with little wall or right ventricle.
    """
    if apex_comes_first(_areas(fullest, CAVITY.value)):
        fullest, emptiest = fullest[::-1], emptiest[::-1]
    cavity, wall = (_areas(fullest, each.value) for each in (CAVITY, MYOCARDIUM))
    filled = np.flatnonzero(cavity)
    outer_mm2 = (
        ((cavity + wall).max() if wall.any() else _OUTER_AREA * cavity.max()) * spacing[1] * spacing[2]
    )
    slice_in_widths = spacing[0] / (2 * np.sqrt(outer_mm2 / np.pi))
    length = (np.ptp(filled) + 1) * slice_in_widths
    depth = (np.average(np.arange(len(cavity)), weights=cavity) + 0.5) * slice_in_widths
    tip = cavity[-1] / cavity.max()
    return Coverage(
        misses_base=bool(cavity[0] and depth < _depth_needed(emptiest, spacing[0])),
        misses_apex=bool(tip > _OPEN or (tip > _TIP and length < _AT_THE_APEX + _FOR_ITS_CAVITY * tip)),
    )


def _depth_needed(emptiest: np.ndarray, slice_mm: float) -> float:
    """Towards the true base the wall thins out and the right ventricle shrinks. Further down it grows."""
    cavity, wall, right = (_areas(emptiest, each.value) for each in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE))
    cavity, wall, right = (areas / max(areas.max(), 1) for areas in (cavity, wall, right))
    end_wall = wall[0] if wall.any() else _WALL_SHARE * cavity[0]
    growth_in_a_centimetre = max((right[0] - right[:2][-1]) * 10 / slice_mm, _LEAST_GROWTH)
    return float(_AT_THE_BASE + _FOR_ITS_WALL * end_wall + _FOR_ITS_RIGHT_VENTRICLE * growth_in_a_centimetre)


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
