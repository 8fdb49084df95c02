"""Writing a results folder's files from its store. The caller holds the folder's lock."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fedlv.prediction.accepted import write_site
from fedlv.prediction.copies import Copy, earlier_folder
from fedlv.prediction.history import Entry
from fedlv.prediction.recognition import original_image
from fedlv.prediction.result import BEAT, IMAGE, MASK, OVERLAY
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.rows import failures, write_table
from fedlv.report.presentation import write_page

PAGE = "review.html"


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Where files wait to be moved in. It has one name, so the next command clears what a killed one left."""
    (scratch := folder / ".drafts").mkdir(exist_ok=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def publish(store: ResultsStore, on_note: Callable[[str], None]) -> dict[str, str]:
    """Bring every file up to date. Returns why an accepted study is not in accepted/, by its stem."""
    entries = store.entries()
    if stale := outdated(store, entries):
        # First, so that a withdrawn label does not wait for pictures.
        write_summaries(store, entries, on_note)
        for entry in stale:
            renew_files(store, entry)
        entries = store.entries()
    return write_summaries(store, entries, on_note)


def write_summaries(
    store: ResultsStore, entries: Sequence[Entry], on_note: Callable[[str], None]
) -> dict[str, str]:
    """The part of `publish` that is about all the studies: accepted/, measurements.csv and review.html."""
    problems = write_site(store, entries, on_note)
    write_table(store, entries, on_note)
    write_review(store, entries)
    return problems


def outdated(store: ResultsStore, entries: Sequence[Entry]) -> list[Entry]:
    """The studies that lack a file, or whose files show an earlier version."""
    pictures = (store.folder / BEAT).parent
    there = {*os.listdir(store.folder)}  # noqa: PTH208  (there may be 50,000)
    there |= {f"{pictures.name}/{path.name}" for path in pictures.glob("*")}
    return [
        entry
        for entry in entries
        if entry.present.is_whole
        and (
            entry.copies.renewed != entry.present.number
            or not there >= entry.copies.written.keys()
            or (entry.copies.lacking and store.study(entry).exists())
        )
    ]


def renew_files(store: ResultsStore, entry: Entry) -> None:
    """Write the study's files from its present version. A correction that is not taken in is left alone."""
    from fedlv.prediction.outputs import Outputs  # its libraries take a second, which most commands spare

    folder, version, copies = store.folder, entry.present, entry.copies
    image = original_image(store, entry, with_sources=True)
    has_seg = bool(version.measurement.series and version.measurement.phases)
    lacking = "the pictures show contours alone" if not image else ""
    lacking = lacking or ("no SEG was written" if has_seg and not (image and image.sources) else "")
    is_new = copies.renewed != version.number or bool(copies.lacking and lacking != copies.lacking)
    mask, copy = store.mask(entry, version.frames), IMAGE.format(entry.stem)
    outputs = Outputs(entry.result, image or entry.result.geometry.blank(), mask, version.measurement)
    writers = outputs.writers(with_image=bool(image) and copy in copies.written)
    with scratch_folder(folder) as scratch:
        files: dict[str, Path] = {}
        for form, write in writers.items():
            name = form.format(entry.stem)
            if (is_new and name != copy) or not (folder / name).exists():
                write(files.setdefault(name, scratch / form.format("draft")))
        gone = [name for name in copies.written if name not in files and not (folder / name).exists()]
        spent = [name for name in copies.written if is_new and name not in (*files, copy)]
        new = {name: Copy.of(path, version.number) for name, path in files.items()}
        with store.writing():
            entry = store.entry(entry.id)
            written = {name: [*entry.copies.known(name), each] for name, each in new.items()}
            store.note_files(
                entry, replace(entry.copies, written={**entry.copies.written, **written}), entry.unread
            )
        move_in(store, entry.id, files, new, spent=[*gone, *spent], lacking=lacking)


def move_in(
    store: ResultsStore,
    key: int,
    files: Mapping[str, Path],
    new: Mapping[str, Copy],
    *,
    spent: Sequence[str] = (),
    lacking: str = "",
) -> None:
    """Put `files` in place, whose `new` copies the store already expects, and remove the `spent` ones."""
    with store.writing():
        entry, folder, earlier = store.entry(key), store.folder, None
        written, is_whole = {**entry.copies.written}, True
        for name in (*files, *spent):
            target = folder / name
            is_users = target.exists() and not entry.copies.held(folder, name)
            if is_users and (name == MASK.format(entry.stem) or name.endswith(".dcm")):
                written[name], is_whole = [c for c in written[name] if c != new.get(name)], False
                continue
            if is_users or (target.exists() and lacking and name in spent):
                earlier = earlier or earlier_folder(folder, entry.stem)
                target.rename(earlier / target.name)
            if name in files:
                target.parent.mkdir(exist_ok=True)
                files[name].replace(target)
                written[name] = [Copy.of(target, new[name].version)]
            else:
                target.unlink(missing_ok=True)
                written.pop(name, None)
        numbers = [copy.version for copy in new.values() if is_whole]
        renewed = max(numbers, default=entry.copies.renewed)
        store.note_files(
            entry, replace(entry.copies, written=written, renewed=renewed, lacking=lacking), entry.unread
        )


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
