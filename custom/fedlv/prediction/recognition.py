"""Finding a stored result from its images, and its images from the result. A path proves neither."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedlv.data.images import Image, read_image
from fedlv.errors import UserError
from fedlv.prediction.history import Entry
from fedlv.prediction.result import IMAGE, MASK
from fedlv.prediction.results_store import ResultsStore, connect
from fedlv.prediction.studies import ImagingStudy


class Recognizer:
    """The results that one model has in a folder. Within a batch, each can be one input's only."""

    def __init__(self, folder: Path, entries: Iterable[Entry], method: str) -> None:
        self._folder, self._method = folder, method
        self._by_mark: dict[str, list[Entry]] = defaultdict(list)
        self._claims: dict[int, str] = {}
        for entry in entries:
            result = entry.result
            if not (entry.present.is_whole or (folder / MASK.format(entry.stem)).exists()):
                continue  # an earlier release's, of which only the row is left
            # A result of an earlier release has no fingerprint, and may have no checksum.
            old = [] if result.identity.images else [result.origin.input_checksum, result.origin.input_path]
            for mark in filter(None, (result.stamp, result.identity.images, *old)):
                self._by_mark[mark].append(entry)

    def is_current(self, entry: Entry) -> bool:
        """Whether it need not be segmented again. What a reader has worked on outlasts an upgrade."""
        is_worked_on = entry.present.number or entry.decision or not entry.present.is_whole
        return entry.result.method == self._method or bool(
            is_worked_on and entry.result.origin.input_checksum
        )

    def unread(self, studies: Sequence[ImagingStudy], stamps: Sequence[str]) -> dict[int, Entry]:
        """The finished studies whose files are unchanged, by their place in the batch. None is read."""
        found: dict[int, Entry] = {}
        for may_have_moved in (False, True):
            for number, (study, stamp) in enumerate(zip(studies, stamps, strict=True)):
                same = [each for each in self._by_mark.get(stamp, ()) if self.is_current(each)]
                same = [each for each in same if may_have_moved or _is_at(each, study)]
                if number not in found and (entry := self.choose(study, same)):
                    found[number] = self.claim(entry, study)
        return found

    def showing(self, study: ImagingStudy, image: Image, fingerprint: str, checksum: str) -> list[Entry]:
        """The results that were made from these images."""
        old = {each.id: each for mark in (checksum, study.input_path) for each in self._by_mark.get(mark, ())}
        shown = (
            each
            for each in old.values()
            if not each.result.origin.input_checksum or each.result.was_made_from(image)
        )
        return [*self._by_mark.get(fingerprint, ()), *shown]

    def choose(self, study: ImagingStudy, alike: Iterable[Entry]) -> Entry | None:
        """Of results with the study's images, the one at its path, or else one whose input has moved."""
        free = [each for each in alike if self._claims.get(each.id, study.input_path) == study.input_path]
        free.sort(key=lambda each: not _is_at(each, study))
        return next((each for each in free if _is_at(each, study) or self._has_left(each, study)), None)

    def claim(self, entry: Entry, study: ImagingStudy) -> Entry:
        """Keep the result for this input."""
        self._claims[entry.id] = study.input_path
        return entry

    def _has_left(self, entry: Entry, study: ImagingStudy) -> bool:
        """Two inputs that both exist keep a row each, however alike. An export that grew is not two."""
        with connect(self._folder) as store:  # its own connection, as this may be a worker
            earlier = store.study(entry)
        one, other = Path(earlier.path), Path(study.path)
        is_nested = one.is_relative_to(other) or other.is_relative_to(one)
        if not earlier.exists() or (is_nested and study.kind != "pair" != earlier.kind):
            return True
        try:
            is_unchanged = entry.result.stamp and earlier.stamp() == entry.result.stamp
            return not (is_unchanged or entry.result.was_made_from(earlier.read()))
        except (UserError, OSError):
            return True


def _is_at(entry: Entry, study: ImagingStudy) -> bool:
    return entry.result.origin.input_path == study.input_path


def original_image(store: ResultsStore, entry: Entry, *, with_sources: bool = False) -> Image | None:
    """Its grey values, if they can still be had. The folder's copy is quicker, but has no DICOM sources."""
    readers = (_from_input, _from_copy) if with_sources else (_from_copy, _from_input)
    for read in readers:
        with suppress(UserError, OSError):
            if image := read(store, entry):
                return image
    return None


def _from_input(store: ResultsStore, entry: Entry) -> Image | None:
    study = store.study(entry)
    image = study.read()
    is_unchanged = entry.result.stamp and study.stamp() == entry.result.stamp
    return image if is_unchanged or entry.result.was_made_from(image) else None


def _from_copy(store: ResultsStore, entry: Entry) -> Image | None:
    if not entry.copies.held(store.folder, name := IMAGE.format(entry.stem)):
        return None
    blank, copy = entry.result.geometry.blank(), read_image(store.folder / name)
    fits = copy.volume.voxels.shape == blank.volume.voxels.shape
    return replace(blank, volume=replace(blank.volume, voxels=copy.volume.voxels)) if fits else None
