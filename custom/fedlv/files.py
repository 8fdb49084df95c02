"""Writing files so that a crash, a full disk or a mistyped folder loses nothing."""

import csv
import fcntl
import filecmp
import io
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from fedlv.errors import UserError

MARKER = ".fedlv"
_LOCK_WAIT_SECONDS = 5  # long enough for the processes of a killed run to be cleared away
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@contextmanager
def atomic_writer(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once all of it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace a file in one step."""
    with atomic_writer(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    """Replace a file in one step with strict JSON, which has no NaN."""
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    """Read a JSON file that fedlv wrote."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a table in which text that looks like a formula stays text in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))


def inert(cell: Any) -> Any:
    """A CSV cell, with an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def claim_folder(folder: Path, purpose: str, *, outside: Iterable[Path] = ()) -> None:
    """Make `folder` ours, unless it holds anything else or lies in one of the data folders `outside`."""
    for data in outside:
        if folder.resolve().is_relative_to(data.resolve()):
            raise UserError(f"{folder} lies inside the data folder {data}. Choose a folder outside it.")
    marker = folder / MARKER
    if marker.is_file() and marker.read_text().strip() == purpose:
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} already exists and was not made by 'fedlv {purpose}'. Choose a new or empty folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(purpose + "\n")


@contextmanager
def exclusive(folder: Path) -> Iterator[int]:
    """Keep other fedlv commands out of a folder. Yields the lock's file descriptor."""
    with (folder / MARKER).open("a") as marker:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise UserError(
                        f"Another fedlv command or job is using {folder}. Wait for it, or stop it."
                    ) from None
                time.sleep(0.2)
        yield marker.fileno()


def write_keeping_earlier(folder: Path, write: Callable[[Path], None]) -> Path | None:
    """Put in `folder` the files that `write` makes in the folder that it is given.

    If that would change any file, those that it replaces first move to a new subfolder, which is returned.
    """
    staged = folder / ".unfinished"
    shutil.rmtree(staged, ignore_errors=True)
    write(staged)
    names = sorted(path.name for path in staged.iterdir())
    replaced = [folder / name for name in names if (folder / name).exists()]
    earlier = None
    if not all(filecmp.cmp(path, staged / path.name, shallow=False) for path in replaced):
        earlier = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
        earlier.mkdir()
        for path in replaced:
            path.rename(earlier / path.name)
    for name in names:
        (staged / name).replace(folder / name)
    staged.rmdir()
    return earlier
