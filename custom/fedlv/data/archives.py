"""Zip archives, read in place: `p1.zip/cine/IM1` is the path of a file in p1.zip.

The functions on paths here take ordinary ones too.
"""

# pathlib takes several times as long, and these run for every file of a cohort.
# ruff: noqa: PTH110, PTH112, PTH113, PTH116, PTH120

import io
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from fedlv.errors import UserError

MAX_MEMBERS = 500_000
MAX_MEMBER_BYTES = 2**29
MAX_RATIO = 100  # of what an archive unpacks to, beyond one largest member, to its own size
_ZIP = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_ARCHIVE = re.compile(
    r"\.(zipx?|z\d\d|7z(\.\d+)?|zip\.\w+|rar|tar(\.\w+)?|t[gx]z|tbz2?|tzst|iso|dmg|cab)$", re.IGNORECASE
)
_ENCRYPTED = 1  # a bit of a member's flags
_UNPACK = "Unpack it, or pack it again as a plain .zip file."


@dataclass(frozen=True)
class Archive:
    """`members` are by their paths within it, and `folders` has the names of the files in each."""

    file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]
    folders: dict[str, list[str]]


def is_archive(name: str) -> bool:
    """Whether the name is that of an archive, of a kind that is read or not."""
    return bool(_ARCHIVE.search(name))


def open_archive(path: str) -> Archive:
    """Raises `UserError` with the reason why this archive is not read."""
    if not path.lower().endswith(".zip"):
        raise UserError(f"an archive of a kind, or under a name, that fedlv does not read. {_UNPACK}")
    if not os.path.isfile(path):
        raise UserError("an archive within an archive. Unpack the outer one.")
    status = os.stat(path)
    # A forked worker would share an open file's position with its parent.
    return _opened(path, status.st_size, (os.getpid(), status.st_ino, status.st_ctime_ns))


def archive_problem(path: Path) -> str | None:
    """Why the path is an archive that is not read, if it is one."""
    try:
        if is_file(path) and (is_archive(path.name) or (not path.suffix and _begins_as_one(path))):
            open_archive(str(path))
    except UserError as error:
        return str(error)
    return None


def locate(path: str | Path) -> tuple[Archive, str] | None:
    """The readable archive that the path is or leads into, and the path within it."""
    text = str(path)
    for ending in _ZIP.finditer(text):
        if os.path.isfile(text[: ending.end()]):
            try:
                return open_archive(text[: ending.end()]), text[ending.end() + 1 :]
            except UserError:
                return None
    return None


def is_folder(path: str | Path) -> bool:
    """A readable archive is one."""
    return inside[1] in inside[0].folders if (inside := locate(path)) else os.path.isdir(path)


def is_file(path: str | Path) -> bool:
    """A readable archive is none."""
    return inside[1] in inside[0].members if (inside := locate(path)) else os.path.isfile(path)


def exists(path: str | Path) -> bool:
    """Whether anything has this path."""
    return os.path.exists(path) or is_file(path) or is_folder(path)


def size_of(path: Path) -> int:
    """A file's bytes, unpacked."""
    return inside[0].members[inside[1]].file_size if (inside := locate(path)) else path.stat().st_size


def open_file(path: Path) -> BinaryIO:
    """A file's content."""
    if not ((inside := locate(path)) and inside[1] in inside[0].members):
        return path.open("rb")
    member = inside[0].members[inside[1]]
    try:
        with inside[0].file.open(member) as file:
            return io.BytesIO(file.read(member.file_size))  # with no size, all would be inflated at once
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
        raise UserError(f"{path}: damaged within its archive. Copy or pack that again.") from None


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """The file, or a private copy that lasts as long as this block, for a library that needs a real one."""
    if not locate(path):
        yield path
        return
    if path.suffix.lower() in (".mhd", ".nhdr"):
        raise UserError("a header whose voxels lie in another file is not read in an archive. Unpack it.")
    with TemporaryDirectory(prefix="fedlv-") as folder:
        copy = Path(folder, path.name)
        try:
            copy.write_bytes(open_file(path).read())
            yield copy
        except UserError as error:
            raise UserError(str(error).replace(str(copy), str(path))) from None


def is_unpacked(path: str) -> bool:
    """Whether a readable archive's files also lie beside it, so that they must not count twice."""
    members = open_archive(path).members
    names = [name for name in members if not re.search(r"(^|/)(\.|__MACOSX/)", name)]  # seldom unpacked
    for folder in (os.path.dirname(path), path[: -len(".zip")]):
        if names and all(os.path.isfile(f"{folder}/{name}") for name in names):
            sample = max(names, key=lambda name: members[name].file_size)
            if zlib.crc32(Path(folder, sample).read_bytes()) == members[sample].CRC:
                return True
    return False


def _begins_as_one(path: Path) -> bool:
    with suppress(OSError), open_file(path) as file:
        return file.read(4) in (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!")
    return False


@lru_cache(maxsize=4)
def _opened(path: str, size: int, version: object) -> Archive:
    try:
        file = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        raise UserError(
            "a zip archive that is damaged, cut short or may not be read. Copy it again."
        ) from None
    entries = [each for each in file.infolist() if not each.filename.endswith(("/", "\\"))]
    sizes = [each.file_size for each in entries]
    if any(each.flag_bits & _ENCRYPTED for each in entries):
        raise UserError(f"a zip archive with a password. {_UNPACK}")
    if {each.compress_type for each in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise UserError(f"a zip archive that is packed by another method than deflate. {_UNPACK}")
    if (
        len(sizes) > MAX_MEMBERS
        or max(sizes, default=0) > MAX_MEMBER_BYTES
        or sum(sizes) > MAX_MEMBER_BYTES + MAX_RATIO * size
    ):
        raise UserError(
            f"a zip archive past the limit of {MAX_MEMBERS:,} files, {MAX_MEMBER_BYTES:,} bytes a file, or "
            f"{MAX_RATIO} times its own size when unpacked. Unpack it."
        )
    members: dict[str, zipfile.ZipInfo] = {}
    folders: dict[str, list[str]] = defaultdict(list, {"": []})
    for entry in entries:
        parts = [part for part in re.split(r"[/\\]", entry.filename) if part not in ("", ".", "..")] or ["_"]
        while "/".join(parts) in members:  # an export can give the files of several series one name
            parts[-1] = f"_{len(members)}_{parts[-1]}"
        members["/".join(parts)] = entry
        folders["/".join(parts[:-1])].append(parts[-1])
        for depth in range(1, len(parts) - 1):
            folders.setdefault("/".join(parts[:depth]), [])
    return Archive(file, members, dict(folders))
