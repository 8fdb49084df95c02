"""What a `predict` folder remembers of each result, so that it can be skipped or measured again."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedlv.errors import UserError
from fedlv.files import read_json
from fedlv.measures.quality import Flag
from fedlv.prediction.acquisition import Acquisition
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.studies import Study, stamp_of

MASK = "{}_seg.nii.gz"
_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Origin:
    """Which input and model a row came from. Checksums tell apart what lay at one path at different times."""

    input_path: str
    input_checksum: str
    model_path: str
    model_checksum: str


@dataclass(frozen=True)
class Result:
    """One study as one model saw it, or as someone has corrected that. Its `files` are named after `stem`.

    A record of format 1 has none of the fields that have a default.
    """

    study: Study
    origin: Origin
    measurement: Measurement
    stem: str
    files: list[str]
    method: str = ""  # the predictor's
    input_stamp: str = ""
    mask_stamp: str = ""  # of the mask, its corrections and its dropped slices when it was last measured
    acquisition: Acquisition = field(default_factory=Acquisition)
    structures: list[str] = field(default_factory=list)
    notes: list[list[str]] = field(default_factory=list)  # the image's, as flag and cause
    affine: list[list[float]] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    base_first: bool = True
    predicted_frames: list[int] = field(default_factory=list)  # `frame_checksums` of the model's mask
    measured_frames: list[int] = field(default_factory=list)
    drawn: list[str] = field(default_factory=list)  # the structures in the mask when it was last measured
    predicted: Measurement | None = None  # the model's own, for when every edit is taken back
    reviews_taken: int = 0  # from review.html, which then forgets the ticks that it kept
    format_version: int = _FORMAT_VERSION

    @classmethod
    def of(cls, stored: Mapping[str, Any], path: Path) -> "Result":
        """The result whose fields were stored as JSON at `path`."""
        if stored["format_version"] > _FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer fedlv. Upgrade, or choose a new folder.")
        parts = {
            "study": Study(**stored["study"]),
            "origin": Origin(**stored["origin"]),
            "measurement": Measurement.of(stored["measurement"]),
            "predicted": Measurement.of(stored["predicted"]) if stored.get("predicted") else None,
            "acquisition": Acquisition(**stored["acquisition"]),
        }
        return cls(**{**stored, **parts})

    def row(self) -> dict[str, Any]:
        """Its cells in measurements.csv, where the mask's name identifies it."""
        return self.measurement.row() | asdict(self.origin) | {"mask_file": MASK.format(self.stem)}


def format_1_results(index: Path) -> list[Result]:
    """Format 1 knew an input by its path alone, and listed failures too: those get no files here."""
    results = []
    for key, entry in read_json(index).items() if index.exists() else ():
        model, _, source = key.partition(" ")
        stem, flags = entry["stem"], entry["row"]["flags"]
        measurement = Measurement.of(entry["row"] | {"flags": flags.split("; ") if flags else []})
        files = [] if flags.startswith(Flag.UNREADABLE) else [MASK.format(stem)]
        origin = Origin(source, "", "", short_checksum(model))
        results.append(Result(Study(measurement.scan, source), origin, measurement, stem, files))
    return results


def mask_stamp(masks: Iterable[Path], dropped_slices: tuple[int, ...] = ()) -> str:
    """Changes with whatever a result is measured from."""
    return f"{stamp_of(masks)} {dropped_slices}"


def frame_checksums(mask: np.ndarray) -> list[int]:
    """A number for each frame of a uint8 mask, which changes when that frame is edited."""
    return [zlib.crc32(np.ascontiguousarray(frame).data) for frame in mask]


def short_checksum(hexadecimal: str) -> str:
    """Enough of a SHA-256 to compare by eye, in a form that no spreadsheet takes for a number."""
    return f"sha256:{hexadecimal[:16]}"
