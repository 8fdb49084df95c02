"""review.html: a folder's studies, the most doubtful first, and the decisions that come back from it."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fedlv.data.text import plain_key, read_table
from fedlv.errors import UserError, suggest
from fedlv.measures.quality import Flag
from fedlv.prediction.measurement import EDITED
from fedlv.prediction.outputs import BEAT, OVERLAY
from fedlv.prediction.records import MASK, Result
from fedlv.prediction.results import DECISIONS, ResultsFolder, rows_of
from fedlv.prediction.table import Table
from fedlv.report.html import write_page

PAGE = "review.html"
_YES, _NO = ("yes", "y", "x", "true", "1", "ok", "accepted"), ("", "no", "n", "false", "0")
_NO_DOUBT = (Flag.SAVED_AS, EDITED)


@dataclass(frozen=True)
class Decision:
    """What the user says of a study in measurements.csv. Slices count from 1 at the base."""

    accepted: bool = False
    dropped_slices: tuple[int, ...] = ()

    @classmethod
    def of(cls, table: Table, result: Result) -> "Decision":
        """The decision in the result's row. Raises `UserError` if it is unclear."""
        rows = rows_of(table, result)
        accepted, dropped = (plain_key(table.cell(rows[0], column)) if rows else "" for column in DECISIONS)
        if accepted not in (*_YES, *_NO):
            raise UserError(f"'accepted' is '{accepted}'. {suggest(accepted, ('yes', 'no'))}")
        if not re.fullmatch(r"[\d\s,;+]*", dropped) or (rows and "-" in table.cell(rows[0], DECISIONS[1])):
            raise UserError("'dropped_slices' must list each slice's number, as in '1 2'. Correct it.")
        return cls(accepted in _YES, tuple(sorted(set(map(int, re.findall(r"\d+", dropped))))))


def take_decisions(folder: ResultsFolder, review: Path) -> None:
    """Copy what the page saved into measurements.csv."""
    if not review.is_file():
        raise UserError(f"{review}: no such file. Give the file that the review page saved.")
    table, by_mask = folder.table(), {MASK.format(stem): each for stem, each in folder.results.items()}
    reviewed = []
    for place, cells in read_table(review, ("mask file", "input checksum", "accepted", "dropped slices")):
        result = by_mask.get(cells["mask file"].removeprefix("'"))
        rows = rows_of(table, result) if result else []
        if not (result and rows) or table.cell(rows[0], "input_checksum") != cells["input checksum"]:
            raise UserError(
                f"{place}: {folder.path} has no such study. Give the file saved from its own page."
            )
        table.clear(rows[0], DECISIONS)
        table.fill(rows[0], {column: cells[plain_key(column)] for column in DECISIONS})
        reviewed.append(result)
    table.save()
    for result in reviewed:
        folder.register(replace(result, reviews_taken=result.reviews_taken + 1))


def write_review(folder: ResultsFolder) -> Path:
    """The page holds only the list; a study's pictures are loaded from review/ when it is opened."""
    table = folder.table()
    listed = {table.cell(row, "mask_file") for row in table.rows}
    results = [
        each for each in folder.results.values() if MASK.format(each.stem) in listed or rows_of(table, each)
    ]
    studies = [
        {
            "cells": {name: table.cell(row, name) for name in ("scan", "input_path")},
            "flags": [flags],
            "doubts": 1,
            "accepted": False,
            "dropped": [],
        }
        for row in table.rows
        if (flags := table.cell(row, "flags")).startswith(Flag.UNREADABLE)
    ]
    studies += [_entry(folder, table, result) for result in sorted(results, key=_trust)]
    return write_page(folder.path / PAGE, "review.html", studies=studies)


def _doubts(result: Result) -> int:
    return sum(not flag.startswith(_NO_DOUBT) for flag in result.measurement.flags)


def _trust(result: Result) -> tuple[bool, int, float]:
    measurement = result.measurement
    return not measurement.failed, -_doubts(result), measurement.others.get("confidence", 1)


def _entry(folder: ResultsFolder, table: Table, result: Result) -> dict[str, Any]:
    try:
        decision = Decision.of(table, result)
    except UserError:  # `measure` says what is wrong with it
        decision = Decision()
    pictures = {"beat": BEAT.format(result.stem), "overlay": OVERLAY.format(result.stem)}
    return {
        "cells": {name: value for name, value in result.row().items() if value not in (None, "")},
        "flags": result.measurement.flags,
        "doubts": _doubts(result),
        "accepted": decision.accepted,
        "dropped": decision.dropped_slices,
        "version": [sum(result.measured_frames), result.reviews_taken],
    } | {kind: quote(os.fsencode(name)) for kind, name in pictures.items() if (folder.path / name).exists()}
