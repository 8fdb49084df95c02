"""The accepted studies, as a site in cases.csv layout. No mask but an accepted version is ever in it."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES
from fedlv.data.identity import name_subjects
from fedlv.data.images import read_image
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.labels.corrected import corrections_file, read_corrections, write_corrections
from fedlv.data.scan import UNKNOWN_PHASE
from fedlv.errors import UserError
from fedlv.files import write_bytes
from fedlv.prediction.copies import earlier_folder, stamp_of_file
from fedlv.prediction.history import UNKNOWN_FRAME, Entry
from fedlv.prediction.recognition import original_image
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.rows import keep_as_found, open_table
from fedlv.prediction.user_table import UserTable, reads_as, save_text

SITE = "accepted"
_OWN_FILE = re.compile(r"[0-9a-f]{16}_\d+(_[0-9a-f]{8})?\.(nii\.gz|corrected\.json)")
_COLUMNS = ("subject", "phase", "image", "label")


def write_site(
    store: ResultsStore, entries: Sequence[Entry], on_note: Callable[[str], None]
) -> dict[str, str]:
    """Make the site hold the accepted versions and no others. Returns, by stem, why any is left out."""
    site, problems, accepted = store.folder / SITE, {}, []
    stamps = store.kept("stamps of labels", {})
    for entry in (each for each in entries if each.accepted):
        try:
            _set_aside_changed(store, entry, stamps, on_note)
            _copy(store, entry, site)
            accepted.append(entry)
        except UserError as error:
            problems[entry.stem] = str(error)
    if accepted or site.exists():
        listed = _write_cases(store, entries, accepted, on_note)
        for path in site.glob("fedlv-*/*"):
            if path.name.partition(".")[0] not in listed and _OWN_FILE.fullmatch(path.name):
                path.unlink()
        labels = [site / files["label"] for entry in accepted for *_, files in _phases(entry)]
        store.keep("stamps of labels", {label.name: stamp_of_file(label) for label in labels})
        _write_labels(
            site / "site.yaml", {name for label in labels for name in read_corrections(label) or ()}
        )
    return problems


def label_files(stem: str, input_checksum: str, frame: int, digest: str) -> dict[str, str]:
    """A label's name changes with its content, so that one which is there is known to be current."""
    name = f"{_code(stem)}{input_checksum[-8:]}_{frame}"
    return {"image": f"fedlv-images/{name}.nii.gz", "label": f"fedlv-labels/{name}_{digest[:8]}.nii.gz"}


def _code(stem: str) -> str:
    """Stands for the study in a file's name, which then names no patient."""
    return f"{zlib.crc32(ascii(stem).encode()):08x}"


def _phases(entry: Entry) -> Iterator[tuple[str, int, dict[str, str]]]:
    """ED and ES, the frames that a reader looks at, each with its files."""
    for phase, frame in (entry.present.measurement.phases or {UNKNOWN_PHASE: 0}).items():
        checksum = entry.result.origin.input_checksum
        yield phase, frame, label_files(entry.stem, checksum, frame, entry.present.frames[frame])


def _set_aside_changed(
    store: ResultsStore, entry: Entry, stamps: Mapping[str, str], on_note: Callable[[str], None]
) -> None:
    """A label that was saved over is no accepted mask. It is read only if its stamp has changed."""
    for _, frame, files in _phases(entry):
        path = store.folder / SITE / files["label"]
        if not path.exists() or stamps.get(path.name) == stamp_of_file(path):
            continue
        label = store.mask(entry, [entry.present.frames[frame]])
        label[:, entry.result.geometry.interpolated] = 0
        with suppress(UserError):
            if np.array_equal(read_image(path).volume.voxels, label):
                continue
        kept = path.rename(earlier_folder(store.folder, entry.stem) / path.name)
        on_note(
            f"{path} was not the accepted mask of {entry.stem}, and is now {kept}. Correct the study itself."
        )


def _copy(store: ResultsStore, entry: Entry, site: Path) -> None:
    """Write the files that are missing. An interpolated slice gets no label."""
    geometry, image = entry.result.geometry, None
    for _, frame, files in _phases(entry):
        image_file, label_file = site / files["image"], site / files["label"]
        if image_file.exists() and label_file.exists() and corrections_file(label_file).exists():
            continue
        slices, rows, columns = geometry.shape[1:]
        grid = NiftiGrid.of(np.array(geometry.affine)[:, [1, 2, 0, 3]], (rows, columns, slices), slice_axis=2)
        if not image_file.exists():
            if not (image := image or original_image(store, entry)):
                raise UserError(
                    f"its image is needed to train on. Restore {entry.result.origin.input_path}, or predict "
                    "on it where it now lies."
                )
            grid.save_image(image.volume.voxels[[frame]], image_file)
        label, model = store.mask(entry, [entry.present.frames[frame], entry.model.frames[frame]])
        # Where the model's frame was saved over, no slice is known to be the reader's own.
        write_corrections(label_file, label, label if entry.model.frames[frame] == UNKNOWN_FRAME else model)
        label[geometry.interpolated] = 0
        grid.save_mask(label[None], label_file)


def _write_cases(
    store: ResultsStore, entries: Sequence[Entry], accepted: Sequence[Entry], on_note: Callable[[str], None]
) -> set[str]:
    """Write cases.csv, and return its files' names without ending.

    The store remembers the user's cells, such as `split`, so that they come back with a study that was out.
    """
    path, before = store.folder / SITE / "cases.csv", store.kept("cases", "")
    found, table = open_table(path, before, _COLUMNS, (), on_note)
    table = table if found.strip() else UserTable(before, _COLUMNS)
    remembered, strange = store.kept("cells of cases", {}), 0
    studies = {_code(entry.stem) for entry in entries}
    written = UserTable(before, _COLUMNS)
    subjects = {
        _key(written.cell(row, "image"), written.cell(row, "phase")): written.cell(row, "subject")
        for row in written.rows
    }
    for row in filter(any, table.rows):
        key = _key(table.cell(row, "image") or table.cell(row, "label"), table.cell(row, "phase"))
        if key[:8] in studies:
            remembered[key] = table.users_cells(row)
        subject = table.cell(row, "subject")
        strange += key[:8] not in studies or not reads_as(subject, subjects.get(key, subject))
    if strange:
        on_note(
            f"{path}: its rows and subjects are fedlv's to write, and {strange} were not. The table "
            f"as it was is {keep_as_found(path)}. To name subjects, give 'fedlv predict' a table."
        )
    table.rows, listed = [], set()
    visits = name_subjects({entry.stem: entry.result.identity for entry in entries})
    for entry in accepted:
        visit = visits[entry.stem]
        for phase, _, files in _phases(entry):
            row = table.add(remembered.get(_key(files["image"], phase)))
            table.put(row, {"subject": visit.subject, "phase": visit.phase(phase), **files})
            listed |= {Path(name).name.partition(".")[0] for name in files.values()}
    with store.writing():  # first, so that a kill loses no cell
        store.keep("cells of cases", remembered)
        store.keep("cases", text := table.text())
    save_text(path, text)
    return listed


def _key(file: str, phase: str) -> str:
    """The study and phase of a row, which stay when the mask or the frame changes."""
    return f"{Path(file).name[:8]} {phase.partition(' ')[0]}"


def _write_labels(config: Path, drawn: set[str]) -> None:
    """site.yaml names the structures that were drawn, until the hospital writes something else in it."""
    lines = {name: f"  {name}: {each.value}" for name, each in STRUCTURES.items()}
    found = config.read_text(errors="replace").splitlines() if config.exists() else []
    wanted = ["labels:", *(lines[name] for name in lines if name in {CAVITY.name, *drawn})]
    if found != wanted and set(found) <= {"labels:", *lines.values()}:
        write_bytes(config, "\n".join([*wanted, ""]).encode())
