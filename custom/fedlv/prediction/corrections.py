"""Taking in the masks that were corrected in other programs, after the tests of `fedlv check`."""

import re
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import dcmread

from fedlv.anatomy import BACKGROUND, CAVITY, STRUCTURES
from fedlv.data.images import Image
from fedlv.data.label_checks import FIX_LABELS, label_problem
from fedlv.data.labels.legend import Legend, describe, legend_of
from fedlv.data.labels.marking import Labels, labelled_slices, mask_of
from fedlv.data.labels.reading import read_labels
from fedlv.data.scan import UNKNOWN_PHASE, LabelledScan, Scan
from fedlv.errors import UserError
from fedlv.files import write_csv
from fedlv.prediction.copies import Copy, earlier_folder
from fedlv.prediction.correction_files import CorrectionFiles, misnamed, moment_of, other_series
from fedlv.prediction.history import UNKNOWN_FRAME, Entry, Version, frame_digest
from fedlv.prediction.recognition import original_image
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


def whole_mask(path: Path, image: Image, stem: str) -> np.ndarray:
    """All the frames of a mask file, in any storage order."""
    frames = _read(path, image).frames
    if len(frames) != len(image.volume.voxels):
        raise UserError(
            f"{path.name} has lost frames. Rename it {stem}_ED_edited.nii.gz or {stem}_ES_edited.nii.gz, "
            "after the frame that it shows."
        )
    return np.array(list(frames.values())).astype(np.uint8)


def frames_in(
    path: Path, image: Image, named: int | None, beside: Sequence[Path] = ()
) -> dict[int, np.ndarray]:
    """The masks in a file of one frame, or in a SEG, by frame. Nothing, if the frame cannot be told.

    The SEGs `beside` it are read with it, as that of one series may have no cavity, or nothing at all.
    """
    if path.suffix.lower() == ".dcm" and not image.sources:
        raise UserError(
            f"{path.name}: a SEG is read with the DICOM images that it was drawn on, and they are not there. "
            "Restore them, or save the correction as NIfTI or NRRD."
        )
    labels = _read(path, image, beside)
    if path.suffix.lower() != ".dcm" and len(labels.frames) > 1:
        return {}
    frames = {at if isinstance(at, int) else named: label for at, label in labels.frames.items()}
    return {at: mask_of(label, labels.legend)[0] for at, label in frames.items() if at is not None}


def seg_slices(path: Path, image: Image, frames: Mapping[int, np.ndarray]) -> list[int]:
    """The slices that a SEG speaks for: those of the series that it names, or that its `frames` draw on."""
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        referred = dcmread(path, force=True, stop_before_pixels=True).get("ReferencedSeriesSequence", ())
        series = [images[0] and images[0].header.get("SeriesInstanceUID") for images in image.sources or ()]
        named = {each.get("SeriesInstanceUID") for each in referred}
    drawn = [index for mask in frames.values() for index in np.flatnonzero(mask.any(axis=(1, 2)))]
    # Many programs name only the first series of a stack, so one that draws on several speaks for all.
    if len({series[index] for index in drawn}) > 1:
        return list(range(len(series)))
    named |= {series[index] for index in drawn}
    return [index for index, each in enumerate(series) if each and each in named]


def check_frame(path: Path, image: Image, frame: int, mask: np.ndarray, before: np.ndarray) -> None:
    """Refuse a corrected frame for what `check` would, unless that was so `before` it was corrected."""
    if (problem := _problem(path, image, frame, mask)) and problem != _problem(path, image, frame, before):
        advice = f"The values must be {describe(_legend())}."
        where = f", frame {frame}" if len(image.volume.voxels) > 1 else ""
        raise UserError(f"{path.name}{where}: {problem.replace(FIX_LABELS, advice).partition(', or put')[0]}")


def _legend() -> Legend:
    return legend_of(**{name: each.value for name, each in STRUCTURES.items()})


def _read(path: Path, image: Image, beside: Sequence[Path] = ()) -> Labels:
    try:
        labels = read_labels(image, [path, *beside], _legend(), {})
    except UserError as error:
        advice = f"Name the segments {', '.join(STRUCTURES)}."
        raise UserError(re.sub("Give them in site.yaml.*", advice, str(error))) from None
    if labels.notes:
        raise UserError(
            f"{' '.join(labels.notes)} Name the segments {', '.join(STRUCTURES)}, and save it again."
        )
    known = [BACKGROUND, *(each.value for each in STRUCTURES.values())]
    for label in labels.frames.values():
        if (strange := label[~np.isin(label, known)]).size:
            raise UserError(
                f"{path.name} holds the value {strange[0]}, which is no structure. Paint it over."
            )
    return labels


def _problem(path: Path, image: Image, frame: int, mask: np.ndarray) -> str | None:
    scan, volume = Scan("", UNKNOWN_PHASE, path, path), image.volume
    loaded = LabelledScan(
        scan, volume.voxels[frame], mask, mask, volume.spacing, labelled_slices(mask), legend=_legend()
    )
    return label_problem(loaded)
