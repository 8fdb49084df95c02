"""Which of a study's files are as fedlv wrote or read them, and so which ones a user has changed."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

EARLIER = "earlier"


class Copy(NamedTuple):
    """A file's content, and the `version` of the mask that it shows. Its `stamp` spares reading it.

    A mask file that a user saved may be of no one version, and then has its own `frames`, by digest.
    """

    digest: str
    version: int
    stamp: str = ""
    frames: Sequence[str] = ()

    @classmethod
    def of(cls, path: Path, version: int) -> "Copy":
        """The file as it is now."""
        stamp = stamp_of_file(path)  # first, so that a change in between is not missed
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), version, stamp)


@dataclass(frozen=True)
class Copies:
    """A study's files by name: those `written` from the store, and the corrections `taken` into it.

    A file that is being replaced has two copies, so that a kill never makes it pass for a user's. `renewed`
    is the last version of which all were written, and `lacking` says what that could not give.
    """

    written: Mapping[str, list[Copy]] = field(default_factory=dict)
    taken: Mapping[str, list[Copy]] = field(default_factory=dict)
    renewed: int = 0
    lacking: str = ""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """The copies whose fields were stored as JSON."""
        files = {
            kind: {
                name: [Copy(digest, version, stamp, (*frames,)) for digest, version, stamp, frames in copies]
                for name, copies in stored[kind].items()
            }
            for kind in ("written", "taken")
        }
        return cls(**{**stored, **files})

    def known(self, name: str) -> list[Copy]:
        """What the file may hold if nobody has changed it, the oldest first."""
        return self.written.get(name) or self.taken.get(name) or []

    def is_stamped(self, folder: Path, name: str) -> bool:
        """Whether the file is known to be unchanged, with no need to read it."""
        stamp = stamp_of_file(folder / name)
        return any(copy.stamp == stamp for copy in self.known(name))

    def held(self, folder: Path, name: str) -> Copy | None:
        """The known copy that the file holds, with its present stamp. None if it was changed or removed."""
        stamp, known = stamp_of_file(folder / name), self.known(name)[::-1]
        if same := next((copy for copy in known if copy.stamp == stamp), None):
            return same
        found = Copy.of(folder / name, 0) if known and (folder / name).is_file() else None
        return next(
            (c._replace(stamp=found.stamp) for c in known if found and c.digest == found.digest), None
        )

    def noting(self, name: str, copy: Copy) -> Self:
        """These copies, now that the file is known to hold just this one."""
        if name in self.written:
            return replace(self, written={**self.written, name: [copy]})
        return replace(self, taken={**self.taken, name: [copy]})


def earlier_folder(folder: Path, name: str) -> Path:
    """A new folder for what would otherwise be lost, such as earlier/NAME.1."""
    path = next(each for number in count(1) if not (each := folder / EARLIER / f"{name}.{number}").exists())
    path.mkdir(parents=True)
    return path


def stamp_of_file(path: Path) -> str:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116  (twice as fast, and called for every file)
    except FileNotFoundError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
