"""Dividing a PACS export into studies, however its folders are laid out."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from fedlv.data.archives import is_archive
from fedlv.data.folder import Folder, is_clutter, volume_stem
from fedlv.data.images.dicom_stacks import MIN_SLICES
from fedlv.prediction.dicom_index import DicomIndex, Part
from fedlv.prediction.studies import ImagingStudy

_MAX_FILES_COMPARED = 10_000  # more, under one patient and date, are many studies with a placeholder


def dicom_studies(
    root: str, folders: Sequence[Folder], parts: Mapping[str, list[Part]], index: DicomIndex
) -> tuple[list[ImagingStudy], list[str]]:
    """The MR studies in these folders of `root`, and the other files that lie among none of them.

    Each is named after the highest folder that it has to itself, or else after its patient and date.
    """
    patients = defaultdict(list)
    for part in (part for folder in folders for part in parts.get(folder.path, ())):
        patients[part.patient].append(part)
    _join_fragments(patients)
    groups = [group for each in patients.values() for group in _sittings(each, index)]
    below = defaultdict(set)
    for number, group in enumerate(groups):
        for above in {above for part in group for above in _upwards(part.folder.path, root)}:
            below[above].add(number)
    commons = [os.path.commonpath({part.folder.path for part in group}) for group in groups]
    strays = {folder.path: _strays(folder, parts.get(folder.path, [])) for folder in folders}
    # A study does not grow into a folder that also holds an archive, which may be another patient's.
    packed = {path for path, inside in strays.items() if any(map(is_archive, inside))}
    homes = []
    for common in commons:
        own = [each for each in _upwards(common, root) if each != root and len(below[each]) == 1]
        homes.append([*own[:1], *takewhile(lambda each: each not in packed, own[1:])][-1:])
    owned, loose = {home for each in homes for home in each}, []
    extra: dict[int, list[str]] = defaultdict(list)
    for path, inside in strays.items():
        if inside and owned.isdisjoint(upwards := list(_upwards(path, root))):
            near = next((below[each] for each in upwards if each in below), ())
            for number in (sharing := [number for number in near if not homes[number]]):
                extra[number] += inside
            loose += [each for each in inside if not sharing or (len(groups) > 1 and is_archive(each))]
    studies = []
    seen: Counter[str] = Counter()
    for number, (group, common, home) in enumerate(zip(groups, commons, homes, strict=True)):
        if home:
            studies.append(ImagingStudy(home[0].rpartition("/")[2], home[0]))
            continue
        seen[title := group[0].title or "study"] += 1
        key = title + f" {seen[title]}" * (seen[title] > 1)
        files = [f"{part.folder.path}/{name}" for part in group for name in part.names]
        studies.append(ImagingStudy(key, common, "dicom", sorted(files + extra[number]), key))
    return sorted(studies, key=lambda study: study.path), loose


def _upwards(folder: str, root: str) -> Iterator[str]:
    while len(folder) > len(root):
        yield folder
        folder = folder.rpartition("/")[0]
    yield root


def _strays(folder: Folder, parts: Sequence[Part]) -> list[str]:
    if any(part.indices is None for part in parts):
        return []
    taken = {name for part in parts for name in part.names}
    others = (name for name in folder.names if not (name in taken or is_clutter(name) or volume_stem(name)))
    return [f"{folder.path}/{name}" for name in others]


def _join_fragments(patients: dict[str, list[Part]]) -> None:
    """Too few slices for a stack stay with their study UID, so that its row says what is odd about them."""
    slices = {patient: sum(part.slices for part in parts) for patient, parts in patients.items()}
    owners: dict[str, str] = {}
    for patient in sorted(patients, key=lambda each: -slices[each]):
        owner = min(owners.setdefault(part.uid, patient) for part in patients[patient])
        if owner != patient and owner in patients and slices[patient] < MIN_SLICES:
            patients[owner] += patients.pop(patient)


def _sittings(parts: list[Part], index: DicomIndex) -> list[list[Part]]:
    """One patient's studies of one day. Whole headers are read only if there may be two stacks."""
    if sum(len(part.indices or part.folder.names) for part in parts) > _MAX_FILES_COMPARED:
        for sides in _coarse_divisions(parts):
            whole = sum(sum(part.slices for part in side) >= MIN_SLICES for side in sides)
            if whole > max(1, len(sides) / 2):
                return [each for side in sides for each in _sittings(side, index)]
    cines: Counter[str] = Counter()
    for part in parts:
        cines.update(part.cines)
        names = part.folder.path.split("/")
        cines.update(
            {f"{depth} {names[:depth]}": part.cines.get("folder", 0) for depth in range(len(names) + 1)}
        )
    stacks = Counter(divider.partition(" ")[0] for divider, count in cines.items() if count >= MIN_SLICES)
    return index.divide(parts) if max(stacks.values(), default=0) > 1 else [parts]


def _coarse_divisions(parts: list[Part]) -> Iterator[list[list[Part]]]:
    """By the highest folders that differ, and by study UID."""
    start = len(os.path.commonpath({part.folder.path for part in parts})) + 1
    for keys in (
        [part.folder.path[start:].partition("/")[0] for part in parts],
        [part.uid for part in parts],
    ):
        sides = defaultdict(list)
        for key, part in zip(keys, parts, strict=True):
            sides[key].append(part)
        yield list(sides.values())
