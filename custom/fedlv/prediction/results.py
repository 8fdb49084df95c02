"""The results in a `predict` folder. They are only ever added to: no file and no number is replaced."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from fedlv.errors import UserError
from fedlv.files import read_json, write_json
from fedlv.measures.quality import Flag
from fedlv.prediction.measurement import LEADING_COLUMNS, Measurement, further_columns
from fedlv.prediction.outputs import MASK_SUFFIX, scan_stem
from fedlv.prediction.table import Table

TABLE = "measurements.csv"
_INDEX, _INDEX_FORMAT = ".results.json", 2
_FORMAT_1_INDEX = ".inputs.json"


@dataclass(frozen=True)
class Origin:
    """Which input and model a row came from. Checksums tell apart what lay at one path at different times."""

    input_path: str
    input_checksum: str
    model_path: str
    model_checksum: str


@dataclass(frozen=True)
class Result:
    """One scan as one model saw it. Its `files` begin with `stem`, and `method` is the predictor's."""

    origin: Origin
    measurement: Measurement
    stem: str
    files: list[str]
    method: str

    def row(self) -> dict[str, Any]:
        """Its cells in measurements.csv, where the mask's name identifies it."""
        return self.measurement.row() | asdict(self.origin) | {"mask_file": self.stem + MASK_SUFFIX}


class ResultsFolder:
    """The index of a folder's results, and its table. The caller holds the folder's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._format_1 = list(_format_1_results(path / _FORMAT_1_INDEX))
        self.results = [each for each in self._format_1 if each.files]
        if (path / _INDEX).exists():
            self.results = _read_index(path / _INDEX)
        self._table()  # a table that cannot take rows is refused before any work

    def free_stem(self, wanted: str, files_of: Callable[[str], Iterable[str]]) -> str:
        """`wanted`, or that with a number. Names are compared without case, as Windows and macOS do."""
        table = self._table()
        names = [path.name for path in self.path.iterdir()]
        names += [name for result in self.results for name in result.files]
        names += [table.cell(row, "mask_file") for row in table.rows]
        taken = {name.casefold() for name in names}
        stems = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(stem for stem in stems if taken.isdisjoint(name.casefold() for name in files_of(stem)))

    def register(self, result: Result) -> None:
        """Note a result before its files are written, so that a rerun completes it after a kill."""
        self.results = [*(each for each in self.results if each.stem != result.stem), result]
        stored = [asdict(each) for each in self.results]
        write_json(self.path / _INDEX, {"format_version": _INDEX_FORMAT, "results": stored})

    def record(self, result: Result) -> None:
        """Give the result its row, unless it has one. It takes over that of a failure on the same input."""
        table, cells = self._table(), result.row()
        failures = self._cleared_failures(table, result.origin)
        if rows := table.find("mask_file", cells["mask_file"]):
            table.fill(rows[0], asdict(result.origin) | {"series": cells["series"]})
            table.rows = [row for row in table.rows if not _is_spent(table, row, failures)]
        else:
            table.fill(failures[0] if failures else table.add(), cells)
        table.save()

    def record_failure(self, origin: Origin, measurement: Measurement) -> None:
        """Add or renew the row that says why an input could not be read. Earlier results stay."""
        table = self._table()
        measured = any(each.origin.input_path == origin.input_path for each in self.results)
        if Path(origin.input_path).exists() or not measured:
            failures = self._cleared_failures(table, origin)
            table.fill(failures[0] if failures else table.add(), measurement.row() | asdict(origin))
        table.save()

    def _cleared_failures(self, table: Table, origin: Origin) -> list[list[str]]:
        rows = [
            row
            for row in table.find("input_path", origin.input_path)
            if table.cell(row, "flags").startswith(f"{Flag.UNREADABLE}:")
        ][:1]
        for row in rows:
            table.clear(row, ["flags", "input_checksum", "model_path", "model_checksum"])
        return rows

    def _table(self) -> Table:
        """Read anew for every change, because someone may save it while a batch runs."""
        others = [*further_columns(), *Origin.__annotations__, "mask_file"]
        table = Table(self.path / TABLE, LEADING_COLUMNS, others)
        for result in self.results if table.is_new else ():
            if (self.path / result.files[0]).exists():
                table.fill(table.add(), result.row())
        unclaimed = {each.stem: each for each in self._format_1}
        for row in table.rows if "input_path" in table.added else ():
            renamed = re.search(r"saved_as: (.*)$", table.cell(row, "flags"))
            if old := unclaimed.pop(renamed[1] if renamed else scan_stem(table.cell(row, "scan")), None):
                table.fill(row, asdict(old.origin) | {"mask_file": old.files[0] if old.files else None})
        return table


def _is_spent(table: Table, row: list[str], failures: list[list[str]]) -> bool:
    """Whether this is the row of a failure that is over, with nothing of the user's in it."""
    return any(row is each for each in failures) and sum(map(bool, row)) <= len(("scan", "input_path"))


def _read_index(path: Path) -> list[Result]:
    stored = read_json(path)
    if stored["format_version"] > _INDEX_FORMAT:
        raise UserError(f"{path.parent} was written by a newer fedlv. Upgrade, or choose a new folder.")
    results = [Result(**each) for each in stored["results"]]
    return [
        replace(result, origin=Origin(**each["origin"]), measurement=Measurement.of(each["measurement"]))
        for result, each in zip(results, stored["results"], strict=True)
    ]


def _format_1_results(path: Path) -> Iterable[Result]:
    """Format 1 knew an input by its path alone, and listed failures too: those get no files here."""
    for key, entry in read_json(path).items() if path.exists() else ():
        model, _, source = key.partition(" ")
        flags = entry["row"]["flags"]
        measurement = Measurement.of(entry["row"] | {"flags": flags.split("; ") if flags else []})
        files = [] if flags.startswith(Flag.UNREADABLE) else [entry["stem"] + MASK_SUFFIX]
        yield Result(Origin(source, "", "", short_checksum(model)), measurement, entry["stem"], files, "")


def short_checksum(hexadecimal: str) -> str:
    """Enough of a SHA-256 to compare by eye, in a form that no spreadsheet takes for a number."""
    return f"sha256:{hexadecimal[:16]}"
