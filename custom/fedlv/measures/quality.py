"""Flags that tell a reader when to doubt the numbers, and where to look. docs/predict.md explains each."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import compress

import numpy as np

from fedlv.anatomy import CAVITY, Structure
from fedlv.data.images.image import Spacing
from fedlv.measures.volumes import WHOLE_BEAT_FRAMES, Cycle, coverage_of, failed_frames

PLAUSIBLE = {
    "lv_ml": (8, 600),
    "edv_ml": (40, 600),
    "esv_ml": (5, 550),
    "ef_percent": (5, 88),
    "mass_g": (25, 400),
}

_JUMP = 0.3  # of the largest volume, from one frame to the next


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
    return list(compress((Flag.MISSES_BASE, Flag.MISSES_APEX), found))


def value_flags(values: Mapping[str, float], others: Mapping[str, float] | None = None) -> list[str]:
    """Judge the left ventricle's `values`, and the ejection fractions among `others`, both by column."""
    doubtful = any(not low <= values.get(name, low) <= high for name, (low, high) in PLAUSIBLE.items())
    low, high = PLAUSIBLE["ef_percent"]
    return [Flag.IMPLAUSIBLE] * doubtful + [
        f"{Flag.IMPLAUSIBLE}: {column}"
        for column, value in (others or {}).items()
        if column.endswith("_ef_percent") and not low <= value <= high
    ]


@dataclass(frozen=True)
class Doubt:
    """One place to look at. Its fields are plain, so `asdict` gives JSON and `Doubt(**fields)` the way back.

    `flag` is the one that it raises, or empty for a minor doubt. `structure` is a name in `fedlv.anatomy`.
    `slice` and `frame` index the mask, from 0. `ml` is the volume at stake.
    """

    flag: str
    structure: str
    slice: int
    frame: int
    sentence: str
    ml: float


@dataclass(frozen=True)
class Places:
    """Names the slices and frames of one mask as a reader sees them, with slice 1 at the base."""

    frames: int
    slices: int
    base_first: bool
    cycles: Mapping[str, Cycle]

    def doubt(self, flag: str, structure: Structure, frame: int, index: int, ml: float, says: str) -> Doubt:
        """`says` goes on from the structure's name, with `{place}` and `{ml}` to be filled in."""
        place = f"slice {index + 1 if self.base_first else self.slices - index}"
        if self.frames > 1:
            cycle = self.cycles.get(structure.name) or self.cycles.get(CAVITY.name)
            phases = {cycle.es_frame: "ES", cycle.ed_frame: "ED"} if cycle else {}
            place += f" at {phases[frame]} (frame {frame})" if frame in phases else f" in frame {frame}"
        title = "left ventricle" if structure is CAVITY else structure.title
        sentence = f"The {title} {says.format(place=place, ml=f'{ml:.{int(ml < 10)}f} ml')}."
        return Doubt(str(flag), structure.name, int(index), int(frame), sentence, round(float(ml), 1))


def jump_doubts(structure: Structure, slice_ml: np.ndarray, places: Places) -> list[Doubt]:
    """Where a chamber's volume leaps or a frame has failed. `slice_ml` is (frames, slices)."""
    curve = slice_ml.sum(axis=1)
    failed = failed_frames(curve)
    leaps = len(curve) >= WHOLE_BEAT_FRAMES and np.abs(np.diff(curve)).max() > _JUMP * curve.max()
    if not (curve.any() and (leaps or failed.any())):
        return []
    changes = slice_ml - np.roll(slice_ml, 1, axis=0)
    steps = np.abs(changes.sum(axis=1))
    frame = int(np.argmax(steps * failed) if failed.any() else 1 + steps[1:].argmax())
    says = "jumps by {ml} from the frame before, most in {place}"
    return [
        places.doubt(Flag.VOLUME_JUMP, structure, frame, np.abs(changes[frame]).argmax(), steps[frame], says)
    ]


def gap_doubts(slice_ml: np.ndarray, frame: int, places: Places) -> list[Doubt]:
    """The slices of a frame that have no cavity, between two that do."""
    drawn = np.flatnonzero(slice_ml[frame])
    says = "is missing from {place}, where about {ml} would lie"
    return [
        places.doubt(
            Flag.SLICE_GAP, CAVITY, frame, index, np.interp(index, drawn, slice_ml[frame, drawn]), says
        )
        for index in np.setdiff1d(np.arange(drawn[0], drawn[-1]), drawn)
    ]
