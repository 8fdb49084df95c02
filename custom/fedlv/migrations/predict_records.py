"""What the released formats 1 and 2 of a `predict` folder kept of each result, in hidden JSON files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from fedlv.errors import UserError
from fedlv.files import read_json
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.result import MASK, OVERLAY, Origin, short_checksum
from fedlv.prediction.studies import Acquisition, ImagingStudy

_FORMAT_1, _FORMAT_2 = ".inputs.json", ".results"


@dataclass(frozen=True)
class ReleasedResult:
    """A record of format 1 has none of the fields with a default. Frames are known by their CRC-32.

    `measurement` and `measured_frames` are of the mask when it was last measured, with its corrections and
    without the `dropped` slices. `predicted` and `predicted_frames` are the model's.
    """

    study: ImagingStudy
    origin: Origin
    measurement: Measurement
    stem: str
    files: list[str]
    method: str = ""
    acquisition: Acquisition = field(default_factory=Acquisition)
    structures: list[str] = field(default_factory=list)
    notes: list[list[str]] = field(default_factory=list)
    affine: list[list[float]] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    base_first: bool = True
    predicted_frames: list[int] = field(default_factory=list)
    measured_frames: list[int] = field(default_factory=list)
    predicted: Measurement | None = None
    dropped: tuple[int, ...] = ()


def is_released(folder: Path) -> bool:
    """Whether an earlier release has written results here."""
    return (folder / _FORMAT_1).exists() or (folder / _FORMAT_2).exists()


def released_results(folder: Path) -> list[ReleasedResult]:
    """All of them, in the order in which they came. Format 2 went on in folders of format 1."""
    records = sorted((folder / _FORMAT_2).glob("[0-9]*.json"), key=lambda record: int(record.stem))
    results = [*_format_1(folder / _FORMAT_1), *(_format_2(read_json(path), path) for path in records)]
    return list({each.stem: each for each in results}.values())


def _format_1(index: Path) -> Iterator[ReleasedResult]:
    """It knew an input by its path alone, and listed failures too: those get no files."""
    for key, entry in read_json(index).items() if index.exists() else ():
        model, _, source = key.partition(" ")
        stem, flags = entry["stem"], entry["row"]["flags"]
        measurement = Measurement.of(entry["row"] | {"flags": flags.split("; ") if flags else []})
        forms = [] if flags.startswith("unreadable") else [MASK, OVERLAY, "{}_ED_seg.dcm", "{}_ES_seg.dcm"]
        files = [
            name for form in forms if (index.parent / (name := form.format(stem))).exists() or form == MASK
        ]
        origin = Origin(source, "", "", short_checksum(model))
        yield ReleasedResult(ImagingStudy(measurement.scan, source), origin, measurement, stem, files)


def _format_2(stored: dict[str, Any], path: Path) -> ReleasedResult:
    if stored["format_version"] > 2:
        raise UserError(f"{path} was written by a newer fedlv. Upgrade, or choose a new folder.")
    parts: dict[str, Any] = {
        "study": ImagingStudy(**stored["study"]),
        "origin": Origin(**stored["origin"]),
        "measurement": _with_own_frames(Measurement.of(stored["measurement"])),
        "predicted": stored.get("predicted") and _with_own_frames(Measurement.of(stored["predicted"])),
        "acquisition": Acquisition(**stored["acquisition"]),
        "dropped": tuple(map(int, re.findall(r"\d+", stored["mask_stamp"].partition(" ")[2]))),
    }
    return ReleasedResult(**{each.name: (stored | parts)[each.name] for each in fields(ReleasedResult)})


def _with_own_frames(measurement: Measurement) -> Measurement:
    """Format 2 measured every ventricle at the left one's ED and ES."""
    names = [name.removesuffix("_edv_ml") for name in measurement.others if name.endswith("_edv_ml")]
    phases = measurement.phases.items()
    frames = {f"{name}_{phase.lower()}_frame": frame for name in names for phase, frame in phases}
    return replace(measurement, others={**measurement.others, **frames})
