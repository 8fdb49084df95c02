"""Opening a `predict` folder of a released format: its masks, decisions and notes go into a new store."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fedlv.data.text import plain_key
from fedlv.errors import UserError
from fedlv.measures.quality import Flag
from fedlv.migrations.predict_masks import recover
from fedlv.migrations.predict_records import ReleasedResult, is_released, released_results
from fedlv.prediction.accepted import SITE, label_files
from fedlv.prediction.correction_files import CorrectionFiles
from fedlv.prediction.corrections import changed_files, take_in
from fedlv.prediction.history import Decision, Entry
from fedlv.prediction.measurement import LEADING_COLUMNS, further_columns
from fedlv.prediction.result import Origin
from fedlv.prediction.results_store import STORE, ResultsStore, connect
from fedlv.prediction.revision import decide, with_options
from fedlv.prediction.rows import (
    ACCEPTANCE,
    DECISIONS,
    ORIGIN,
    TABLE,
    failure_row,
    keep_as_found,
    open_table,
    rows_of,
)
from fedlv.prediction.user_table import UserTable, save_text
from fedlv.workers import in_order, workers_for

_YES, _NO = ("yes", "y", "x", "true", "1", "ok", "accepted"), ("", "no", "n", "false", "0")
_READER = "an earlier release"


def migrate(folder: Path, on_note: Callable[[str], None]) -> None:
    """Make the store, in one step, if the folder has released results and none. No mask is changed."""
    if (folder / STORE).exists() or not is_released(folder):
        return
    released, unfinished = released_results(folder), folder / f".{STORE}.partial"
    measured = [each for each in released if each.files]
    on_note(f"Moving the {len(measured)} results of an earlier release into {folder / STORE}.")
    for path in folder.glob(f"{unfinished.name}*"):
        path.unlink()
    text, table = open_table(folder / TABLE, "", LEADING_COLUMNS, [*DECISIONS, *ORIGIN], on_note)
    if text:  # fedlv's own cells are about to be written from the store
        on_note(f"The table as that release left it is {keep_as_found(folder / TABLE)}.")
        text = _with_own_columns_renamed(folder, text, released, on_note)
    recovered = in_order(partial(recover, folder), measured, workers_for(len(measured)))
    with connect(folder, unfinished.name) as store, store.writing():
        for old, found in zip(measured, recovered, strict=True):
            store.add_frames(found.frames)
            entry = store.add(found.result, old.study, found.versions[0], found.copies)
            for version in found.versions[1:]:
                entry = store.add_version(entry, version)
        entries = store.entries()
        files = CorrectionFiles.find(store)
        rows = rows_of(table, [entry.row() for entry in entries])
        for old, entry, own in zip(measured, entries, rows, strict=True):
            # Without its row or column, as after one was renamed, the last `measure` still tells.
            last = ("yes" * _is_in_site(folder, old), " ".join(map(str, old.dropped)))
            typed = [
                table.cell(own[0], column) if own and column not in table.added else measured_as
                for column, measured_as in zip(DECISIONS, last, strict=True)
            ]
            try:
                _take_decisions(store, entry, old, files, *typed)
            except UserError as error:
                on_note(f"{old.stem}: {error}")
        store.keep("failures", _failures(table, released))
        store.keep("table", text)
    unfinished.rename(folder / STORE)


def _with_own_columns_renamed(
    folder: Path, text: str, released: Sequence[ReleasedResult], on_note: Callable[[str], None]
) -> str:
    """A user's column may have a name that this release takes for one of its own."""
    rows = (each.measurement.row() for each in released)
    written = {name for row in rows for name, cell in row.items() if cell and not name.endswith("_frame")}
    new = [name for name in (*further_columns(), *ACCEPTANCE) if name not in written]
    table = UserTable(text, LEADING_COLUMNS, new)
    if not (taken := [name for name in new if any(table.cell(row, name) for row in table.rows)]):
        return text
    table = UserTable(text, LEADING_COLUMNS, taken)
    for name in taken:
        table.rename(name, f"{name}_own")
    on_note(f"fedlv now writes the columns {', '.join(taken)} itself, so yours end in _own.")
    save_text(folder / TABLE, text := table.text())
    return text


def _take_decisions(
    store: ResultsStore,
    entry: Entry,
    old: ReleasedResult,
    files: CorrectionFiles,
    accepted: str,
    dropped: str,
) -> None:
    """A 'yes' is for the mask that was last measured, unless it was typed after a later correction."""
    if not (accepted or dropped or old.dropped):
        return
    folder, is_yes, changed = store.folder, plain_key(accepted) in _YES, changed_files(store, entry, files)
    was_read = all(
        re.search(r"_(seg\.nii\.gz|edited\.(nii(\.gz)?|(seg\.)?nrrd|mha))$", name) for name in changed
    )
    typed_at = (folder / TABLE).stat().st_mtime if (folder / TABLE).exists() else 0
    is_since = all((folder / name).stat().st_mtime < typed_at for name in changed)
    holds = not changed or (was_read and is_since and not _is_in_site(folder, old))
    if is_yes and not holds:
        entry = store.decide(entry, Decision(entry.present.number, True, _READER))
    if changed:
        entry = take_in(store, entry, files, _READER)
    if plain_key(accepted) not in (*_YES, *_NO) or not re.fullmatch(r"[\d\s,;+]*", dropped):
        raise UserError(f"'{accepted}' and '{dropped}' are no clear decision. Make it with 'fedlv accept'.")
    numbers = {int(each) for each in re.findall(r"\d+", dropped)}
    if changed or numbers != {*old.dropped}:
        entry = with_options(store, entry, _READER, drop=numbers, keep={*old.dropped} - numbers)
    if is_yes and (holds or entry.accepted):
        decide(store, entry, _READER, accepted=True)
    elif is_yes:
        raise UserError("the acceptance is withdrawn, as the mask has been corrected since.")


def _is_in_site(folder: Path, old: ReleasedResult) -> bool:
    frame = old.measurement.ed_frame or 0
    crc = f"{old.measured_frames[frame]:08x}" if old.measured_frames else ""
    return (folder / SITE / label_files(old.stem, old.origin.input_checksum, frame, crc)["label"]).exists()


def _failures(table: UserTable, released: Sequence[ReleasedResult]) -> dict[str, object]:
    """Format 2 kept them in the table alone, and format 1 in its index."""
    rows = [
        failure_row(e.study.name, "; ".join(e.measurement.flags), e.origin, after=0)
        for e in released
        if not e.files
    ]
    if "input_path" not in table.added:
        rows = [
            failure_row(
                table.cell(row, "scan"),
                flags,
                Origin(*(table.cell(row, name) for name in ORIGIN[:-1])),
                after=0,
            )
            for row in table.rows
            if (flags := table.cell(row, "flags")).startswith(Flag.UNREADABLE)
        ]
    return {row["input_path"]: row for row in rows}
