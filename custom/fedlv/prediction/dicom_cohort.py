"""Dividing a PACS export into studies, however its folders are laid out."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydicom.tag import Tag

from fedlv.data.images.dicom_files import is_dicom, read_header
from fedlv.data.images.dicom_images import read_export
from fedlv.data.images.dicom_stacks import MIN_SLICES, SeveralStudiesError, short_axis_stack
from fedlv.data.images.dicom_takes import find_takes
from fedlv.errors import UserError
from fedlv.files import read_json, write_json
from fedlv.prediction.studies import Study, stamp_of
from fedlv.workers import in_order, workers_for

_FILES_WORTH_A_WORKER = 200
_IDENTITY = ("PatientID", "PatientName", "StudyDate", "StudyInstanceUID", "ImagePositionPatient")
_TAGS = [Tag(keyword) for keyword in (*_IDENTITY, "SOPClassUID", "Modality")]


class DicomIndex:
    """Whose study each file is. It is kept at `path`, so that unchanged folders are not read again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, Any] = read_json(path) if path.exists() else {}
        self._has_news = False

    def read(self, files: Iterable[Path]) -> dict[Path, list[Path]]:
        """Read the folders that are new or changed, side by side. Returns the files by folder."""
        folders = defaultdict(list)
        for file in files:
            folders[file.parent].append(file)
        stamps = {folder: stamp_of(inside) for folder, inside in folders.items()}
        stale = [folder for folder, stamp in stamps.items() if not self._knows(str(folder), stamp)]
        unread = [folders[folder] for folder in stale]
        workers = workers_for(min(len(unread), sum(map(len, unread)) // _FILES_WORTH_A_WORKER))
        for folder, found in zip(stale, in_order(_identities, unread, workers), strict=True):
            self._known[str(folder)], self._has_news = [stamps[folder], found], True
        return folders

    def studies(self, root: Path, files: Iterable[Path]) -> list[Study]:
        """The MR studies among these files of `root`. Other files go to the studies that they lie among."""
        folders, strays = self.read(files), []
        patients: dict[tuple[str, ...], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        places: dict[tuple[str, ...], set[str]] = defaultdict(set)
        with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
            for folder, inside in folders.items():
                identities, which = self._known[str(folder)][1]
                for file, index in zip(inside, which, strict=True):
                    if identity := identities[index]:
                        *patient, uid, position = identity
                        patients[tuple(patient)][uid].append(file)
                        # A multi-frame file keeps its positions elsewhere, and may hold a whole stack.
                        places[tuple(patient)].update([position] if position else map(str, range(MIN_SLICES)))
                    else:
                        strays.append(file)
            _join_fragments(patients, places)
            groups: list[tuple[str, list[Path]]] = []
            for (patient_id, name, date), by_uid in patients.items():
                # Anonymisers give one study many UIDs, or many studies one patient and date.
                every, key = (
                    sorted(file for each in by_uid.values() for file in each),
                    f"{patient_id or name} {date}",
                )
                are_several = len(by_uid) > 1 and self._are_several(every)
                groups += [(key.strip(), each) for each in (by_uid.values() if are_several else [every])]
        if self._has_news:
            write_json(self._path, self._known)
            self._has_news = False
        return _as_studies(root, groups, strays)

    def _knows(self, name: str, stamp: str) -> bool:
        return self._known.get(name, [None])[0] == stamp

    def _are_several(self, files: list[Path]) -> bool:
        name, stamp = f"{files[0]} and others", stamp_of(files)
        if not self._knows(name, stamp):
            self._known[name], self._has_news = [stamp, _are_several(files)], True
        return self._known[name][1]


def _identities(files: list[Path]) -> tuple[list[tuple[str, ...]], list[int]]:
    """The distinct identities, of which the empty one is no MR image's, and each file's index among them."""
    found: dict[tuple[str, ...], int] = {}
    which = []
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        for file in files:
            try:
                header = read_header(file, _TAGS) if file.is_file() and is_dicom(file) else None
                identity = () if header is None else tuple(str(header.get(each) or "") for each in _IDENTITY)
            except Exception:  # the reader names a damaged file when its study's turn comes
                identity = ()
            which.append(found.setdefault(identity, len(found)))
    return list(found), which


def _join_fragments(
    patients: dict[tuple[str, ...], dict[str, list[Path]]], places: dict[tuple[str, ...], set[str]]
) -> None:
    """Too few slices for a stack stay with their study UID, so that its row says what is odd about them."""
    owners: dict[str, tuple[str, ...]] = {}
    for patient in sorted(patients, key=lambda each: -len(places[each])):
        by_uid = patients[patient]
        owner = min(owners.setdefault(uid, patient) for uid in by_uid)
        if owner != patient and owner in patients and len(places[patient]) < MIN_SLICES:
            for uid, files in patients.pop(patient).items():
                patients[owner][uid] += files


def _are_several(files: list[Path]) -> bool:
    try:
        short_axis_stack(find_takes(read_export(files).images))
    except UserError as error:
        return isinstance(error, SeveralStudiesError)
    return False


def _as_studies(root: Path, groups: list[tuple[str, list[Path]]], strays: list[Path]) -> list[Study]:
    """Each is named after the highest folder that it has to itself, or else after its patient and date."""
    below = defaultdict(set)
    for number, (_, files) in enumerate(groups):
        for parent in {file.parent for file in files}:
            for folder in (parent, *parent.parents):
                below[folder].add(number)
    extra = defaultdict(list)
    for stray in strays if groups else ():
        for number in next(below[folder] for folder in stray.parents if folder in below):
            extra[number].append(stray)
    studies = []
    seen: Counter[str] = Counter()
    for number, (key, files) in enumerate(groups):
        common = Path(os.path.commonpath({file.parent for file in files}))
        own = [each for each in (common, *common.parents) if root in each.parents and below[each] == {number}]
        seen[key] += not own
        key = "" if own else (key or "study") + (f" {seen[key]}" if seen[key] > 1 else "")
        home = own[-1] if own else common
        paths = [str(file) for file in sorted(files + extra[number])]
        studies.append(Study(key or home.name, str(home), "dicom", paths, key))
    return studies
