"""A results folder's one record, in SQLite. Every other file in the folder is written from it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from fedlv.errors import UserError
from fedlv.measures.quality import Doubt
from fedlv.prediction.copies import Copies
from fedlv.prediction.history import UNKNOWN_FRAME, Decision, Entry, Version
from fedlv.prediction.result import Result
from fedlv.prediction.studies import ImagingStudy

STORE = "results.sqlite"
_FORMAT_VERSION = 3
_WAIT_SECONDS = 60  # for another writer
# Records are JSON in ASCII, as a file name need not be valid UTF-8. Versions and decisions are only added.
_SCHEMA = f"""
BEGIN;
CREATE TABLE results (
    id INTEGER PRIMARY KEY, result TEXT NOT NULL, copies TEXT NOT NULL, unread TEXT NOT NULL
);
CREATE TABLE inputs (id INTEGER PRIMARY KEY REFERENCES results, study TEXT NOT NULL);
CREATE TABLE versions (
    id INTEGER NOT NULL REFERENCES results, number INTEGER NOT NULL, version TEXT NOT NULL,
    PRIMARY KEY (id, number)
);
CREATE TABLE frames (digest TEXT PRIMARY KEY, voxels BLOB NOT NULL);
CREATE TABLE decisions (id INTEGER NOT NULL REFERENCES results, decision TEXT NOT NULL);
CREATE INDEX decisions_by_id ON decisions (id);
CREATE TABLE kept (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""
_ENTRIES = """
SELECT id, result, copies, unread,
    (SELECT version FROM versions v WHERE v.id = r.id AND number = 0),
    (SELECT version FROM versions v WHERE v.id = r.id AND number > 0 ORDER BY number DESC LIMIT 1),
    (SELECT decision FROM decisions d WHERE d.id = r.id ORDER BY rowid DESC LIMIT 1)
FROM results r
"""


@contextmanager
def connect(folder: Path, name: str = STORE) -> Iterator["ResultsStore"]:
    """The folder's store, for one thread. It is made if it is new."""
    path = folder / name
    try:
        database = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        try:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer fedlv. Upgrade, or choose a new folder.")
            if not found:
                database.executescript(_SCHEMA)
            yield ResultsStore(folder, database)
        finally:
            database.close()
    except sqlite3.OperationalError as error:
        raise UserError(f"{path}: {error}. Check the free space and the folder's permissions.") from None
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


class ResultsStore:
    """The studies of a `folder`, every version of their masks, and every decision."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self._database, self._run = folder, database, database.execute

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep every other writer out, and save all that is done here or none of it. It may be nested."""
        if self._database.in_transaction:
            yield
            return
        self._run("BEGIN IMMEDIATE")
        with self._database:
            yield

    def entries(self) -> list[Entry]:
        """Every study, in the order in which they came."""
        return [_entry(*row) for row in self._run(f"{_ENTRIES} ORDER BY id").fetchall()]

    def entry(self, key: int) -> Entry:
        """The study with this id, as it stands now."""
        if not (row := self._run(f"{_ENTRIES} WHERE id = ?", [key]).fetchone()):
            raise UserError(f"{self.folder} has no study number {key}. Load the list again.")
        return _entry(*row)

    def stems_and_inputs(self) -> list[list[str]]:
        """Each study's stem and its input's path, in a fraction of the time that `entries` takes."""
        return self._records("SELECT json_extract(result, '$.stem', '$.origin.input_path') FROM results")

    def study(self, entry: Entry) -> ImagingStudy:
        """Its input, which may list hundreds of files."""
        return ImagingStudy(**self._records("SELECT study FROM inputs WHERE id = ?", entry.id)[0])

    def versions(self, entry: Entry) -> list[Version]:
        """All its versions, by number."""
        found = self._records("SELECT version FROM versions WHERE id = ? ORDER BY number", entry.id)
        return [Version.of(each) for each in found]

    def version(self, entry: Entry, number: int) -> Version:
        """One of its versions."""
        found = self._records("SELECT version FROM versions WHERE id = ? AND number = ?", entry.id, number)
        if not found:
            raise UserError(f"{entry.stem} has no version {number}, but 0 to {entry.present.number}.")
        return Version.of(found[0])

    def decisions(self, entry: Entry) -> list[Decision]:
        """All the decisions on it, the oldest first."""
        found = self._records("SELECT decision FROM decisions WHERE id = ? ORDER BY rowid", entry.id)
        return [Decision(**each) for each in found]

    def mask(self, entry: Entry, digests: Sequence[str]) -> np.ndarray:
        """These frames, as uint8 (frames, slices, rows, columns). An unknown one is empty."""
        mask = np.zeros((len(digests), *entry.result.geometry.shape[1:]), np.uint8)
        for frame, digest in zip(mask, digests, strict=True):
            if digest != UNKNOWN_FRAME:
                (packed,) = self._run("SELECT voxels FROM frames WHERE digest = ?", [digest]).fetchone()
                frame.ravel()[:] = np.frombuffer(isal_zlib.decompress(packed), np.uint8)
        return mask

    def add(self, result: Result, study: ImagingStudy, model: Version, copies: Copies) -> Entry:
        """A new study. The frames of the `model`'s version are for `add_frames`."""
        with self.writing():
            row = [_json(result), _json(copies), json.dumps("")]
            key = self._run("INSERT INTO results VALUES (NULL, ?, ?, ?)", row).lastrowid or 0
            self._run("INSERT INTO inputs VALUES (?, ?)", [key, _json(study)])
            self._run("INSERT INTO versions VALUES (?, 0, ?)", [key, _json(model)])
        return Entry(key, result, model, model, None, copies, "")

    def add_frames(self, packed: Mapping[str, bytes]) -> None:
        """Keep frames, from `pack`, by digest. Versions share those that did not change."""
        self._database.executemany("INSERT OR IGNORE INTO frames VALUES (?, ?)", packed.items())

    def add_version(self, entry: Entry, version: Version) -> Entry:
        """Make it the present one, which withdraws any acceptance."""
        with self.writing():
            self._run("INSERT INTO versions VALUES (?, ?, ?)", [entry.id, version.number, _json(version)])
            if entry.accepted:
                self.decide(entry, Decision(entry.present.number, False, version.reader, "the mask changed"))
        return self.entry(entry.id)

    def reflag(self, entry: Entry, flags: tuple[str, ...], doubts: tuple[Doubt, ...]) -> Entry:
        """Replace the flags and doubts of the model's version."""
        model = replace(entry.model, measurement=replace(entry.model.measurement, flags=flags, doubts=doubts))
        self._run("UPDATE versions SET version = ? WHERE id = ? AND number = 0", [_json(model), entry.id])
        return self.entry(entry.id)

    def decide(self, entry: Entry, decision: Decision) -> Entry:
        """Record an acceptance or its withdrawal."""
        self._run("INSERT INTO decisions VALUES (?, ?)", [entry.id, _json(decision)])
        return self.entry(entry.id)

    def relocate(self, entry: Entry, result: Result, study: ImagingStudy) -> Entry:
        """Record where its input now lies, and what is now said of it."""
        with self.writing():
            self._run("UPDATE results SET result = ? WHERE id = ?", [_json(result), entry.id])
            self._run("UPDATE inputs SET study = ? WHERE id = ?", [_json(study), entry.id])
        return self.entry(entry.id)

    def note_files(self, entry: Entry, copies: Copies, unread: str) -> Entry:
        """Record what is known of its files."""
        if (copies, unread) != (entry.copies, entry.unread):
            row = [_json(copies), json.dumps(unread), entry.id]
            self._run("UPDATE results SET copies = ?, unread = ? WHERE id = ?", row)
        return self.entry(entry.id)

    def kept(self, name: str, default: Any) -> Any:
        """A JSON value that belongs to the whole folder."""
        return next(iter(self._records("SELECT value FROM kept WHERE name = ?", name)), default)

    def keep(self, name: str, value: Any) -> None:
        """Replace such a value."""
        if value != self.kept(name, None):
            self._run("INSERT OR REPLACE INTO kept VALUES (?, ?)", [name, json.dumps(value)])

    def _records(self, query: str, *values: object) -> list[Any]:
        return [json.loads(text) for (text,) in self._run(query, values).fetchall()]


def pack(frames: Iterable[tuple[str, np.ndarray]]) -> dict[str, bytes]:
    """Frames, each with its digest, as the store keeps them."""
    return {digest: isal_zlib.compress(np.ascontiguousarray(frame).data) for digest, frame in frames}


def _json(record: Any) -> str:
    return json.dumps(asdict(record), separators=(",", ":"))


def _entry(
    key: int, result: str, copies: str, unread: str, model: str, present: str | None, decision: str | None
) -> Entry:
    first = Version.of(json.loads(model))
    return Entry(
        key,
        Result.of(json.loads(result)),
        first,
        Version.of(json.loads(present)) if present else first,
        Decision(**json.loads(decision)) if decision else None,
        Copies.of(json.loads(copies)),
        json.loads(unread),
    )
