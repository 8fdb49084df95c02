"""The versions of a study's mask, the decisions on them, and the study as it now stands."""

import getpass
import hashlib
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import numpy as np

from fedlv.anatomy import STRUCTURES
from fedlv.measures.quality import Flag
from fedlv.prediction.copies import Copies
from fedlv.prediction.measurement import EDITED, Measurement
from fedlv.prediction.result import MASK, Result

UNKNOWN_FRAME = ""  # in place of the digest of a frame that an earlier release did not keep


def now() -> str:
    """The time, as the store writes it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def login_name() -> str:
    """The reader, unless one is named."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number alone
        return f"user {os.getuid()}"


def frame_digest(frame: np.ndarray) -> str:
    """The name of a uint8 (slices, rows, columns) mask. It begins with the CRC, which names a label file."""
    voxels = np.ascontiguousarray(frame).data
    return f"{zlib.crc32(voxels):08x}{hashlib.sha256(voxels).hexdigest()[:32]}"


def ventricles() -> list[str]:
    """The structures that have an ED and an ES, and slices to drop. The left one takes its wall along."""
    return [name for name, each in STRUCTURES.items() if each.clean_up == "chamber"]


class Drop(NamedTuple):
    """A ventricle that does not count on one slice of one frame. Both are indices of the mask."""

    frame: int
    slice: int
    ventricle: str


@dataclass(frozen=True)
class Version:
    """One state of a mask. Number 0 is the model's, and no version's mask or numbers ever change.

    `frames` are the digests of the mask that is measured, which is `drawn` less the `drops`. `chosen` names
    the ventricles whose ED or ES the reader chose. `undo` and `redo` are the versions that those lead to.
    """

    number: int
    frames: list[str]
    drawn: list[str]
    measurement: Measurement
    change: str
    reader: str = ""
    time: str = field(default_factory=now)
    drops: list[Drop] = field(default_factory=list)
    chosen: list[str] = field(default_factory=list)
    undo: int | None = None
    redo: int | None = None

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """The version whose fields were stored as JSON."""
        drops = [Drop(*each) for each in stored["drops"]]
        return cls(**{**stored, "measurement": Measurement.of(stored["measurement"]), "drops": drops})

    @property
    def is_whole(self) -> bool:
        """Whether the store has all of its mask."""
        return UNKNOWN_FRAME not in self.frames


@dataclass(frozen=True)
class Decision:
    """That a reader accepted one version, or withdrew that."""

    version: int
    accepted: bool
    reader: str
    reason: str = ""
    time: str = field(default_factory=now)


@dataclass(frozen=True)
class Entry:
    """A study of the store as it now stands. `unread` says why a correction of it could not be taken in."""

    id: int
    result: Result
    model: Version
    present: Version
    decision: Decision | None
    copies: Copies
    unread: str

    @property
    def stem(self) -> str:
        """The name by which commands know it."""
        return self.result.stem

    @property
    def accepted(self) -> bool:
        """Whether the present mask is the accepted one."""
        return bool(self.decision and self.decision.accepted and self.decision.version == self.present.number)

    @property
    def flags(self) -> tuple[str, ...]:
        """The measurement's, after what its files lack."""
        return (
            *[f"input_missing: {self.copies.lacking}"] * bool(self.copies.lacking),
            *self.present.measurement.flags,
        )

    def trust(self) -> tuple[bool, int, float]:
        """Sorts the most doubtful first. It is the model's, so that no edit moves a study in the list."""
        measurement = self.model.measurement
        doubts = sum(not flag.startswith((Flag.SAVED_AS, EDITED)) for flag in measurement.flags)
        return not measurement.failed, -doubts, measurement.others.get("confidence", 1)

    def row(self) -> dict[str, Any]:
        """Its cells in measurements.csv, where the mask's name identifies it."""
        decision = self.decision if self.accepted else None
        return {
            **self.present.measurement.row(),
            "flags": "; ".join(self.flags),
            "accepted": decision and "yes",
            "dropped_slices": self._dropped_slices(),
            "accepted_by": decision and decision.reader,
            "accepted_at": decision and decision.time,
            **asdict(self.result.origin),
            "mask_file": MASK.format(self.stem),
        }

    def _dropped_slices(self) -> str:
        """As `fedlv accept --drop` takes them: '1 2:rv 3:lv:ES'."""
        count, cycles, words = len(self.present.frames), self.present.measurement.cycles, []
        for index in sorted({drop.slice for drop in self.present.drops}, key=self.result.slice_number):
            number, here = (
                self.result.slice_number(index),
                [d for d in self.present.drops if d.slice == index],
            )
            if len(here) == count * len(ventricles()):
                words.append(f"{number}")
                continue
            for name in ventricles():
                frames = [drop.frame for drop in here if drop.ventricle == name]
                phases = {cycles[name].ed_frame: "ED", cycles[name].es_frame: "ES"} if name in cycles else {}
                each = [f"{number}:{name}:{phases.get(frame, frame)}" for frame in frames]
                words += [f"{number}:{name}"] if len(frames) == count else each
        return " ".join(words)
