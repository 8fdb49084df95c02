"""Where a mask may be wrong, in words that a reader can act on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedlv.anatomy import CAVITY, Structure
from fedlv.measures.quality import Flag
from fedlv.measures.volumes import WHOLE_BEAT_FRAMES, Cycle, failed_frames

_JUMP = 0.3  # of the largest volume, from one frame to the next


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
