"""A CSV file that is the user's too: they add columns and rows, and save it from Excel."""

import codecs
import csv
import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from fedlv.data.text import plain_key
from fedlv.files import inert, write_bytes

_MAX_BYTES = 64 * 2**20
_MAX_ROWS_ABOVE = 50
_SEPARATORS = ",;\t|"
_BYTE_ORDER_MARK = "\ufeff"
Row = list[str]


class NotATableError(Exception):
    """Says why a file cannot be read as this table."""


def table_text(path: Path) -> str:
    """The file's text, or none. Bytes that are not UTF-8, as in Excel's plain CSV, go back as they came."""
    if not path.exists():
        return ""
    if path.stat().st_size > _MAX_BYTES:
        raise NotATableError(f"it is larger than the limit of {_MAX_BYTES:,} bytes")
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
        return text if text.isascii() else _BYTE_ORDER_MARK + text
    return content.decode(errors="surrogateescape")


class UserTable:
    """Keeps every cell that it was read with, its separator and its decimal sign.

    `leading` are the columns that come first, and `others` those added at the end if they are missing.
    """

    def __init__(self, text: str, leading: Sequence[str], others: Sequence[str] = ()) -> None:
        self.columns = [*leading, *others]
        self._start = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        text = text.removeprefix(self._start)
        self._separator, self._above, header, rows = (
            _parse(text, leading) if text.strip() else (",", [], [], [])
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
        self._users = sorted(set(self._order) - set(self._places.values()))
        self.rows = [row + [""] * (len(header) - len(row)) for row in rows]
        numbers = (row[place] for row in self.rows for place in first[1:])
        self._decimal = "," if any(re.fullmatch(r"\d+,\d+", cell) for cell in numbers) else "."

    def cell(self, row: Row, column: str) -> str:
        """The text in one of our columns, without the apostrophe that keeps it from being a formula."""
        return row[self._places[column]].strip().removeprefix("'")

    def users_cells(self, row: Row) -> dict[str, str]:
        """The row's cells in all other columns, by heading and, where that repeats, its place."""
        headings = [self._header[place] for place in self._users]
        return {
            heading + "\n" * headings[:at].count(heading): row[place]
            for at, (heading, place) in enumerate(zip(headings, self._users, strict=True))
        }

    def add(self, users_cells: Mapping[str, str] | None = None) -> Row:
        """A new row at the end. Of `users_cells`, it gets those whose columns are there."""
        self.rows.append(row := [""] * len(self._header))
        for heading, place in zip(self.users_cells(row), self._users, strict=True) if users_cells else ():
            row[place] = (users_cells or {}).get(heading, "")
        return row

    def put(self, row: Row, values: Mapping[str, Any]) -> None:
        """Write values into our columns. A number that is there already keeps the form that it has."""
        for column, value in values.items():
            text, place = as_text(value), self._places[column]
            if not isinstance(value, str):
                text = text.replace(".", self._decimal)
                row[place] = row[place] if reads_as(row[place], text) else text
            elif not _is_miscoded(self.cell(row, column), text):
                row[place] = inert(text)

    def rename(self, column: str, heading: str) -> None:
        """Give one of our columns another heading."""
        self._header[self._places[column]] = heading

    def text(self) -> str:
        """The whole file."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._separator)
        writer.writerows(self._above)
        writer.writerows([row[place] for place in self._order] for row in (self._header, *self.rows))
        return self._start + text.getvalue()


def save_text(path: Path, text: str) -> None:
    """Replace the file in one step, if that changes it."""
    content = text.encode(errors="surrogateescape")
    if not path.exists() or path.read_bytes() != content:
        write_bytes(path, content)


def as_text(value: Any) -> str:
    """A cell's value as it is written. A file name need not be valid UTF-8."""
    return "" if value is None else str(value).encode(errors="backslashreplace").decode()


def reads_as(cell: str, text: str) -> bool:
    """Whether a cell is this text, or what a spreadsheet makes of it by saving it."""
    if cell == text or cell.strip() == text.strip() or _is_miscoded(cell, text):
        return True
    try:
        return float(cell.replace(",", ".")) == float(text.replace(",", "."))
    except ValueError:
        return False


def ascii_part(text: str) -> str:
    """What is left of a name whatever the encoding that it is saved in."""
    return re.sub(r"[^ ->@-~]+", "?", text)


def _is_miscoded(cell: str, text: str) -> bool:
    if text.isascii() or not re.search("[?\udc80-\udcff]", cell):
        return False
    return ascii_part(cell) == ascii_part(text)


def _parse(text: str, leading: Sequence[str]) -> tuple[str, list[Row], Row, list[Row]]:
    """The separator, the rows above the header, the header and the rows below it."""
    wanted = {plain_key(name) for name in leading}
    try:
        for separator in _SEPARATORS:
            read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
            for number, row in enumerate(islice(read(io.StringIO(text, newline="")), _MAX_ROWS_ABOVE)):
                if len(wanted & {plain_key(name) for name in row}) > 1:
                    # Elsewhere a cell's leading space is its own, and may keep it from being a formula.
                    is_spaced = f"{separator} " in text.splitlines()[number]
                    rows = list(read(io.StringIO(text, newline=""), strict=True, skipinitialspace=is_spaced))
                    return separator, rows[:number], row, rows[number + 1 :]
    except csv.Error as error:
        raise NotATableError(f"it is not a CSV table ({error})") from None
    raise NotATableError(f"it has no header row {', '.join(leading[:3])}, ...")
