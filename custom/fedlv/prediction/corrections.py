"""Taking in the masks that were corrected in other programs."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedlv.anatomy import CAVITY
from fedlv.data.images import Image
from fedlv.errors import UserError
from fedlv.files import write_csv
from fedlv.prediction.copies import Copy, earlier_folder
from fedlv.prediction.correction_files import CorrectionFiles, misnamed, moment_of, other_series
from fedlv.prediction.correction_masks import check_frame, frames_in, seg_slices, whole_mask
from fedlv.prediction.history import UNKNOWN_FRAME, Entry, Version, frame_digest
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
            own: dict[int, np.ndarray] = {}
            if (name := MASK.format(entry.stem)) in new:
                own = dict(enumerate(whole_mask(folder / name, entry.result.geometry.blank(), entry.stem)))
                new[name] = new[name]._replace(frames=(digests := (*map(frame_digest, own.values()),)))
                store.add_frames(pack(zip(digests, own.values(), strict=True)))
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
    store: ResultsStore, entry: Entry, names: list[str], own: dict[int, np.ndarray], reader: str
) -> Entry:
    """Only the voxels that a file changed are taken, so what was edited elsewhere meanwhile stays."""
    own_mask, revision = MASK.format(entry.stem), Revision(store, entry)
    moments = {name: moment_of(entry, name) for name in names if name != own_mask}
    found = original_image(store, entry, with_sources=any(name.lower().endswith(".dcm") for name in names))
    image, phases = found or entry.result.geometry.blank(), entry.present.measurement.phases
    # Under an earlier release, a file of one frame simply covered the mask.
    is_migrated = any(not copy.digest for copy in entry.copies.known(own_mask))
    painted: dict[tuple[int, int], str] = {}
    for name in names:
        frames = _frames(store, entry, image, name, moments[name]) if name in moments else own
        for frame, index, plane in _changes(store, entry, image, name, frames):
            other = painted.get((frame, index))
            if (
                other
                and not (other == own_mask and is_migrated)
                and not np.array_equal(revision.plane(frame, index), plane)
            ):
                raise UserError(f"{other} and {name} correct the same frame differently. Keep one.")
            revision.paint(frame, index, plane)
            painted[frame, index] = name
        # A SEG says which frame it was drawn on, and its name that this frame is ED or ES.
        if (phase := moments.get(name, "")) in phases and phases[phase] not in frames:
            revision.choose(CAVITY.name, phase, min(frames))
    before, after = store.mask(entry, entry.present.frames), without(revision.drawn, revision.drops)
    sources = {frame: name for (frame, _), name in painted.items()}
    for frame, name in sources.items():
        if frame in phases.values() or len(after) == 1 or after[frame].any():
            check_frame(store.folder / name, image, frame, after[frame], before[frame])
    if len(sources) == len(after) > 2:  # no frame is left that nobody corrected
        revision.cycles = {name: each for name, each in revision.cycles.items() if name in revision.chosen}
    return revision.save(reader, f"took in {', '.join(names)}")


def _frames(store: ResultsStore, entry: Entry, image: Image, name: str, moment: str) -> dict[int, np.ndarray]:
    """The masks in a file of one frame, or in a SEG, by frame. `moment` is what its name says."""
    count, known = len(entry.present.frames), entry.copies.known(name)
    named = int(moment) if moment.isdecimal() else entry.present.measurement.phases.get(moment)
    beside = [store.folder / each for each in other_series(entry, name) if (store.folder / each).exists()]
    frames = frames_in(store.folder / name, image, 0 if count == 1 and not moment else named, beside)
    is_other = moment.isdecimal() and {*frames} != {named}
    if not frames or max(frames) >= count or is_other or (moment and len(frames) > 1):
        raise misnamed(entry, name)
    earlier = store.version(entry, known[0].version).measurement.phases.get(moment, named) if known else named
    if earlier != named and not name.lower().endswith(".dcm"):
        raise UserError(
            f"{name} has changed, but {moment} has moved from frame {earlier} to {named} since it was taken "
            f"in. Name it after its frame, as in {entry.stem}_frame{named}_edited."
        )
    return frames


def _changes(
    store: ResultsStore, entry: Entry, image: Image, name: str, frames: dict[int, np.ndarray]
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each frame and slice that the file changed from the version that it was made from, as it will be."""
    base, slices = entry.present.frames, [*range(entry.result.geometry.shape[1])]
    if written := entry.copies.written.get(name):
        base = [*written[0].frames] or store.version(entry, written[0].version).frames
    if name == MASK.format(entry.stem):
        base = _made_from([frame_digest(each) for each in frames.values()], base, store.versions(entry))
    if name.lower().endswith(".dcm"):
        slices = seg_slices(store.folder / name, image, {} if other_series(entry, name) else frames)
    for frame, mask in frames.items():
        digests = [base[frame], entry.present.frames[frame]]
        was, present = store.mask(entry, digests)
        changed = (mask != was) | (UNKNOWN_FRAME in digests)
        for index in (each for each in slices if changed[each].any()):
            yield frame, index, np.where(changed[index], mask[index], present[index])


def _made_from(found: list[str], written: list[str], versions: list[Version]) -> list[str]:
    """A program that was opened before the last changes saves an older version's frames, with its own edit.

    A file that is an older version throughout was put back on purpose.
    """
    candidates = [written, *(each.frames for each in versions[::-1] if each.is_whole)]
    if found in candidates or UNKNOWN_FRAME in written:
        return written
    return max(candidates, key=lambda frames: sum(a == b for a, b in zip(frames, found, strict=True)))


def _keep_earlier(store: ResultsStore, entry: Entry, corrections: list[str]) -> None:
    """The row, overlay and SEGs as they were, and any correction that will be written over."""
    earlier, cells = earlier_folder(store.folder, entry.stem), entry.row()
    write_csv(earlier / "measurements.csv", [*cells], [cells])
    for name in entry.copies.written:
        is_kept = name in corrections or name.endswith(".dcm") or name == OVERLAY.format(entry.stem)
        if is_kept and (store.folder / name).exists():
            shutil.copy2(store.folder / name, earlier)
