"""One imaging study of a cohort: the files that make one row, and what their headers say of the patient."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from fedlv.data.archives import exists, is_folder
from fedlv.data.folder import Folder, is_dicomdir, stamp_of, volume_stem, walk_folders
from fedlv.data.identity import Identity
from fedlv.data.images import Image, read_image
from fedlv.data.images.dicom import LongAxis, read_cine, read_long_axes
from fedlv.data.images.dicom_files import input_files
from fedlv.data.images.dicom_tags import Elements
from fedlv.data.images.grid import paired
from fedlv.measures.volumes import RATE_COLUMNS, body_surface_area, failed_frames, peak_rates

_INDEXED = {
    "edv_ml": "edv_ml_m2",
    "esv_ml": "esv_ml_m2",
    "sv_ml": "sv_ml_m2",
    "mass_g": "mass_g_m2",
    "rv_edv_ml": "rv_edv_ml_m2",
    "rv_esv_ml": "rv_esv_ml_m2",
    "co_l_min": "co_l_min_m2",
}
FUNCTION_COLUMNS = ("heart_rate_bpm", "co_l_min", *RATE_COLUMNS, "bsa_m2", *_INDEXED.values())


@dataclass(frozen=True)
class Acquisition:
    """What is not known is empty or None. `times_ms` has each frame's time since the R wave."""

    patient_id: str = ""
    study_date: str = ""
    heart_rate_bpm: float | None = None
    height_m: float | None = None
    weight_kg: float | None = None
    times_ms: list[float] | None = None

    @classmethod
    def of(cls, image: Image) -> "Acquisition":
        """Slices are taken in different breath-holds, so rate and times are the median slice's."""
        cines = [[each for each in images if each] for images in image.sources or () if images[0]]
        if not cines:
            frames = np.arange(len(image.volume.voxels))
            return cls(times_ms=(frames * image.frame_ms).tolist() if image.frame_ms else None)
        header = Elements(cines[0][0].header, (), {})
        beats = [cine[0].beat_ms for cine in cines if cine[0].beat_ms]
        clocks = [[each.trigger_ms or 0 for each in cine] for cine in cines]
        clocks = sorted((each for each in clocks if (np.diff(each) > 0).all()), key=lambda each: each[-1])
        study_date = ""
        with suppress(ValueError):  # anonymisers leave impossible dates
            study_date = str(date.fromisoformat(header.text("StudyDate")))
        return cls(
            patient_id=header.text("PatientID"),
            study_date=study_date,
            heart_rate_bpm=60_000 / float(np.median(beats)) if beats else None,
            height_m=in_metres(header.number("PatientSize")),
            weight_kg=header.number("PatientWeight"),
            times_ms=clocks[len(clocks) // 2] if clocks else None,
        )

    def function(self, volumes: Mapping[str, float], curve: np.ndarray) -> dict[str, float]:
        """The `FUNCTION_COLUMNS` that can be known, from `volumes` by column and the cavity's curve."""
        values = {}
        if self.heart_rate_bpm:
            values["heart_rate_bpm"] = self.heart_rate_bpm
            if "sv_ml" in volumes:
                values["co_l_min"] = volumes["sv_ml"] * self.heart_rate_bpm / 1000
        if self.times_ms and not failed_frames(curve).any():
            values |= peak_rates(curve, np.array(self.times_ms))
        if area := body_surface_area(self.height_m, self.weight_kg):
            known = {**volumes, **values}
            values |= {"bsa_m2": area} | {
                _INDEXED[name]: known[name] / area for name in _INDEXED if name in known
            }
        return {name: round(value, 2) for name, value in values.items()}


def in_metres(height: float | None) -> float | None:
    """A height that was given in metres or in centimetres; no body leaves doubt which."""
    return height / 100 if height and height > 3 else height


@dataclass(frozen=True)
class ImagingStudy:
    """A `scan` is all of `path`, a `pair` is the two `files`, and `dicom` is those of `path`'s files.

    `key` tells it from the other studies at the same path. Height, weight and `subject` come from a table.
    """

    name: str
    path: str
    kind: Literal["scan", "pair", "dicom"] = "scan"
    files: list[str] = field(default_factory=list)
    key: str = ""
    height_m: float | None = None
    weight_kg: float | None = None
    subject: str = ""
    is_ed_and_es: bool = False  # whether a pair's files are named so, and not just numbered

    @classmethod
    def of(cls, path: Path) -> "ImagingStudy":
        """The study that is all of a file or folder."""
        return cls(scan_name(path), str(path.absolute().parent.resolve() / scan_name(path)))

    @property
    def stem(self) -> str:
        """What its files' names begin with, if that is free."""
        name = self.name.replace("/", "_")
        return volume_stem(Path(name)) or name

    @property
    def input_path(self) -> str:
        """Where it lies, for its row."""
        if self.kind == "pair":
            return " + ".join(self.files)
        return f"{self.path} ({self.key})" if self.key else self.path

    def exists(self) -> bool:
        """Whether its input still lies where it did."""
        return all(map(exists, (self.path, *self.files[:1])))

    def stamp(self) -> str:
        """Changes whenever one of its files does, but not when a folder is renamed. No file is read."""
        # A detached header's voxels lie in another file.
        is_detached = any(each.lower().endswith((".mhd", ".nhdr")) for each in (self.path, *self.files))
        return "" if is_detached else f"{stamp_of(self._folders())} {self.height_m} {self.weight_kg}"

    def _folders(self) -> Iterable[Folder]:
        if not self.files and is_folder(self.path):
            return walk_folders(Path(self.path), into_archives=True)
        files = self.files or map(
            str, input_files(Path(self.path)) if is_dicomdir(self.path) else [self.path]
        )
        places = groupby((file.rpartition("/") for file in files), lambda each: each[0])
        return (Folder(folder, [name for *_, name in inside]) for folder, inside in places)

    def read(self) -> Image:
        """Its image. A pair is a cine of two frames."""
        if self.kind == "pair":
            return replace(
                paired(*(read_image(Path(file)) for file in self.files)), is_ed_and_es=self.is_ed_and_es
            )
        if self.kind == "dicom":
            return read_cine(Path(self.path), [Path(file) for file in self.files])
        return read_image(Path(self.path))

    def long_axes(self) -> list[LongAxis]:
        """The long-axis cines that came with it. They are read from its files anew."""
        path = Path(self.path)
        return (
            [] if self.kind == "pair" or volume_stem(path) else read_long_axes(path, [*map(Path, self.files)])
        )

    def identity(self, image: Image) -> Identity:
        """Whose it is, for `name_subjects`."""
        shown = next((each for images in image.sources or () for each in images if each), None)
        said = Identity.of(Elements(shown.header, (), {}).text) if shown else Identity()
        return replace(said, subject=self.subject, images=image.fingerprint())

    def acquisition(self, image: Image) -> Acquisition:
        """What its headers say, and what its table adds."""
        known = Acquisition.of(image)
        return replace(
            known, height_m=self.height_m or known.height_m, weight_kg=self.weight_kg or known.weight_kg
        )


def scan_name(path: Path) -> str:
    """The name as given: '.' is spelt out, but a link is not followed."""
    return Path(os.path.normpath(path.absolute())).name
