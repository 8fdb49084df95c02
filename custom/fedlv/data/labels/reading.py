"""The one entry point for every label format."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydicom import dcmread
from pydicom.filereader import read_partial

from fedlv.data.folder import is_clutter, volume_stem, walk_files
from fedlv.data.images import Image, read_image
from fedlv.data.images.dicom_files import check_inflated_size, is_dicom
from fedlv.data.labels.contour_text import CONTOUR_NAME, text_regions
from fedlv.data.labels.cvi42 import cvi42_regions
from fedlv.data.labels.dicom_seg import seg_regions
from fedlv.data.labels.legend import Legend
from fedlv.data.labels.marking import Labels
from fedlv.data.labels.masks import MaskFile
from fedlv.data.labels.planes import Slices
from fedlv.data.labels.rtstruct import rtstruct_regions
from fedlv.data.labels.segments import Region, compose
from fedlv.errors import UserError

_FORMATS = "SEG, RTSTRUCT, .cvi42wsx, contour text, or a NIfTI, NRRD or MetaImage mask"
_DICOM_READERS = {"SEG": seg_regions, "RTSTRUCT": rtstruct_regions}
_MODALITY = 0x00080060


def read_pair(scan: Path, labels: Sequence[Path], legend: Legend, own: Legend) -> tuple[Image, Labels]:
    """An image, and on its grid the labels in some files or folders.

    `legend` explains the values in mask files. Named segments follow `own`, site.yaml's legend.
    """
    files = _label_files(labels)
    if volume_stem(files[0]):
        mask = MaskFile(files[0])  # first, because it shrinks once it is read
        image = read_image(scan)
        return image, mask.on(image, legend, own)
    image = read_image(scan)
    return image, _drawn_on(image, files, own, labels[0])


def read_labels(image: Image, labels: Sequence[Path], legend: Legend, own: Legend) -> Labels:
    """A corrected mask, for an image that is already read.

    An editor names the segments of a mask that it opens after their values, so Segment_1 is `legend`'s 1.
    """
    files = _label_files(labels)
    own = {name: tuple(f"segment {value}" for value in values) for name, values in legend.items()} | {**own}
    if volume_stem(files[0]):
        return MaskFile(files[0]).on(image, legend, own)
    return _drawn_on(image, files, own, labels[0])


def _label_files(labels: Sequence[Path]) -> list[Path]:
    """One mask file, or any number of contour files."""
    if missing := [path for path in labels if not path.exists()]:
        raise UserError(f"{missing[0]}: no such file. Check the name.")
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        files = [file for path in labels for file in (_files_in(path) if path.is_dir() else [path])]
    if len(files) > 1 and any(map(volume_stem, files)):
        raise UserError(
            f"{files[0]}: {files[1].name} labels the same scan. Keep one, or give each a row of cases.csv "
            "with its phase and frame."
        )
    return files


def _drawn_on(image: Image, files: list[Path], own: Legend, source: Path) -> Labels:
    with warnings.catch_warnings(action="ignore"):
        return compose([region for file in files for region in _regions(file, image)], image, own, source)


def _files_in(folder: Path) -> list[Path]:
    """The contour files in a folder, or its mask."""
    files = [path for path in walk_files(folder) if path.is_file() and not is_clutter(path.name)]
    contours, masks = [path for path in files if _kind(path)], list(filter(volume_stem, files))
    for path in set(files) - {*contours, *masks}:
        if re.search(r"\d.*contour.*\.txt$", path.name, re.IGNORECASE):
            raise UserError(f"{path}: not named as in IM-0001-0047-icontour-manual.txt. Rename or remove it.")
        if re.search("seg|rtss|struct", path.name, re.IGNORECASE) and not path.stat().st_size:
            raise UserError(f"{path}: the file is empty. Export it again, or remove it.")
    if contours and masks:  # either may be a correction of the other
        raise UserError(
            f"{folder}: holds both {contours[0].name} and {masks[0].name}. Move away the one that is not the "
            "label, or name the label in cases.csv."
        )
    if not (contours or masks):
        raise UserError(f"{folder}: holds no labels ({_FORMATS}). Add them, or take this subject out.")
    return contours or masks


def _kind(path: Path) -> str | None:
    if CONTOUR_NAME.fullmatch(path.name):
        return "text"
    if path.suffix.lower() == ".cvi42wsx":
        return "cvi42"
    if not is_dicom(path):
        return None
    try:
        check_inflated_size(path)
    except UserError as error:
        raise UserError(f"{path}: {error}. Export it again, without deflate compression.") from None
    except Exception:  # the image reader reports damaged files
        return None
    with suppress(Exception), path.open("rb") as file:
        # The modality comes early, and the rest of an image's header is slow to read.
        header = read_partial(file, lambda tag, *_: tag > _MODALITY, force=True)
        if header.Modality in _DICOM_READERS:
            return str(header.Modality)
    return None


def _regions(path: Path, image: Image) -> Iterator[Region]:
    kind = _kind(path)
    if not kind:
        raise UserError(f"{path}: not a label that fedlv reads. Give {_FORMATS}.")
    try:
        slices = Slices(image, path)
        if kind in _DICOM_READERS:
            yield from _DICOM_READERS[kind](dcmread(path, force=True), slices)
        else:
            yield from (text_regions if kind == "text" else cvi42_regions)(path, slices)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each parser and decoder has its own errors
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path}: not readable as {kind} ({cause}). Copy or export it again.") from None
