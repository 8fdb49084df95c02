"""measurements.csv, which is the user's file too: they add columns and rows, and save it from Excel."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from fedlv.data.text import plain_key
from fedlv.errors import UserError
from fedlv.files import inert, write_bytes

_MAX_BYTES = 64 * 2**20
_MAX_ROWS_ABOVE = 50
_SEPARATORS = ",;\t|"
_BYTE_ORDER_MARK = "\ufeff"


class Table:
    """A CSV file that keeps every cell it was read with, its separator and its decimal sign.

    `leading` are the columns that come first, and `others` those added at the end if they are missing.
    """

    def __init__(self, path: Path, leading: Sequence[str], others: Sequence[str]) -> None:
        self._path, self.columns = path, [*leading, *others]
        text = self._text = self._read()
        self._start = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        self.is_new = not text.removeprefix(self._start).strip()
        self._separator, self._above, header, rows = (
            (",", [], [], []) if self.is_new else self._parse(text.removeprefix(self._start), leading)
        )
        header += [""] * (max(map(len, rows), default=0) - len(header))
        keys = [plain_key(name) for name in header]
        self.added = {name for name in (*leading, *others) if plain_key(name) not in keys}
        self._places = {}
        for name in (*leading, *others):
            if name in self.added:
                keys.append(plain_key(name))
                header.append(name)
            self._places[name] = keys.index(plain_key(name))
            header[self._places[name]] = name
        first = [self._places[name] for name in leading]
        self._order = [*first, *(place for place in range(len(header)) if place not in first)]
        self._header = header
        self.rows = [row + [""] * (len(header) - len(row)) for row in rows]
        numbers = (row[place] for row in self.rows for place in first[1:])
        self._decimal = "," if any(re.fullmatch(r"\d+,\d+", cell) for cell in numbers) else "."

    def cell(self, row: list[str], column: str) -> str:
        """The text in one of our columns, without the apostrophe that keeps it from being a formula."""
        return row[self._places[column]].strip().removeprefix("'")

    def find(self, column: str, text: str) -> list[list[str]]:
        """The rows that hold `text` in that column."""
        wanted = _printable(text).strip()
        return [row for row in self.rows if self.cell(row, column) == wanted]

    def blank(self) -> list[str]:
        """An empty row."""
        return [""] * len(self._header)

    def add(self) -> list[str]:
        """A new, empty row at the end."""
        self.rows.append(self.blank())
        return self.rows[-1]

    def fill(self, row: list[str], values: Mapping[str, Any]) -> None:
        """Put values into the row's empty cells."""
        for column, value in values.items():
            if value is not None and column in self._places and not row[self._places[column]]:
                text = str(value).replace(".", self._decimal) if isinstance(value, float) else inert(value)
                row[self._places[column]] = _printable(str(text))

    def clear(self, row: list[str], columns: Sequence[str]) -> None:
        """Empty these cells of the row."""
        for column in columns:
            row[self._places[column]] = ""

    def save(self) -> None:
        """Replace the file in one step, if anything has changed."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._separator)
        writer.writerows(self._above)
        writer.writerows([row[place] for place in self._order] for row in (self._header, *self.rows))
        if (whole := self._start + text.getvalue()) != self._text:
            write_bytes(self._path, whole.encode(errors="surrogateescape"))

    def _read(self) -> str:
        if not self._path.exists():
            return ""
        if self._path.stat().st_size > _MAX_BYTES:
            raise self._refusal(f"it is larger than the limit of {_MAX_BYTES:,} bytes")
        # Bytes that are not UTF-8, as in Excel's plain CSV, are written back as they came.
        return self._path.read_bytes().decode(errors="surrogateescape")

    def _parse(
        self, text: str, leading: Sequence[str]
    ) -> tuple[str, list[list[str]], list[str], list[list[str]]]:
        """The separator, the rows above the header, the header and the rows below it."""
        wanted = {plain_key(name) for name in leading}
        try:
            for separator in _SEPARATORS:
                read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
                for number, row in enumerate(islice(read(io.StringIO(text, newline="")), _MAX_ROWS_ABOVE)):
                    if len(wanted & {plain_key(name) for name in row}) > 1:
                        rows = list(read(io.StringIO(text, newline=""), strict=True))
                        return separator, rows[:number], row, rows[number + 1 :]
        except csv.Error as error:
            raise self._refusal(f"it is not a CSV table ({error})") from None
        raise self._refusal(f"it is not UTF-8 text with the header row {', '.join(leading[:3])}, ...")

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self._path}: no row can be added, because {cause}. "
            "Save it again as 'CSV UTF-8', or move it out of the folder to have it written anew."
        )


def _printable(text: str) -> str:
    """A file name need not be valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()
