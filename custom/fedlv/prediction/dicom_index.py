"""What the headers in each folder say of its studies, remembered so that no folder is read twice."""

import hashlib
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fedlv.data.folder import Folder, stamp_of, volume_stem
from fedlv.data.images.dicom_files import read_opening
from fedlv.data.images.dicom_images import read_export
from fedlv.data.images.dicom_stacks import MIN_SLICES
from fedlv.data.images.dicom_studies import split_studies
from fedlv.data.images.dicom_tags import PATIENT, SITTING, TAGS, Elements
from fedlv.errors import UserError
from fedlv.files import read_json, write_json
from fedlv.workers import in_order, workers_for

_FORMAT = "studies 2"
_FILES_WORTH_A_WORKER = 200
_MAX_SITTINGS = 8  # with more values in one folder, an anonymiser gave each file its own
_DIVIDERS = (*SITTING, "SeriesInstanceUID", "ImageOrientationPatient")
_KEYWORDS = (*PATIENT, *_DIVIDERS, "ImagePositionPatient")
_TAGS = [TAGS[keyword] for keyword in (*_KEYWORDS, "SOPClassUID", "Modality")]


class Part(NamedTuple):
    """The MR files in one `folder` that have one patient, date and study UID.

    `patient` is a digest, and `title` the ID and date. `slices` counts their places, and `cines` those with
    several images: in all under 'folder', and for each value of a header that can divide studies.
    """

    folder: Folder
    stamp: str
    patient: str
    title: str
    uid: str
    slices: int
    cines: dict[str, int]
    indices: list[int] | None  # into the folder's names, or all of them

    @property
    def names(self) -> list[str]:
        """Its files in the folder."""
        return self.folder.names if self.indices is None else [self.folder.names[at] for at in self.indices]


class DicomIndex:
    """It is kept in the file `path`, and knows a folder by its files, so also under another name."""

    def __init__(self, path: Path) -> None:
        self._path, self._has_news = path, False
        self._known: dict[str, Any] = {}
        with suppress(OSError, UserError, ValueError):  # the headers are then read again
            self._known = read_json(path).get(_FORMAT, {})

    def parts(self, folders: Sequence[Folder]) -> dict[str, list[Part]]:
        """By the folder's path. Those that are new or changed are read side by side."""
        held = [each for each in folders if not all(volume_stem(name) for name in each.names)]
        stamps = [stamp_of([each]) for each in held]
        unread = {stamp: each for stamp, each in zip(stamps, held, strict=True) if stamp not in self._known}
        files = sum(len(each.names) for each in unread.values())
        workers = workers_for(min(len(unread), files // _FILES_WORTH_A_WORKER))
        for stamp, found in zip(unread, in_order(_read, list(unread.values()), workers), strict=True):
            self._known[stamp], self._has_news = found, True
        return {
            folder.path: [Part(folder, stamp, *each) for each in self._known[stamp]]
            for folder, stamp in zip(held, stamps, strict=True)
        }

    def divide(self, parts: Sequence[Part]) -> list[list[Part]]:
        """These files' studies, by their whole headers."""
        key = _digest(sorted((part.stamp, part.patient, part.uid) for part in parts))
        parts = sorted(parts, key=lambda part: (part.stamp, part.patient, part.uid))
        if key not in self._known:
            self._known[key], self._has_news = _divided(parts), True
        return [
            [part._replace(indices=indices) for part, indices in zip(parts, study, strict=True) if indices]
            for study in self._known[key]
        ] or [list(parts)]

    def save(self) -> None:
        """Keep what was read for the next run."""
        if self._has_news:
            write_json(self._path, {_FORMAT: self._known})


def _digest(values: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(values)).encode()).hexdigest()[:24]


def _read(folder: Folder) -> list[list[Any]]:
    said: dict[int, dict[str, str]] = {}
    parsed: dict[Any, Any] = {}
    groups = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        for at, name in enumerate(folder.names):
            with suppress(Exception):  # the reader names a damaged file when its study's turn comes
                if not volume_stem(name) and (header := read_opening(Path(folder.path, name), _TAGS)):
                    elements = Elements(header, (), parsed)
                    said[at] = {keyword: elements.text(keyword) for keyword in _KEYWORDS}
    uids = Counter(each["StudyInstanceUID"] for each in said.values())
    for at, each in said.items():
        is_shared = uids[each["StudyInstanceUID"]] > 1 or not each["ImagePositionPatient"]
        groups[tuple(each[keyword] for keyword in PATIENT), each["StudyInstanceUID"] * is_shared].append(at)
    return [
        [
            _digest(patient),
            f"{patient[0] or patient[1]} {patient[2]}".strip(),
            uid,
            *_count_slices([said[at] for at in indices]),
            indices if len(indices) < len(folder.names) else None,
        ]
        for (patient, uid), indices in groups.items()
    ]


def _count_slices(images: list[dict[str, str]]) -> tuple[int, dict[str, int]]:
    """A multi-frame file keeps its positions elsewhere, and may hold a whole stack."""
    counts: Counter[str] = Counter()
    for keyword in ("folder", *_DIVIDERS):
        places = Counter((image.get(keyword), image["ImagePositionPatient"]) for image in images)
        # Scouts and maps have series, planes and folders of their own, but not a sitting.
        fewest = 1 if keyword in SITTING and len({value for value, _ in places}) <= _MAX_SITTINGS else 2
        for (value, position), count in places.items():
            divider = f"{keyword} {zlib.crc32(ascii(value).encode()):x}" if keyword in _DIVIDERS else keyword
            counts[divider] += (count >= fewest) if position else count * MIN_SLICES
    positions = {image["ImagePositionPatient"] for image in images}
    return MIN_SLICES if "" in positions else len(positions), dict(+counts)


def _divided(parts: Sequence[Part]) -> list[list[list[int]]]:
    """For each study, each part's indices; or nothing if they are one study."""
    places = {
        Path(part.folder.path, part.folder.names[at]): (number, at)
        for number, part in enumerate(parts)
        for at in part.indices or range(len(part.folder.names))
    }
    with suppress(UserError), warnings.catch_warnings(action="ignore"):  # the reader will say what is wrong
        studies = [
            {image.path for image in each} for each in split_studies(read_export(sorted(places)).images)[0]
        ]
        unplaced = places.keys() - set().union(*studies)  # damaged, so any study near them may lack them
        held = {file.parent for files in studies for file in files}
        found: list[list[list[int]]] = [[[] for _ in parts] for _ in studies]
        for indices, files in zip(found, studies, strict=True):
            folders = {file.parent for file in files}
            files |= {file for file in unplaced if file.parent in folders or file.parent not in held}
            for number, at in sorted(places[file] for file in files):
                indices[number].append(at)
        return found if len(found) > 1 else []
    return []
