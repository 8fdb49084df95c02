"""measurements.csv, written from the store. The user's cells stay, but fedlv's are no input."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedlv.data.images.image import listed
from fedlv.measures.quality import Flag
from fedlv.prediction.copies import earlier_folder
from fedlv.prediction.history import Entry
from fedlv.prediction.measurement import LEADING_COLUMNS, further_columns
from fedlv.prediction.result import Origin
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.user_table import (
    NotATableError,
    Row,
    UserTable,
    as_text,
    ascii_part,
    reads_as,
    save_text,
    table_text,
)

TABLE = "measurements.csv"
DECISIONS, ACCEPTANCE = ("accepted", "dropped_slices"), ("accepted_by", "accepted_at")
ORIGIN = (*Origin.__annotations__, "mask_file")
# A row is a study's by the first of these that it still has, since columns get renamed and removed.
_KEYS = (
    ("mask_file",),
    ("input_checksum", "input_path", "model_checksum"),
    ("input_checksum", "scan"),
    ("scan",),
)
Cells = Mapping[str, Any]


def failures(store: ResultsStore) -> dict[str, Cells]:
    """The row of each input that could not be read, by its path."""
    return store.kept("failures", {})


def failure_row(scan: str, flag: str, origin: Origin, *, after: int) -> Cells:
    """The row that says why an input could not be read. It came `after` so many studies."""
    return {"scan": scan, "flags": flag, "after": after} | asdict(origin)


def write_table(store: ResultsStore, entries: Sequence[Entry], on_note: Callable[[str], None]) -> None:
    """Give every study and failure its row. If a cell of fedlv's was edited, the table is kept as found."""
    path, wanted, before = store.folder / TABLE, [entry.row() for entry in entries], store.kept("table", "")
    # A column that an earlier release wrote is still ours, or it would keep a number that no longer holds.
    usual = [*DECISIONS, *further_columns(), *ACCEPTANCE, *ORIGIN]
    stored = (
        name for entry in entries for each in (entry.model, entry.present) for name in each.measurement.others
    )
    others = [name for name in dict.fromkeys([*usual, *stored]) if name not in LEADING_COLUMNS]
    found, table = open_table(path, before, LEADING_COLUMNS, others, on_note)
    rows = rows_of(table, wanted)
    if found != before and (
        edited := _edited(table, rows, wanted, UserTable(before, LEADING_COLUMNS, others))
    ):
        on_note(
            f"{path}: fedlv's own cells are not read, and were written again: {listed(edited)}. The table as "
            f"it was is {keep_as_found(path)}. Decide with 'fedlv review' or 'fedlv accept'."
        )
    _place(table, wanted, rows, failures(store), before)
    save_text(path, text := table.text())
    store.keep("table", text)


def _place(
    table: UserTable, wanted: Sequence[Cells], rows: list[list[Row]], failed: Mapping[str, Cells], before: str
) -> None:
    """New rows come in the order of their inputs. A failure that is over leaves its row to the result."""
    spare = {  # format 1 gave no path
        table.cell(row, "input_path") or table.cell(row, "scan"): row
        for row in table.rows
        if table.cell(row, "flags").startswith(f"{Flag.UNREADABLE}: ") and not table.cell(row, "mask_file")
    }

    def spare_row(cells: Cells) -> list[Row]:
        keys = (as_text(cells[column]).strip() for column in ("input_path", "scan"))
        return next(([spare.pop(key)] for key in keys if key in spare), [])

    places = [(cells["after"], cells, spare_row(cells)) for cells in failed.values()]
    places += [
        (at, cells, own or spare_row(cells)) for at, (cells, own) in enumerate(zip(wanted, rows, strict=True))
    ]
    for _, cells, own in sorted(places, key=lambda place: place[0]):
        for row in own or [table.add()]:
            table.put(row, {name: cells.get(name) for name in table.columns})
    spare = {key: row for key, row in spare.items() if key and key in before}  # any other is the user's
    for row in spare.values():
        table.put(row, {name: None for name in table.columns if name not in ("scan", "input_path")})
    gone = {id(row) for row in spare.values() if not any(table.users_cells(row).values())}
    table.rows = [row for row in table.rows if id(row) not in gone]


def open_table(
    path: Path, before: str, leading: Sequence[str], others: Sequence[str], on_note: Callable[[str], None]
) -> tuple[str, UserTable]:
    """The file's text and table. If it is none, it is set aside for the text that was written `before`."""
    try:
        text = table_text(path)
        if before and path.exists() and not text.strip():
            raise NotATableError("it was empty")
        return text, UserTable(text, leading, others)
    except NotATableError as cause:
        on_note(f"{path} was written anew, because {cause}. The file as it was is {keep_as_found(path)}.")
        return before, UserTable(before, leading, others)


def keep_as_found(path: Path) -> Path:
    """Copy a table to earlier/, and say where it is."""
    folder = path.parent if path.name == TABLE else path.parent.parent
    return Path(shutil.copy2(path, earlier_folder(folder, path.name)))


def rows_of(table: UserTable, studies: Sequence[Cells]) -> list[list[Row]]:
    """The rows of each study, which is given by its own cells. The rest are the user's, or failures."""
    found: list[list[Row]] = [[] for _ in studies]
    free = [row for row in table.rows if not table.cell(row, "flags").startswith(Flag.UNREADABLE)]
    for key in (each for each in _KEYS if table.added.isdisjoint(each)):
        by_key, spelt = defaultdict(list), ascii_part if "input_checksum" in key else str
        for row in free:
            by_key[tuple(spelt(table.cell(row, column)) for column in key)].append(row)
        for cells, rows in zip(studies, found, strict=True):
            name = tuple(spelt(as_text(cells[column]).strip()) for column in key)
            if not rows and all(name) and by_key[name]:
                rows += by_key.pop(name) if key == _KEYS[0] else [by_key[name].pop(0)]
        # A row that names a mask of another folder, in plain letters, was put here by the user.
        free = [row for rows in by_key.values() for row in rows if not _names_a_mask(table, row)]
    return found


def _names_a_mask(table: UserTable, row: Row) -> bool:
    name = table.cell(row, "mask_file")
    return name.endswith("_seg.nii.gz") and name.isascii() and "?" not in name


def _edited(table: UserTable, rows: list[list[Row]], wanted: Sequence[Cells], before: UserTable) -> list[str]:
    """The cells that say neither what was last written there, nor what is about to be."""
    edited = []
    for cells, own, earlier in zip(wanted, rows, rows_of(before, wanted), strict=True):
        for row, column in (
            (row, column) for row in own for column in table.columns if column not in table.added
        ):
            cell = table.cell(row, column)
            known = [as_text(cells.get(column)), *(before.cell(each, column) for each in earlier)]
            if not any(reads_as(cell, text) for text in known):
                edited.append(f"{column} of {cells['mask_file'].removesuffix('_seg.nii.gz')} ('{cell[:40]}')")
    return ["".join(each if each.isprintable() else "?" for each in name) for name in edited]
