"""One study of a cohort: the files that make one row."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

from fedlv.data.archives import exists, is_folder
from fedlv.data.folder import Folder, is_dicomdir, stamp_of, volume_stem, walk_folders
from fedlv.data.identity import Identity
from fedlv.data.images import Image, read_image
from fedlv.data.images.dicom import read_cine
from fedlv.data.images.dicom_inputs import input_files
from fedlv.data.images.dicom_tags import Elements
from fedlv.data.images.long_axes import LongAxis, read_long_axes
from fedlv.data.images.pairs import paired
from fedlv.prediction.acquisition import Acquisition


@dataclass(frozen=True)
class Study:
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
    def of(cls, path: Path) -> "Study":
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
