"""Taking in the masks that were corrected in other programs."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedlv.data.images import Image
from fedlv.errors import UserError
from fedlv.files import write_csv
from fedlv.prediction.copies import Copy, earlier_folder
from fedlv.prediction.correction_files import CorrectionFiles, misnamed, moment_of
from fedlv.prediction.correction_masks import check_frame, frames_in, seg_slices, whole_mask
from fedlv.prediction.history import UNKNOWN_FRAME, Entry, frame_digest
from fedlv.prediction.originals import original_image
from fedlv.prediction.result import MASK, OVERLAY
from fedlv.prediction.results_store import ResultsStore, pack
from fedlv.prediction.revision import Revision, decide, without


def changed_files(store: ResultsStore, entry: Entry, files: CorrectionFiles) -> list[str]:
    """The study's files that hold what the store has not seen."""
    return [name for name in files.of(entry) if not entry.copies.held(store.folder, name)]


def take_in(store: ResultsStore, entry: Entry, files: CorrectionFiles, reader: str) -> Entry:
    """Make a version of what has changed. If that cannot be read, the study's `unread` says why."""
    if not files.may_be_new(entry):
        return entry
    with store.writing():  # so that no file is replaced from the store meanwhile
        entry, folder = store.entry(entry.id), store.folder
        names = [name for name in files.of(entry) if (folder / name).is_file()]
        held = {name: entry.copies.held(folder, name) for name in names}
        new = {name: Copy.of(folder / name, 0) for name, copy in held.items() if not copy}
        try:
            own = None
            if (name := MASK.format(entry.stem)) in new:
                own = whole_mask(folder / name, entry.result.geometry.blank(), entry.stem)
                new[name] = new[name]._replace(frames=(digests := (*map(frame_digest, own),)))
                store.add_frames(pack(zip(digests, own, strict=True)))
            after = _revised(store, entry, [*new], own, reader) if new else entry
        except UserError as error:
            cause = str(error).replace(f"{folder}/", "")
            entry = decide(store, entry, reader, accepted=False, reason="a correction could not be read")
            return store.note_files(entry, entry.copies, cause)
        copies = replace(
            entry.copies, taken={name: each for name, each in entry.copies.taken.items() if name in names}
        )
        for name in names:
            # One that is still being replaced keeps both its copies.
            if len(copies.known(name)) < 2 or name in new:
                copies = copies.noting(name, held[name] or new[name]._replace(version=after.present.number))
        if after.present.number != entry.present.number:
            _keep_earlier(store, entry, [*new])
        return store.note_files(after, copies, "")


def _revised(
    store: ResultsStore, entry: Entry, names: list[str], own: np.ndarray | None, reader: str
) -> Entry:
    """Only the voxels that a file changed are taken, so what was edited elsewhere meanwhile stays."""
    own_mask, revision = MASK.format(entry.stem), Revision(store, entry)
    found = original_image(store, entry, with_sources=any(name.lower().endswith(".dcm") for name in names))
    image, before = found or entry.result.geometry.blank(), store.mask(entry, entry.present.frames)
    painted: dict[tuple[int, int], str] = {}
    for name in names:
        masks = dict(enumerate(own)) if own is not None and name == own_mask else None
        for frame, index, plane in _changes(store, entry, image, name, masks):
            other = painted.get((frame, index), own_mask)
            if other != own_mask and not np.array_equal(revision.plane(frame, index), plane):
                raise UserError(f"{other} and {name} correct the same frame differently. Keep one.")
            revision.paint(frame, index, plane)
            painted[frame, index] = name
    after, sources = (
        without(revision.drawn, revision.drops),
        {frame: name for (frame, _), name in painted.items()},
    )
    for frame, name in sources.items():
        is_label = frame in entry.present.measurement.phases.values() or len(after) == 1
        if is_label or after[frame].any():
            check_frame(store.folder / name, image, frame, after[frame], before[frame])
    if len(sources) == len(after) > 2:  # no frame is left that nobody corrected
        revision.cycles = {name: each for name, each in revision.cycles.items() if name in revision.chosen}
    return revision.save(reader, f"took in {', '.join(names)}")


def _changes(
    store: ResultsStore, entry: Entry, image: Image, name: str, frames: dict[int, np.ndarray] | None
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each frame and slice that the file changed from the version that it was made from, as it will be."""
    path, is_written = store.folder / name, name in entry.copies.written
    known = entry.copies.known(name)
    seen = store.version(entry, known[0].version) if known else entry.present
    base = seen if is_written else entry.present
    slices: Sequence[int] = range(entry.result.geometry.shape[1])
    if frames is None:
        moment = moment_of(entry, name)
        frame = base.measurement.phases.get(moment, int(moment) if moment.isdecimal() else None)
        if moment in ("ED", "ES") and seen.measurement.phases.get(moment) != frame:
            raise UserError(
                f"{name} has changed, but {moment} has moved since it was taken in. Name it after its frame, "
                f"as in {entry.stem}_frame{frame}_edited."
            )
        is_seg = name.lower().endswith(".dcm")
        frames = frames_in(path, image, frame if len(base.frames) > 1 else 0)
        if not frames or (moment and frame is None) or max(frames) >= len(base.frames):
            raise misnamed(entry, name)
        slices = seg_slices(path, image, frames) if is_seg else slices
    for frame, mask in frames.items():
        digests = [((known and known[0].frames) or base.frames)[frame], entry.present.frames[frame]]
        was, present = store.mask(entry, digests)
        changed = (mask != was) | (UNKNOWN_FRAME in digests)
        for index in (each for each in slices if changed[each].any()):
            yield frame, index, np.where(changed[index], mask[index], present[index])


def _keep_earlier(store: ResultsStore, entry: Entry, corrections: list[str]) -> None:
    """The row, overlay and SEGs as they were, and any correction that will be written over."""
    earlier, cells = earlier_folder(store.folder, entry.stem), entry.row()
    write_csv(earlier / "measurements.csv", [*cells], [cells])
    for name in entry.copies.written:
        is_kept = name in corrections or name.endswith(".dcm") or name == OVERLAY.format(entry.stem)
        if is_kept and (store.folder / name).exists():
            shutil.copy2(store.folder / name, earlier)
