"""A PACS export as it comes: a subfolder or zip for each patient, with DICOM images and their contours."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom.uid import SecondaryCaptureImageStorage

from fedlv.data.archives import archive_problem, is_archive
from fedlv.data.config import SiteConfig
from fedlv.data.folder import is_clutter, volume_stem, walk_files
from fedlv.data.identity import Identity, name_subjects
from fedlv.data.images.dicom_files import read_opening
from fedlv.data.images.dicom_images import read_export
from fedlv.data.images.dicom_stacks import short_axis_stack
from fedlv.data.images.dicom_tags import PATIENT, TAGS, Elements
from fedlv.data.images.dicom_takes import find_takes
from fedlv.data.images.image import listed
from fedlv.data.labels.finding import may_hold_labels
from fedlv.data.labels.legend import legend_of, overridden
from fedlv.data.scan import EVERY_PHASE, Listing, Scan
from fedlv.errors import UserError

_TAGS = [
    TAGS[keyword]
    for keyword in (
        *PATIENT,
        "StudyTime",
        "StudyInstanceUID",
        "SOPClassUID",
        "Modality",
        "ImagePositionPatient",
    )
]


def list_patients(root: Path, config: SiteConfig) -> Listing | None:
    """A row for each study, named after its subfolder, or None if there are no MR images.

    Studies whose headers say that they are one patient's are one subject.
    """
    paths = [path for path in walk_files(root, into_archives=True) if not is_clutter(path.name)]
    listing = Listing("DICOM", overridden(legend_of(lv=1, myocardium=2), config.labels))
    held = _by_subfolder(root, paths)
    loose = [path for path in paths if path.parent == root]
    if _identity(loose):
        listing.notes.append(f"{root}: images in no subfolder are left out. Give each patient a subfolder.")
    elif not any(map(_identity, held.values())):
        return None
    listing.problems += [f"{path}: {cause}" for path in loose if (cause := archive_problem(path))]
    folders, identities = {}, {}
    for folder, files in (study for each in held.items() for study in _studies(*each)):
        name = folder.relative_to(root).as_posix()
        if is_archive(name) and not (root / name[: -len(".zip")]).exists():
            name = name[: -len(".zip")]
        if may_hold_labels(sorted(files, key=lambda path: len(path.parts))):
            folders[name], identities[name] = folder, replace(_identity(files) or Identity(), images=name)
        else:
            listing.unlabelled.append(name)
    for name, (subject, visit) in (visits := name_subjects(identities)).items():
        earlier = (name, EVERY_PHASE) if subject != name else None
        listing.scans.append(
            Scan(subject, EVERY_PHASE, folders[name], folders[name], stored_as=earlier, visit=visit)
        )
    if several := sorted({scan.subject for scan in listing.scans if scan.visit}):
        listing.notes.append(
            f"By their headers, these subjects have several studies each: {listed(several)}."
        )
    people = Counter(
        each for each, _ in {(identities[name].patient_id, visits[name].subject) for name in visits}
    )
    if shared := sorted(each for each, count in people.items() if each and count > 1):
        listing.notes.append(
            f"The headers under each of these patient IDs disagree, so it is taken for several people: "
            f"{listed(shared)}. If that is one person, give their studies one subject in a cases.csv."
        )
    return listing


def _by_subfolder(folder: Path, files: Iterable[Path]) -> dict[Path, list[Path]]:
    held, depth = defaultdict(list), len(folder.parts)
    for path in files:
        if len(path.parts) > depth + 1:
            held[path.parts[depth]].append(path)
    return {folder / name: inside for name, inside in sorted(held.items())}


def _studies(folder: Path, files: list[Path]) -> list[tuple[Path, list[Path]]]:
    """The folder, or the folders below it if those are different studies, each with its contours or none."""
    held = _by_subfolder(folder, files)
    said = {subfolder: each for subfolder, inside in held.items() if (each := _identity(inside))}
    within = {path for subfolder in said for path in held[subfolder]}
    if len({*said.values()}) < len(said) or may_hold_labels(path for path in files if path not in within):
        return [(folder, files)]
    # One study's series can have UIDs of their own, but then they are no whole studies.
    days = {replace(each, study_uid="", time="") for each in said.values()}
    if len(days) < len(said) and not all(
        may_hold_labels(held[each]) or _has_a_cine(held[each]) for each in said
    ):
        return [(folder, files)]
    studies = [study for subfolder in said for study in _studies(subfolder, held[subfolder])]
    return studies if len(studies) > 1 else [(folder, files)]


def _has_a_cine(files: list[Path]) -> bool:
    with suppress(UserError), warnings.catch_warnings(action="ignore"):
        stack, _ = short_axis_stack(find_takes(read_export(files).images))
        return stack.faces_the_apex and not stack.takes[0].no_cine
    return False


def _identity(files: Iterable[Path]) -> Identity | None:
    """That of the first MR image, if there is one."""
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        for path in (path for path in files if not volume_stem(path)):
            with suppress(Exception):  # the reader names a damaged file
                header = read_opening(path, _TAGS)
                is_a_screenshot = header and header.get("SOPClassUID") == SecondaryCaptureImageStorage
                if header and (not is_a_screenshot or "ImagePositionPatient" in header):
                    return Identity.of(Elements(header, (), {}).text)
    return None
