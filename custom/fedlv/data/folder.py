"""Finding a site's files, whatever the letter case or the slashes."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedlv.data.images.nifti import is_nifti, nifti_stem
from fedlv.errors import UserError


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")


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


class NiftiIndex:
    """The NIfTI files among `paths`, by folder and by name without suffix or case."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = [path for path in paths if is_nifti(path)]
        self._by_name = defaultdict(list)
        for path in self.paths:
            self._by_name[path.parent, nifti_stem(path).casefold()].append(path)

    def find(self, folder: Path, stem: str) -> Path:
        found = self._by_name.get((folder, stem.casefold()), [])
        if not found:
            raise UserError(f"{folder / stem}.nii.gz: no such file. Add it, or remove this subject.")
        if len(found) > 1:
            raise UserError(f"{found[0]}: {found[1].name} has the same name. Keep one.")
        return found[0]
