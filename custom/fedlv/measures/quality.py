"""Flags that tell a reader when to doubt the numbers. docs/predict.md explains each."""

from collections.abc import Mapping
from enum import StrEnum

import numpy as np

from fedlv.data.images.notes import Concern, Note
from fedlv.data.images.volume import Spacing
from fedlv.measures.volumes import failed_frames

SURE = 0.75  # a segmentation with less confidence is uncertain
_OPEN_APEX_AREA = 0.6  # of the largest slice's
_MIN_LENGTH_TO_WIDTH = 0.95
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
    SLICE_GAP = "slice_gap"
    MISSES_BASE = "misses_base"
    MISSES_APEX = "misses_apex"
    AT_CROP_EDGE = "mask_at_crop_edge"
    VOLUME_JUMP = "volume_jump"
    IMPLAUSIBLE = "implausible_value"
    NOT_FOUND = "not_found"
    SAVED_AS = "saved_as"


def stack_flags(cavity: np.ndarray, spacing: Spacing) -> list[Flag]:
    """Judge the coverage of a non-empty boolean (slices, rows, columns) cavity at its fullest."""
    areas = cavity.sum(axis=(1, 2)) * spacing[1] * spacing[2]
    filled = np.flatnonzero(areas)
    heart = slice(filled[0], filled[-1] + 1)
    flags = []
    if not areas[heart].all():
        flags.append(Flag.SLICE_GAP)
    # The cavity tapers towards the apex, so its wider half is the base.
    if np.average(np.arange(len(areas)), weights=areas) > (filled[0] + filled[-1]) / 2:
        areas = areas[::-1]
    length, width = (heart.stop - heart.start) * spacing[0], 2 * np.sqrt(areas.max() / np.pi)
    # A full basal slice at a stack's end is normal, unless the ventricle is then shorter than it is wide.
    if areas[0] and length < _MIN_LENGTH_TO_WIDTH * width and areas[0] > _OPEN_APEX_AREA * areas.max():
        flags.append(Flag.MISSES_BASE)
    if areas[-1] > _OPEN_APEX_AREA * areas.max():
        flags.append(Flag.MISSES_APEX)
    return flags


def curve_flags(curve: np.ndarray) -> list[Flag]:
    """Judge the cavity's volume from frame to frame."""
    jumps = len(curve) >= _MIN_FRAMES_FOR_JUMPS and np.abs(np.diff(curve)).max() > _JUMP * curve.max()
    return [Flag.VOLUME_JUMP] if jumps or failed_frames(curve).any() else []


def beat_notes(curve: np.ndarray) -> list[Note]:
    """A whole beat ends where it began, so its last volume leads to its first with no great jump."""
    sound = curve[~failed_frames(curve)]
    if len(sound) < _MIN_FRAMES_FOR_A_BEAT:
        return []
    if abs(sound[-1] - sound[0]) > max(_OPEN_BEAT * np.ptp(sound), 2 * np.abs(np.diff(sound)).max()):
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
