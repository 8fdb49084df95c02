"""Telling the label files in a folder from the images and clutter among which they lie."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydicom.filereader import read_partial

from fedlv.data.archives import archive_problem, exists, is_archive, is_file, is_folder, open_file, size_of
from fedlv.data.folder import is_clutter, volume_stem, walk_files
from fedlv.data.images.dicom_files import check_inflated_size, is_dicom
from fedlv.data.labels.contour_files import CONTOUR_NAME
from fedlv.errors import UserError

FORMATS = "SEG, RTSTRUCT, .cvi42wsx, contour text, or a NIfTI, NRRD or MetaImage mask"
_MODALITY = 0x00080060
# The start of an MR image's file, which spares parsing it: its class, in the file's meta information.
_MR_CLASS = re.compile(rb"\x02\0\x02\0UI..1\.2\.840\.10008\.5\.1\.4\.1\.1\.4(\.1)?\0", re.DOTALL)
_AS_DICOM = "Export the contours as DICOM SEG or RTSTRUCT, or as a NIfTI mask"
_NATIVE = {
    r"cvi42ws|cmr42ws": ("cvi42's binary workspace", "Export the workspace as XML (.cvi42wsx)"),
    r"mrb|mrml|seg\.vtm": ("a 3D Slicer scene", "Export each phase's segmentation as DICOM SEG or .seg.nrrd"),
    r"itksnap": ("an ITK-SNAP workspace", "Save the segmentation image as NIfTI"),
    r"mitk": ("an MITK project", _AS_DICOM),
    r"con": ("a contour file of Medis or MASS", _AS_DICOM),
    r"mat": ("a MATLAB file, as Segment saves", _AS_DICOM),
    r"roi|rois_series": ("regions of OsiriX, Horos or ImageJ", _AS_DICOM),
    r"mcs": ("a Mimics project", _AS_DICOM),
    r"stl|obj|ply|vt[kp]": ("a surface mesh", _AS_DICOM),
}
_MISNAMED = re.compile(r"\d.*contour.*\.txt$", re.IGNORECASE)
_LABEL_NAME = re.compile("seg|rtss|struct", re.IGNORECASE)


def find_labels(labels: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The one mask file, or the contour files, that these files, folders and zip archives stand for.

    Also gives notes on the label files among them that are not read.
    """
    if missing := [path for path in labels if not exists(path)]:
        raise UserError(f"{missing[0]}: no such file. Check the name.")
    found = [_files_in(path) if is_folder(path) else ([path], []) for path in labels]
    files = [file for inside, _ in found for file in inside]
    notes = [note for _, unread in found for note in unread]
    if len(workspaces := [path.name for path in files if path.suffix.lower() == ".cvi42wsx"]) > 1:
        notes.append(
            f"{labels[0]}: {' and '.join(workspaces)} are read as one. If they are two readings, keep one."
        )
    if len(files) > 1 and any(map(volume_stem, files)):
        raise UserError(
            f"{files[0]}: {files[1].name} labels the same scan. Keep one, or give each a row of cases.csv "
            "with its phase and frame."
        )
    return files, notes


def may_hold_labels(files: Iterable[Path]) -> bool:
    """Whether any of the files is a label, or was meant as one."""
    try:
        return any(
            volume_stem(path) or _flaw(path) or not_read(path) or contour_format(path) for path in files
        )
    except (UserError, OSError):  # the reader will say what is wrong
        return True


def contour_format(path: Path) -> str | None:
    """'text', 'cvi42', 'SEG' or 'RTSTRUCT', if the file is one of those."""
    if CONTOUR_NAME.fullmatch(path.name):
        return "text"
    if path.suffix.lower() == ".cvi42wsx":
        return "cvi42"
    if not is_file(path):
        return None
    with open_file(path) as file:
        if _MR_CLASS.search(file.read(256)) or not is_dicom(path):
            return None
    try:
        check_inflated_size(path)
    except UserError as error:
        raise UserError(f"{path}: {error}. Export it again, without deflate compression.") from None
    except Exception:  # the image reader reports damaged files
        return None
    with suppress(Exception), warnings.catch_warnings(action="ignore"), open_file(path) as file:
        # The modality comes early, and the rest of an image's header is slow to read.
        header = read_partial(file, lambda tag, *_: tag > _MODALITY, force=True)
        if header.Modality in ("SEG", "RTSTRUCT"):
            return str(header.Modality)
    return None


def not_read(path: Path) -> str | None:
    """What the file is and what to give instead, if it is a program's own file or an unread archive."""
    for endings, (what, remedy) in _NATIVE.items():
        if re.search(rf"\.({endings})$", path.name, re.IGNORECASE):
            return f"{path}: {what}, which fedlv does not read. {remedy}."
    return f"{path}: {problem}" if is_archive(path.name) and (problem := archive_problem(path)) else None


def _flaw(path: Path) -> str | None:
    if _MISNAMED.search(path.name) and not CONTOUR_NAME.fullmatch(path.name):
        return f"{path}: not named as in IM-0001-0047-icontour-manual.txt. Rename or remove it."
    if _LABEL_NAME.search(path.name) and is_file(path) and not (volume_stem(path) or size_of(path)):
        return f"{path}: the file is empty. Export it again, or remove it."
    return None


def _files_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The contour files in a folder, or its mask; and what is said of those that are not read."""
    files = [path for path in walk_files(folder, into_archives=True) if not is_clutter(path.name)]
    if flaw := next(filter(None, map(_flaw, files)), None):
        raise UserError(flaw)
    contours, masks = list(filter(contour_format, files)), list(filter(volume_stem, files))
    if contours and masks:  # either may be a correction of the other
        raise UserError(
            f"{folder}: holds both {contours[0].name} and {masks[0].name}. Move away the one that is not the "
            "label, or name the label in cases.csv."
        )
    unread = list(filter(None, map(not_read, files)))
    if not (contours or masks):
        raise UserError(
            " ".join(unread) or f"{folder}: holds no labels ({FORMATS}). Add them, or take this subject out."
        )
    return contours or masks, unread
