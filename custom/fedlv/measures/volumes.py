"""Volumes by summing voxels, and the end-diastolic and end-systolic frames of a cine."""

from dataclasses import dataclass

import numpy as np

from fedlv.data.images.volume import SHORT_AXIS_COSINE, TOWARDS_APEX

MYOCARDIUM_G_PER_ML = 1.05
WHOLE_BEAT_FRAMES = 10  # with fewer, a frame's neighbours say little about it
# A heart cannot lose and regain this share of its volume within a frame or two.
_FAILED_BELOW, _FAILED_ABOVE = 0.7, 1.35
_CLEAR_TAPER = 0.05  # how far the cavity's centre of mass lies from its middle, as a share of its length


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
