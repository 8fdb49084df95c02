"""Finding a site's files, whatever the letter case or the slashes."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedlv.errors import UserError

_VOLUME_NAME = re.compile(r"(.+?)\.(nii(\.gz)?|(seg\.)?nrrd|nhdr|mha|mhd)", re.IGNORECASE)
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:)(.+)$", re.MULTILINE)


def is_clutter(name: str) -> bool:
    """Whether an operating system or a file server made this file or folder."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found", "Thumbs.db", "desktop.ini")


def walk_files(root: Path) -> Iterator[Path]:
    """Every file below `root` in name order, following links to folders, though only once."""
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_refuse):
        real = Path(folder).resolve()
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("._"))


def _refuse(error: OSError) -> None:
    raise UserError(f"{error.filename}: cannot be listed ({error.strerror}). Check its permissions.")


def find_path(root: Path, written: str) -> Path | None:
    """The path that someone on Windows or macOS meant by `written`, or None if there is none."""
    path = root
    for part in Path(written.replace("\\", "/")).parts:
        if not os.path.lexists(path / part):
            entries = path.iterdir() if os.path.isdir(path) else ()  # noqa: PTH112  (tolerates long names)
            matches = [entry.name for entry in entries if entry.name.casefold() == part.casefold()]
            if len(matches) != 1:
                return None
            part = matches[0]
        path /= part
    return path


def content_digest(path: Path) -> bytes:
    """SHA-256 of a file, or of the names and contents in a folder. It does not change when they move."""
    if path.is_dir():
        files = [file for file in walk_files(path) if file.is_file() and not is_clutter(file.name)]
        parts = [os.fsencode(file.relative_to(path)) + content_digest(file) for file in files]
        return hashlib.sha256(b"".join(parts)).digest()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    if path.suffix.lower() in (".mhd", ".nhdr"):  # headers, whose voxels lie in a file that they name
        for name in _DATA_FILE.findall(path.read_bytes()):
            if (voxels := path.parent / os.fsdecode(name.strip())).is_file():
                digest.update(hashlib.sha256(voxels.read_bytes()).digest())
    return digest.digest()


def volume_stem(path: Path) -> str | None:
    """The name of a NIfTI, NRRD or MetaImage file without its ending, and None for any other file."""
    named = _VOLUME_NAME.fullmatch(path.name)
    return named[1] if named and not path.name.startswith("._") else None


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
