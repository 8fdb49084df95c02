"""Flags that tell a reader when to doubt the numbers. docs/predict.md explains each."""

from collections.abc import Mapping
from enum import StrEnum
from itertools import compress

import numpy as np

from fedlv.anatomy import CAVITY
from fedlv.data.images.notes import Concern, Note
from fedlv.data.images.volume import Spacing
from fedlv.measures.coverage import coverage_of
from fedlv.measures.volumes import failed_frames

SURE = 0.86  # a segmentation with less confidence is uncertain
_MIN_FRAMES_FOR_CONTRAST = 3
_ALWAYS_BLOOD = 0.8  # cavity in this share of the frames in which any voxel is
_STEADY_CONTRAST = 1.5
_MIN_FRAMES_FOR_JUMPS = 10
_JUMP = 0.3  # of the largest volume, from one frame to the next
_MIN_FRAMES_FOR_A_BEAT = 5
_OPEN_BEAT = 0.6  # of the stroke volume; prospective gating misses only the atrial kick
PLAUSIBLE = {
    "lv_ml": (8, 600),
    "edv_ml": (40, 600),
    "esv_ml": (5, 550),
    "ef_percent": (5, 88),
    "mass_g": (25, 400),
}


class Flag(StrEnum):
    """What measuring can find. A reader's own findings are `Concern`s."""

    UNREADABLE = "unreadable"
    NO_HEART = "no_heart_found"
    UNCERTAIN = "uncertain"
    NOT_A_CINE = "not_a_cine"
    SLICE_GAP = "slice_gap"
    MISSES_BASE = "misses_base"
    MISSES_APEX = "misses_apex"
    AT_CROP_EDGE = "mask_at_crop_edge"
    VOLUME_JUMP = "volume_jump"
    IMPLAUSIBLE = "implausible_value"
    NOT_FOUND = "not_found"
    SAVED_AS = "saved_as"


def stack_flags(fullest: np.ndarray, spacing: Spacing, emptiest: np.ndarray | None = None) -> list[Flag]:
    """Judge the coverage of a (slices, rows, columns) mask with a cavity, or of a cine's at ED and ES."""
    found = coverage_of(fullest, fullest if emptiest is None else emptiest, spacing)
    return list(compress((Flag.SLICE_GAP, Flag.MISSES_BASE, Flag.MISSES_APEX), found))


def contrast_flags(voxels: np.ndarray, mask: np.ndarray) -> list[Flag]:
    """Blood is as bright in one frame of a cine as in the next. In a perfusion or mapping series it is not.

    Both arrays are (frames, slices, rows, columns). Each frame may be on a scale of its own.
    """
    if len(mask) < _MIN_FRAMES_FOR_CONTRAST:
        return []
    counts = sum((frame == CAVITY.value).astype(np.int16) for frame in mask)
    if not np.any(counts):
        return []
    blood = counts >= _ALWAYS_BLOOD * np.max(counts)
    slices = blood.any(axis=(1, 2))
    contrasts = [
        (np.median(frame[blood]) - low) / (pictures.mean() - low)
        for frame in voxels
        if (pictures := frame[slices]).max() > (low := float(pictures.min()))
    ]
    # These percentiles leave out a spoilt frame or two, which `curve_flags` reports.
    dim, bright = np.percentile(contrasts, (15, 85))
    return [Flag.NOT_A_CINE] if bright > _STEADY_CONTRAST * dim else []


def curve_flags(curve: np.ndarray) -> list[Flag]:
    """Judge the cavity's volume from frame to frame."""
    jumps = len(curve) >= _MIN_FRAMES_FOR_JUMPS and np.abs(np.diff(curve)).max() > _JUMP * curve.max()
    return [Flag.VOLUME_JUMP] if jumps or failed_frames(curve).any() else []


def beat_notes(curve: np.ndarray) -> list[Note]:
    """A whole beat ends where it began, so its last volume leads to its first with no great jump."""
    sound = curve[~failed_frames(curve)]
    if len(sound) < 3:
        return []
    steps = np.diff(sound)
    is_one_way = ((steps > 0).all() or (steps < 0).all()) and np.ptp(sound) > 0.05 * sound.max()
    is_open = abs(sound[-1] - sound[0]) > max(_OPEN_BEAT * np.ptp(sound), 2 * np.abs(steps).max())
    if is_one_way or (is_open and len(sound) >= _MIN_FRAMES_FOR_A_BEAT):
        cause = f"the cavity begins at {sound[0]:.0f} ml and ends at {sound[-1]:.0f} ml"
        return [Note(Concern.INCOMPLETE_BEAT, cause)]
    return []


def value_flags(values: Mapping[str, float], others: Mapping[str, float] | None = None) -> list[str]:
    """Judge the left ventricle's `values`, and the ejection fractions among `others`, both by column."""
    doubtful = any(not low <= values.get(name, low) <= high for name, (low, high) in PLAUSIBLE.items())
    low, high = PLAUSIBLE["ef_percent"]
    return [Flag.IMPLAUSIBLE] * doubtful + [
        f"{Flag.IMPLAUSIBLE}: {column}"
        for column, value in (others or {}).items()
        if column.endswith("_ef_percent") and not low <= value <= high
    ]
