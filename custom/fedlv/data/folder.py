"""Finding a site's files, whatever the letter case or the slashes."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fedlv.data.archives import exists, is_file, is_folder, is_unpacked, locate, open_file
from fedlv.errors import UserError

_VOLUME_NAME = re.compile(r"(.+?)\.(nii(\.gz)?|(seg\.)?nrrd|nhdr|mha|mhd)", re.IGNORECASE)
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:)(.+)$", re.MULTILINE)


def is_clutter(name: str) -> bool:
    """Whether an operating system or a file server made this file or folder."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found", "Thumbs.db", "desktop.ini")


class Folder(NamedTuple):
    """A folder, which may lie in an archive, and the `names` of its own files in order."""

    path: str
    names: list[str]


def walk_folders(root: Path, *, into_archives: bool = False) -> Iterator[Folder]:
    """Every folder from `root` down in name order, following links, though only once.

    With `into_archives` a readable zip is a folder, unless it already lies there unpacked.
    """
    if locate(root):
        yield from _folders_in_archive(str(root))
        return
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_refuse):
        status = Path(folder).stat()
        if (real := (status.st_dev, status.st_ino or os.path.realpath(folder))) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        names = sorted(name for name in names if not name.startswith("._"))
        zips = [name for name in names if name[-4:].lower() == ".zip"] if into_archives else []
        readable = {name: is_unpacked(f"{folder}/{name}") for name in zips if locate(f"{folder}/{name}")}
        yield Folder(folder, [name for name in names if name not in readable])
        for name in (name for name, is_spare in readable.items() if not is_spare):
            yield from _folders_in_archive(f"{folder}/{name}")


def walk_files(root: Path, *, into_archives: bool = False) -> Iterator[Path]:
    """Every file in `walk_folders`."""
    for folder in walk_folders(root, into_archives=into_archives):
        yield from map(Path(folder.path).joinpath, folder.names)


def stamp_of(folders: Iterable[Folder]) -> str:
    """A digest that changes with any of these files, but not with a folder's name. No file is read."""
    digest = hashlib.sha256()
    for path, names in folders:
        states: list[object] = []
        if inside := locate(path):
            members = (inside[0].members.get(f"{inside[1]}/{name}".lstrip("/")) for name in names)
            states = [each and (each.file_size, each.CRC) for each in members]
            states.append(_state_of(str(inside[0].file.filename)))
        digest.update(ascii((names, states or [_state_of(f"{path}/{name}") for name in names])).encode())
    return digest.hexdigest()


def _state_of(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)  # noqa: PTH116  (a cohort has millions of files, and Path is slow)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _folders_in_archive(path: str) -> Iterator[Folder]:
    archive, top = locate(path) or (None, "")
    for folder, names in sorted(archive.folders.items()) if archive else ():
        below = folder.removeprefix(top).lstrip("/")
        if f"{folder}/".startswith(top and f"{top}/") and not any(map(is_clutter, below.split("/"))):
            yield Folder(f"{path}/{below}".rstrip("/"), sorted(name for name in names if name[:2] != "._"))


def _refuse(error: OSError) -> None:
    raise UserError(f"{error.filename}: cannot be listed ({error.strerror}). Check its permissions.")


def find_path(root: Path, written: str) -> Path | None:
    """The path that someone on Windows or macOS meant by `written`, or None if there is none."""
    path = root
    for part in Path(written.replace("\\", "/")).parts:
        if not (os.path.lexists(path / part) or exists(path / part)):
            entries = path.iterdir() if os.path.isdir(path) else ()  # noqa: PTH112  (tolerates long names)
            matches = [entry.name for entry in entries if entry.name.casefold() == part.casefold()]
            if len(matches) != 1:
                return None
            part = matches[0]
        path /= part
    return path


def is_dicomdir(path: Path | str) -> bool:
    """Whether it is the index of a disc."""
    return f"/{path}".upper().removesuffix(";1").rstrip(".").endswith("/DICOMDIR") and is_file(path)


def content_digest(path: Path) -> bytes:
    """SHA-256 of a file, or of the names and contents in a folder or on a DICOMDIR's disc.

    It does not change when they move.
    """
    path = path.parent if is_dicomdir(path) else path
    if path.is_file() or not is_folder(path):
        return _file_digest(path)
    files = [
        file for file in walk_files(path) if (file.is_file() or is_file(file)) and not is_clutter(file.name)
    ]
    return hashlib.sha256(
        b"".join(os.fsencode(file.relative_to(path)) + _file_digest(file) for file in files)
    ).digest()


def _file_digest(path: Path) -> bytes:
    with open_file(path) as file:
        digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    if path.suffix.lower() in (".mhd", ".nhdr"):  # headers, whose voxels lie in a file that they name
        for name in _DATA_FILE.findall(path.read_bytes() if path.exists() else b""):
            if (voxels := path.parent / os.fsdecode(name.strip())).is_file():
                digest.update(hashlib.sha256(voxels.read_bytes()).digest())
    return digest.digest()


def volume_stem(path: Path | str) -> str | None:
    """The name of a NIfTI, NRRD or MetaImage file without its ending, and None for any other file."""
    name = path if isinstance(path, str) else path.name
    return named[1] if (named := _VOLUME_NAME.fullmatch(name)) and not name.startswith("._") else None


class VolumeIndex:
    """The NIfTI, NRRD and MetaImage files among `paths`. `stems` has their names without the ending."""

    def __init__(self, paths: list[Path]) -> None:
        self.stems = {path: stem for path in paths if (stem := volume_stem(path))}
        self._by_name = defaultdict(list)
        for path, stem in self.stems.items():
            self._by_name[path.parent, stem.casefold()].append(path)

    def find(self, folder: Path, stem: str) -> Path:
        """The one file of this name in `folder`, whatever its ending or letter case."""
        found = self._by_name.get((folder, stem.casefold()), [])
        found = [path for path in found if ".nii" in path.name.lower()] or found  # others may be copies
        if not found:
            raise UserError(f"{folder / stem}.nii.gz: no such file. Add it, or remove this subject.")
        if len(found) > 1:
            raise UserError(f"{found[0]}: {found[1].name} has the same name. Keep one.")
        return found[0]
