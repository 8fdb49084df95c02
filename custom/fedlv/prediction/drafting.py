"""Drafting a batch's results side by side, and giving each its place in the store and the folder."""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from fedlv.errors import UserError
from fedlv.measures.quality import Flag
from fedlv.prediction.copies import Copies, Copy
from fedlv.prediction.history import Entry, Version, frame_digest
from fedlv.prediction.measurement import LEADING_COLUMNS, Measurement
from fedlv.prediction.outputs import Outputs
from fedlv.prediction.predictor import Predictor
from fedlv.prediction.publishing import move_in
from fedlv.prediction.recognition import Recognizer
from fedlv.prediction.result import Geometry, Origin, Result, short_checksum
from fedlv.prediction.results_store import ResultsStore, pack
from fedlv.prediction.revision import Revision
from fedlv.prediction.rows import failure_row, failures
from fedlv.prediction.studies import ImagingStudy

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

_MAX_STEM_BYTES = 200  # with the longest ending, a name stays under the usual limit of 255


@dataclass(frozen=True)
class Draft:
    """A study as it was read, with the stored results `alike` that have its images.

    If none of those will do, it has the `model`'s version, with its `frames` for the store, and its `files`
    by their names with {} for the stem.
    """

    result: Result
    alike: list[Entry]
    model: Version | None = None
    frames: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, tuple[Path, Copy]] = field(default_factory=dict)


@dataclass(frozen=True)
class Drafter:
    """Writes only in `scratch`."""

    predictor: Predictor
    recognizer: Recognizer
    scratch: Path

    def origin(self, study: ImagingStudy, checksum: str = "") -> Origin:
        """Where the study's row comes from."""
        return Origin(
            study.input_path, checksum, str(self.predictor.path), short_checksum(self.predictor.checksum)
        )

    def attempt(self, study: ImagingStudy, stamp: str) -> Draft | str:
        """A draft, or why the study cannot be measured. A full disk is no fault of a study, and is raised."""
        try:
            return self._draft(study, stamp)
        except Exception as error:  # whatever is wrong with one study, the others still get their numbers
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise
            return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"

    def _draft(self, study: ImagingStudy, stamp: str) -> Draft:
        image, recognizer = study.read(), self.recognizer
        identity, checksum = study.identity(image), short_checksum(image.checksum())
        alike = recognizer.showing(study, image, identity.images, checksum)
        origin, method = self.origin(study, checksum), self.predictor.method
        result = Result(
            "", origin, Geometry.of(image), True, [], study.acquisition(image), identity, method, stamp
        )
        if recognizer.choose(study, filter(recognizer.is_current, alike)):
            return Draft(result, alike)
        prediction = self.predictor.segment(image, study)
        result = replace(
            result,
            geometry=Geometry.of(prediction.image),
            base_first=prediction.base_first,
            structures=[structure.name for structure in prediction.structures],
        )
        outputs = Outputs(result, prediction.image, prediction.mask, prediction.measurement)
        files, own = {}, Path(mkdtemp(dir=self.scratch))
        for name, write in outputs.writers(with_image=bool(image.sources) or study.kind == "pair").items():
            write(path := own / name.format("draft"))
            files[name] = path, Copy.of(path, 0)
        digests = [frame_digest(frame) for frame in prediction.mask]
        model = Version(0, digests, digests, prediction.measurement, "the model's mask")
        return Draft(result, alike, model, pack(zip(digests, prediction.mask, strict=True)), files)


class Placer:
    """Adds to the store, and replaces nothing in it. `entries` are those that it had when the batch began."""

    def __init__(self, store: ResultsStore, drafter: Drafter, entries: list[Entry]) -> None:
        self._store, self._drafter, self._count = store, drafter, len(entries)
        self._failures = failures(store)
        self._measured = {entry.result.origin.input_path for entry in entries}
        self._stems = {entry.stem.casefold() for entry in entries}
        self._names = {name.casefold() for name in os.listdir(store.folder)}  # noqa: PTH208
        self._names |= {name.casefold() for entry in entries for name in entry.copies.written}

    def keep(self, entry: Entry, study: ImagingStudy, found: Result | None = None) -> Entry:
        """A finished study stays as it is, but for where it lies and what was `found` on reading it."""
        before = entry.result
        found = found or replace(before, identity=replace(before.identity, subject=study.subject))
        body = {name: getattr(found.acquisition, name) for name in ("height_m", "weight_kg")}
        checksum = before.origin.input_checksum or found.origin.input_checksum
        result = replace(
            before,
            origin=replace(before.origin, input_path=study.input_path, input_checksum=checksum),
            acquisition=replace(before.acquisition, **{name: each for name, each in body.items() if each}),
            identity=found.identity,
            method=found.method,
            stamp=found.stamp,
        )
        self._drafter.recognizer.claim(entry, study)
        self._succeed(study)
        if result == before:
            return entry
        with self._store.writing():
            entry = self._store.relocate(entry, result, study)
            if result.acquisition != before.acquisition:
                entry = self._indexed_anew(entry)
        return entry

    def place(self, study: ImagingStudy, draft: Draft | str) -> tuple[Measurement, bool]:
        """The study's measurement, and whether that is new."""
        if isinstance(draft, str):
            return self._fail(study, draft), True
        recognizer, model = self._drafter.recognizer, draft.model
        same = (each for each in draft.alike if recognizer.is_current(each) or _is_same(each.model, model))
        if entry := recognizer.choose(study, same):
            if model and not recognizer.is_current(entry):
                entry = self._flagged_anew(entry, model.measurement)
            return self.keep(entry, study, draft.result).present.measurement, False
        if not model:  # another input of this batch has claimed the result since
            return self.place(study, self._drafter.attempt(study, draft.result.stamp))
        stem = self._free_stem(study.stem, draft.files)
        if stem != study.stem:
            flags = (*model.measurement.flags, f"{Flag.SAVED_AS}: {stem}")
            model = replace(model, measurement=replace(model.measurement, flags=flags))
        paths = {name.format(stem): path for name, (path, _) in draft.files.items()}
        new = {name.format(stem): copy for name, (_, copy) in draft.files.items()}
        with self._store.writing():  # before its files, so that the next command completes it after a kill
            self._store.add_frames(draft.frames)
            copies = Copies({name: [copy] for name, copy in new.items()})
            entry = self._store.add(replace(draft.result, stem=stem), study, model, copies)
            self._succeed(study)
        self._count += 1
        self._stems.add(stem.casefold())
        self._names |= {name.casefold() for name in paths}
        move_in(self._store, entry.id, paths, new)
        return model.measurement, True

    def _flagged_anew(self, entry: Entry, today: Measurement) -> Entry:
        """A newer fedlv may doubt the same mask for more reasons. A second row would count it twice."""
        before = entry.model.measurement
        known = {flag.partition(":")[0] for flag in before.flags}
        if not (flags := [flag for flag in today.flags if flag.partition(":")[0] not in known]):
            return entry
        return self._store.reflag(entry, (*before.flags, *flags), today.doubts)

    def _indexed_anew(self, entry: Entry) -> Entry:
        """A height or weight changes the numbers, but not the mask, so an acceptance is carried over."""
        store, decision = self._store, entry.decision if entry.accepted else None
        entry = Revision(store, entry).save("", "the height or weight changed", always=True)
        return store.decide(entry, replace(decision, version=entry.present.number)) if decision else entry

    def _free_stem(self, wanted: str, forms: Iterable[str]) -> str:
        """`wanted`, or that with a number. Names are compared without case, as Windows and macOS do."""
        while len(os.fsencode(wanted)) > _MAX_STEM_BYTES:
            wanted = wanted[:-1]
        stems = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(
            stem
            for stem in stems
            if stem.casefold() not in self._stems
            and self._names.isdisjoint(form.format(stem).casefold() for form in forms)
        )

    def _fail(self, study: ImagingStudy, reason: str) -> Measurement:
        """An input that is gone leaves its earlier row as it is. Any other gets a row that says why."""
        flag = f"{Flag.UNREADABLE}: {reason.removeprefix(f'{study.path}: ')}"
        if study.exists() or study.input_path not in self._measured:
            after = self._failures.get(study.input_path, {}).get("after", self._count)
            row = failure_row(study.name, flag, self._drafter.origin(study), after=after)
            if row != self._failures.get(study.input_path):
                self._failures[study.input_path] = row
                self._store.keep("failures", self._failures)
        return Measurement(study.name, flags=(flag,))

    def _succeed(self, study: ImagingStudy) -> None:
        if self._failures.pop(study.input_path, None):
            self._store.keep("failures", self._failures)


def _is_same(earlier: Version, model: Version | None) -> bool:
    """Whether another version of fedlv left the same mask and numbers, so that one row serves both."""
    names = [name for name in LEADING_COLUMNS if name not in ("scan", "flags")]
    return bool(
        model
        and earlier.frames == model.frames
        and all(getattr(earlier.measurement, name) == getattr(model.measurement, name) for name in names)
    )
