"""The files of a DICOM input, and each one's header or pixels, read within bounds on memory."""

import logging
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset, read_partial
from pydicom.pixels import pixel_array
from pydicom.tag import BaseTag

from fedlv.data.archives import archive_problem, is_file, is_folder, open_file, size_of
from fedlv.data.folder import find_path, is_dicomdir, walk_files
from fedlv.data.images.image import check_size
from fedlv.errors import UserError

MAX_INFLATED_BYTES = 2**27
MAX_SIDE = 2048  # pixels
_PIXEL_GROUP = 0x7FE0
_UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXEL_TAGS = [
    *(0x0028 << 16 | element for element in (0x2, 0x4, 0x6, 0x8, 0x10, 0x11, 0x100, 0x101, 0x102, 0x103)),
    *(_PIXEL_GROUP << 16 | element for element in (0x1, 0x2, 0x8, 0x9, 0x10)),
]
_SYNTAX_OF_ENCODING = {  # by (implicit VR, little endian)
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}

# pydicom logs invalid values, which can be a patient's and would reach NVFlare's logs.
logging.getLogger("pydicom").disabled = True


def is_dicom(path: Path) -> bool:
    """Whether it begins as DICOM does: with a preamble or, in older archives, with its first element."""
    with open_file(path) as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(
        re.match(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)", start, re.S)
    )


def check_inflated_size(path: Path) -> None:
    """Refuse a deflated file that `pydicom.dcmread` would inflate past the limit."""
    with open_file(path) as file:
        _check_if_deflated(file, _read_meta(file))


def read_header(path: Path, tags: Sequence[int]) -> Dataset | None:
    """These elements of an MR image, or None for another kind of object. Raises if the file is damaged."""
    pixel_bytes: list[int] = []

    def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
        if tag >> 16 == _PIXEL_GROUP:
            pixel_bytes.append(length + (12 if vr else 8))  # with the element's own tag and length
        return bool(pixel_bytes)

    with open_file(path) as file:
        meta = _read_meta(file)
        if not _may_be_mr(meta.get("MediaStorageSOPClassUID")):
            return None
        is_deflated = _check_if_deflated(file, meta)
        header = read_partial(file, at_pixels, force=True, specific_tags=[*tags])
        remaining = size_of(path) - file.tell()
    if not _is_mr(header):
        return None
    if not pixel_bytes or (not is_deflated and remaining < pixel_bytes[0] < _UNDEFINED_LENGTH):
        raise UserError("cut short")
    return Dataset(header)  # without the inflated copy that pydicom keeps of a deflated file


def read_opening(path: Path, tags: Sequence[int]) -> Dataset | None:
    """Likewise, but sooner: nothing is read past the last of these elements, and any file may be given."""
    if not (is_file(path) and is_dicom(path)):
        return None
    last = max(tags)
    with open_file(path) as file:
        _check_if_deflated(file, _read_meta(file))
        header = read_partial(file, lambda tag, *_: int(tag) > last, force=True, specific_tags=[*tags])
    return header if _is_mr(header) and _may_be_mr(header.file_meta.get("MediaStorageSOPClassUID")) else None


def read_frames(path: Path, frames: Iterable[int]) -> Iterator[np.ndarray]:
    """The stored values of these frames, from 0, of a file whose header has been read."""
    try:
        with open_file(path) as file:
            dataset = read_partial(file, force=True, defer_size=2**20, specific_tags=[*_PIXEL_TAGS])
            if "TransferSyntaxUID" not in dataset.file_meta:
                dataset.file_meta.TransferSyntaxUID = _SYNTAX_OF_ENCODING[dataset.original_encoding]  # type: ignore[index]
            _check_pixels(dataset)
            yield from (pixel_array(dataset, index=frame) for frame in frames)
    except Exception as error:  # each decoder has its own errors
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"the pixels of {path.name} cannot be decoded ({cause}). Export the series again."
        ) from None


def _read_meta(file: BinaryIO) -> Dataset:
    if file.read(132)[128:] != b"DICM":
        file.seek(0)
    return read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)


def _is_mr(header: Dataset) -> bool:
    return _may_be_mr(header.get("SOPClassUID")) and header.get("Modality", "MR") in ("MR", "")


def _may_be_mr(sop_class: uid.UID | None) -> bool:
    """An anonymiser may have replaced the class with a UID that means nothing."""
    return not sop_class or bool(re.search("^$|MRImage|SecondaryCapture", uid.UID(sop_class).keyword))


def _check_if_deflated(file: BinaryIO, meta: Dataset) -> bool:
    """pydicom inflates all of a deflated file at once, so measure it first. Rewinds the file."""
    is_deflated = meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while is_deflated and not inflater.eof and (chunk := file.read(2**14)):
        size += len(inflater.decompress(chunk))
        if size > MAX_INFLATED_BYTES:
            raise UserError(f"it inflates past the limit of {MAX_INFLATED_BYTES:,} bytes")
    file.seek(0)
    return bool(is_deflated)


def _check_pixels(dataset: Dataset) -> None:
    """A decoder believes its own stream, not the header, about how much memory it needs."""
    count, shape = int(dataset.get("NumberOfFrames") or 1), (dataset.Rows, dataset.Columns)
    check_size((count, *shape))
    if max(shape) > MAX_SIDE:
        raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
    most = 2 * shape[0] * shape[1] * min(-(-dataset.BitsAllocated // 8), 4) + 2**16  # noise packs badly
    pixels = dataset.get_item("PixelData", keep_deferred=True)
    # A value that is already read is small.
    if isinstance(pixels, RawDataElement) and _UNDEFINED_LENGTH > pixels.length > count * most:
        raise ValueError("they are longer than the header allows")
    syntax = dataset.file_meta.TransferSyntaxUID
    for stream in generate_frames(dataset.PixelData, number_of_frames=count) if syntax.is_compressed else ():
        if len(stream) > most or _stream_shape(stream, syntax) not in (None, shape):
            raise ValueError("their size is not the header's")


def _stream_shape(stream: bytes, syntax: uid.UID) -> tuple[int, int] | None:
    if syntax in uid.JPEG2000TransferSyntaxes:
        from openjpeg import get_parameters
    elif syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        from libjpeg import get_parameters  # type: ignore[assignment]
    else:
        return None
    parameters = get_parameters(stream)
    return int(parameters["rows"]), int(parameters["columns"])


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
