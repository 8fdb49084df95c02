"""The results in a `predict` folder: a record of each, and its row in measurements.csv."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import count
from pathlib import Path

from fedlv.files import read_json, write_json
from fedlv.measures.quality import Flag
from fedlv.prediction.measurement import LEADING_COLUMNS, Measurement, further_columns
from fedlv.prediction.records import MASK, Origin, Result, format_1_results
from fedlv.prediction.studies import Study
from fedlv.prediction.table import Table

TABLE = "measurements.csv"
DECISIONS = ("accepted", "dropped_slices")  # the user's columns, which `measure` reads
_RECORDS = ".results"


def rows_of(table: Table, result: Result) -> list[list[str]]:
    """The rows that name the result's mask. Saving in another encoding spoils all but ASCII in that name."""
    name = MASK.format(result.stem)
    if (rows := table.find("mask_file", name)) or name.isascii():
        return rows
    pattern = ".+".join(map(re.escape, re.split(r"[^ -~]+", name)))
    same_input = table.find("input_checksum", result.origin.input_checksum)
    return [row for row in same_input if re.fullmatch(pattern, table.cell(row, "mask_file"))]


class ResultsFolder:
    """A folder's results by stem, and its table. The caller holds the folder's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._format_1 = format_1_results(path / ".inputs.json")
        records = sorted((path / _RECORDS).glob("[0-9]*.json"), key=lambda record: int(record.stem))
        stored = [Result.of(read_json(record), record) for record in records]
        self._numbers = {each.stem: int(record.stem) for each, record in zip(stored, records, strict=True)}
        self.results = {each.stem: each for each in (*self._format_1, *stored) if each.files}
        self.table()  # a table that cannot take rows is refused before any work

    def free_stem(self, wanted: str, files_of: Callable[[str], Iterable[str]]) -> str:
        """`wanted`, or that with a number. Names are compared without case, as Windows and macOS do."""
        table = self.table()
        names = [path.name for path in self.path.iterdir()]
        names += [name for result in self.results.values() for name in result.files]
        names += [table.cell(row, "mask_file") for row in table.rows]
        taken = {name.casefold() for name in names}
        stems = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(stem for stem in stems if taken.isdisjoint(name.casefold() for name in files_of(stem)))

    def register(self, result: Result) -> None:
        """Store a result's record."""
        number = self._numbers.setdefault(result.stem, max(self._numbers.values(), default=0) + 1)
        write_json(self.path / _RECORDS / f"{number}.json", asdict(result))
        self.results[result.stem] = result

    def record(self, result: Result, *, renew: bool = False) -> None:
        """Give the result its row, which may be that of a failure on the same input.

        A row that it has already keeps its numbers, unless they are to be renewed.
        """
        table, cells = self.table(), result.row()
        failures = self._cleared_failures(table, result.origin)
        rows = rows_of(table, result) or failures or [table.add()]
        if renew:
            table.clear(rows[0], [*LEADING_COLUMNS, *further_columns()])
        if renew or not table.cell(
            rows[0], "input_checksum"
        ):  # else an empty cell is one that the user emptied
            table.fill(rows[0], cells)
        # The row of a failure that is over goes, unless the user has written in it.
        spent = [row for row in failures if sum(map(bool, row)) <= len(("scan", "input_path"))]
        table.rows = [row for row in table.rows if not any(row is each for each in spent)]
        table.save()

    def record_failure(self, origin: Origin, measurement: Measurement, *, is_gone: bool) -> None:
        """Add or renew the row that says why an input could not be read. Earlier results stay."""
        table = self.table()
        if not (
            is_gone and any(each.origin.input_path == origin.input_path for each in self.results.values())
        ):
            failures = self._cleared_failures(table, origin)
            table.fill(failures[0] if failures else table.add(), measurement.row() | asdict(origin))
        table.save()

    def table(self) -> Table:
        """Read anew for every change, because someone may save it while a batch runs."""
        others = [*DECISIONS, *further_columns(), *Origin.__annotations__, "mask_file"]
        table = Table(self.path / TABLE, LEADING_COLUMNS, others)
        for result in self.results.values() if table.is_new else ():
            if (self.path / MASK.format(result.stem)).exists():
                table.fill(table.add(), result.row())
        unclaimed = {each.stem: each for each in self._format_1}
        for row in table.rows if "input_path" in table.added else ():
            renamed = re.search(r"saved_as: (.*)$", table.cell(row, "flags"))
            if old := unclaimed.pop(renamed[1] if renamed else Study(table.cell(row, "scan"), "").stem, None):
                table.fill(row, asdict(old.origin) | {"mask_file": old.files[0] if old.files else None})
        return table

    def _cleared_failures(self, table: Table, origin: Origin) -> list[list[str]]:
        rows = table.find("input_path", origin.input_path)
        failures = [row for row in rows if table.cell(row, "flags").startswith(f"{Flag.UNREADABLE}:")][:1]
        for row in failures:
            table.clear(row, ["flags", "input_checksum", "model_path", "model_checksum"])
        return failures
