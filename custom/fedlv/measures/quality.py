"""Flags that tell a reader when to doubt the numbers. docs/predict.md explains each."""

from enum import StrEnum

import numpy as np

from fedlv.data.images.volume import Spacing
from fedlv.measures.volumes import failed_frames

SURE = 0.75  # a segmentation with less confidence is uncertain
_UNEVEN_SLICES = 0.1
_OPEN_APEX_AREA = 0.6  # of the largest slice's
_MIN_LENGTH_TO_WIDTH = 0.95
_MIN_FRAMES_FOR_JUMPS = 10
_JUMP = 0.3  # of the largest volume, from one frame to the next
PLAUSIBLE = {
    "lv_ml": (8, 600),
    "edv_ml": (40, 600),
    "esv_ml": (5, 550),
    "ef_percent": (5, 88),
    "mass_g": (25, 400),
}


class Flag(StrEnum):
    UNREADABLE = "unreadable"
    NO_HEART = "no_heart_found"
    UNCERTAIN = "uncertain"
    SLICE_GAP = "slice_gap"
    MISSES_BASE = "misses_base"
    MISSES_APEX = "misses_apex"
    AT_CROP_EDGE = "mask_at_crop_edge"
    VOLUME_JUMP = "volume_jump"
    IMPLAUSIBLE = "implausible_value"


def stack_flags(cavity: np.ndarray, spacing: Spacing, slice_widths: np.ndarray) -> list[Flag]:
    """Judge the coverage of a non-empty boolean (slices, rows, columns) cavity at its fullest."""
    areas = cavity.sum(axis=(1, 2)) * spacing[1] * spacing[2]
    filled = np.flatnonzero(areas)
    heart = slice(filled[0], filled[-1] + 1)
    flags = []
    if not areas[heart].all() or np.abs(slice_widths[heart] - 1).max() > _UNEVEN_SLICES:
        flags.append(Flag.SLICE_GAP)
    # The cavity tapers towards the apex, so its wider half is the base.
    if np.average(np.arange(len(areas)), weights=areas) > (filled[0] + filled[-1]) / 2:
        areas = areas[::-1]
    length, width = slice_widths[heart].sum() * spacing[0], 2 * np.sqrt(areas.max() / np.pi)
    # A full basal slice at a stack's end is normal, unless the ventricle is then shorter than it is wide.
    if areas[0] and length < _MIN_LENGTH_TO_WIDTH * width and areas[0] > _OPEN_APEX_AREA * areas.max():
        flags.append(Flag.MISSES_BASE)
    if areas[-1] > _OPEN_APEX_AREA * areas.max():
        flags.append(Flag.MISSES_APEX)
    return flags


def curve_flags(curve: np.ndarray) -> list[Flag]:
    jumps = len(curve) >= _MIN_FRAMES_FOR_JUMPS and np.abs(np.diff(curve)).max() > _JUMP * curve.max()
    return [Flag.VOLUME_JUMP] if jumps or failed_frames(curve).any() else []


def value_flags(values: dict[str, float | None]) -> list[Flag]:
    doubtful = any(
        (value := values.get(name)) is not None and not low <= value <= high
        for name, (low, high) in PLAUSIBLE.items()
    )
    return [Flag.IMPLAUSIBLE] if doubtful else []
