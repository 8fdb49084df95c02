"""The files that a DICOM input stands for: a folder, a zip archive, a DICOMDIR or one multi-frame file."""

import warnings
from pathlib import Path

from pydicom import dcmread

from fedlv.data.archives import archive_problem, is_folder, open_file
from fedlv.data.folder import find_path, is_dicomdir, walk_files
from fedlv.data.images.dicom_files import check_inflated_size
from fedlv.errors import UserError


def input_files(source: Path) -> list[Path]:
    """Those of a DICOMDIR are the images that it lists, whether they are there or not."""
    if problem := archive_problem(source):
        raise UserError(problem)
    if is_folder(source):
        return list(walk_files(source, into_archives=True))
    return _listed_in(source) if is_dicomdir(source) else [source]


def _listed_in(index: Path) -> list[Path]:
    try:
        check_inflated_size(index)
        with warnings.catch_warnings(action="ignore"), open_file(index) as file:
            records = dcmread(file, force=True).DirectoryRecordSequence
            listed = [each.ReferencedFileID for each in records if each.DirectoryRecordType == "IMAGE"]
    except Exception:  # pydicom fails in many ways
        raise UserError("not readable as a DICOMDIR. Give its folder instead.") from None
    names = [each if isinstance(each, str) else "/".join(each) for each in listed]
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
        raise UserError("lists files outside its own folder. Give the folder that holds the images.")
    # Linux shows a disc's names in lower case, and a copy can keep their version numbers.
    found = (find_path(index.parent, name) or find_path(index.parent, f"{name};1") for name in names)
    return [path or index.parent / name for path, name in zip(found, names, strict=True)]
