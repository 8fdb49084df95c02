"""The files of a DICOM input, and each one's header, read within bounds on memory."""

import io
import logging
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag

from fedlv.data.archives import archive_problem, is_file, is_folder, open_file
from fedlv.data.folder import find_path, is_dicomdir, walk_files
from fedlv.errors import UserError

MAX_INFLATED_BYTES = 2**27
UNDEFINED_LENGTH = 0xFFFFFFFF
_SMALL_BYTES = 2**20  # such a file is parsed in memory, as pydicom asks for its position at every element
_META_CLASS, _META_SYNTAX, _CLASS, _MODALITY = map(BaseTag, (0x2_0002, 0x2_0010, 0x8_0016, 0x8_0060))
_PIXELS = (0x7FE0_0008, 0x7FE0_0009, 0x7FE0_0010)  # as floats, doubles or integers
_SYNTAX_OF_ENCODING = {  # by (implicit VR, little endian)
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}

# pydicom logs invalid values, which can be a patient's and would reach NVFlare's logs.
logging.getLogger("pydicom").disabled = True


class DicomFile(NamedTuple):
    """An MR file's `header`, and where its element of pixels lies, so that the header is parsed only once."""

    path: Path
    header: Dataset
    syntax: str
    pixels_at: int
    pixel_bytes: int


def is_dicom(path: Path) -> bool:
    """Whether it begins as DICOM does: with a preamble or, in older archives, with its first element."""
    with open_file(path) as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(
        re.match(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)", start, re.S)
    )


def check_inflated_size(path: Path) -> None:
    """Refuse a deflated file that `pydicom.dcmread` would inflate past the limit."""
    with open_elements(path):
        pass


def read_header(path: Path, tags: Collection[int]) -> DicomFile | None:
    """These elements of an MR image, or None for another kind of object. Raises if the file is damaged."""
    lengths: list[int] = []

    def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
        if is_there := int(tag) in _PIXELS:
            lengths.extend((length, 12 if vr else 8))  # the latter for the element's own tag and length
        return is_there

    with open_elements(path) as (file, meta):
        if (header := _read_until(at_pixels, file, meta, tags)) is None:
            return None
        pixels_at, size = file.tell(), file.seek(0, io.SEEK_END)
    if not lengths or size - pixels_at < sum(lengths) < UNDEFINED_LENGTH:
        raise UserError("cut short")
    syntax = _code(meta, _META_SYNTAX) or _SYNTAX_OF_ENCODING[header.original_encoding]  # type: ignore[index]
    return DicomFile(path, header, syntax, pixels_at, lengths[0])


def read_opening(path: Path, tags: Collection[int]) -> Dataset | None:
    """Likewise, but sooner: nothing is read past the last of these elements, and any file may be given."""
    if not (is_file(path) and is_dicom(path)):
        return None
    last = int(max(tags))
    with open_elements(path) as (file, meta):
        return _read_until(lambda tag, vr, length: int(tag) > last, file, meta, tags)


@contextmanager
def open_elements(path: Path) -> Iterator[tuple[BinaryIO, Dataset]]:
    """The file at the first element of its data set, inflated if it is deflated, and its meta information."""
    with open_file(path) as stored:
        size, _ = stored.seek(0, io.SEEK_END), stored.seek(0)
        file = io.BytesIO(stored.read(size)) if size <= _SMALL_BYTES else stored
        if file.read(132)[128:] != b"DICM":
            file.seek(0)
        meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
        yield (
            _inflated(file) if _code(meta, _META_SYNTAX) == uid.DeflatedExplicitVRLittleEndian else file,
            meta,
        )


def _read_until(
    stop: Callable[[BaseTag, str | None, int], bool], file: BinaryIO, meta: Dataset, tags: Collection[int]
) -> Dataset | None:
    if not _may_be_mr(_code(meta, _META_CLASS)):
        return None
    syntax, start = _code(meta, _META_SYNTAX), file.tell()
    group, _ = file.read(2), file.seek(start)
    if group == b"\0\0":  # the network command that brought the file
        read_dataset(file, True, True, stop_when=lambda tag, vr, length: tag >> 16 != 0)
    is_big_endian = syntax == uid.ExplicitVRBigEndian if syntax else group == b"\0\x08"
    # pydicom sees for itself whether the value representations are implicit.
    is_implicit = syntax == uid.ImplicitVRLittleEndian
    header = read_dataset(file, is_implicit, not is_big_endian, stop_when=stop, specific_tags=[*tags])
    return header if _may_be_mr(_code(header, _CLASS)) and _code(header, _MODALITY) in ("MR", "") else None


def _code(elements: Dataset, tag: BaseTag) -> str:
    """A UID or code as it is stored, which is ten times as quick as pydicom's checked value."""
    value = element.value if (element := elements.get_item(tag)) is not None else None
    return (value.decode("latin-1") if isinstance(value, bytes) else value or "").strip("\0 ")


@lru_cache(64)
def _may_be_mr(sop_class: str) -> bool:
    """An anonymiser may have replaced the class with a UID that means nothing."""
    return bool(re.search("^$|MRImage|SecondaryCapture", uid.UID(sop_class).keyword))


def _inflated(file: BinaryIO) -> BinaryIO:
    """It is measured before any of it is kept."""
    inflater, start, size = zlib.decompressobj(-zlib.MAX_WBITS), file.tell(), 0
    while not inflater.eof and (chunk := file.read(2**14)):
        size += len(inflater.decompress(chunk))
        if size > MAX_INFLATED_BYTES:
            raise UserError(f"it inflates past the limit of {MAX_INFLATED_BYTES:,} bytes")
    length = file.tell() - file.seek(start)
    return io.BytesIO(zlib.decompress(file.read(length), -zlib.MAX_WBITS))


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
