"""review.html: a folder's studies, the most doubtful first, to look at with no server."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from fedlv.prediction.history import Entry
from fedlv.prediction.result import BEAT, OVERLAY
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.rows import failures
from fedlv.report.html import write_page

PAGE = "review.html"


def write_review(store: ResultsStore, entries: Sequence[Entry]) -> None:
    """The page holds only the list; a study's pictures are loaded from review/ when it is opened."""
    studies = [
        {"cells": cells, "flags": [cells["flags"]], "doubtful": True} for cells in failures(store).values()
    ]
    studies += [_listed(entry) for entry in sorted(entries, key=Entry.trust)]
    write_page(store.folder / PAGE, "review.html", studies=studies)


def _listed(entry: Entry) -> dict[str, Any]:
    pictures = {"beat": BEAT.format(entry.stem), "overlay": OVERLAY.format(entry.stem)}
    return {
        "cells": {name: value for name, value in entry.row().items() if value not in (None, "")},
        "flags": entry.flags,
        "doubtful": entry.trust()[1] < 0,
    } | {kind: quote(os.fsencode(name)) for kind, name in pictures.items() if name in entry.copies.written}
