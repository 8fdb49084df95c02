"""What a reader has to say about a scan that it could read."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

_MAX_LISTED = 24


class Concern(StrEnum):
    """The kinds of note. docs/predict.md explains each."""

    LEFT_OUT = "left_out"
    DAMAGED_FILES = "damaged_files"
    RETAKEN = "slice_retaken"
    SLICE_GAP = "slice_gap"
    UNEVEN_SLICES = "uneven_slices"
    MISSING_FRAMES = "missing_frames"
    INCOMPLETE_BEAT = "incomplete_beat"
    FRAME_ORDER = "frames_out_of_order"
    NOT_A_CINE = "not_a_cine"
    SLICE_ORDER = "slices_out_of_order"
    PHASES_SWAPPED = "phases_swapped"


@dataclass(frozen=True)
class Note:
    """A flag with its cause. The cause may name series and files, so it stays at the hospital."""

    flag: Concern
    cause: str

    def __str__(self) -> str:
        return f"{self.flag}: {self.cause}"

    @property
    def spoils_the_beat(self) -> bool:
        """Whether the frames are no ground for an ED, ES or ejection fraction."""
        return self.flag in (Concern.INCOMPLETE_BEAT, Concern.FRAME_ORDER, Concern.NOT_A_CINE)


def listed(items: Sequence[object]) -> str:
    """The items with commas between them, or the first of many."""
    rest = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(map(str, items[:_MAX_LISTED])) + rest
