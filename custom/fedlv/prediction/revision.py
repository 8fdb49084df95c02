"""Changing a study's mask. The editor, `accept` and `measure` all save and measure a change here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace

import numpy as np

from fedlv.anatomy import BACKGROUND, CAVITY, STRUCTURES, structures_named
from fedlv.data.images.image import Concern
from fedlv.errors import UserError, suggest
from fedlv.measures.quality import Flag
from fedlv.measures.volumes import Cycle
from fedlv.prediction.history import (
    UNKNOWN_FRAME,
    Decision,
    Drop,
    Entry,
    Version,
    frame_digest,
    now,
    ventricles,
)
from fedlv.prediction.measurement import EDITED, Measurement, measure_mask
from fedlv.prediction.result import MASK
from fedlv.prediction.results_store import ResultsStore, pack

_NOT_FROM_THE_MASK = (Flag.UNCERTAIN, Flag.AT_CROP_EDGE, Flag.SAVED_AS, Concern.PHASES_SWAPPED)

Words = str | int | Iterable[str | int]  # one or several of an option


def values_of(ventricle: str) -> list[int]:
    """The mask values that go when a slice of this ventricle is dropped."""
    walls = [each for each in STRUCTURES.values() if each.clean_up == "wall" and ventricle == CAVITY.name]
    return [each.value for each in (STRUCTURES[ventricle], *walls)]


def without(drawn: np.ndarray, drops: Iterable[Drop]) -> np.ndarray:
    """The mask that is measured."""
    mask = drawn.copy()
    for drop in drops:
        plane = mask[drop.frame, drop.slice]
        plane[np.isin(plane, values_of(drop.ventricle))] = BACKGROUND
    return mask


class Revision:
    """The present version, to change and then `save`, all within the store's `writing`.

    ED and ES stay where they are unless they are chosen, since those are the frames that were corrected.
    """

    def __init__(self, store: ResultsStore, entry: Entry) -> None:
        self.store, self.entry = store, entry
        self.drawn = store.mask(entry, entry.present.drawn)
        self.drops = set(entry.present.drops)
        self.cycles, self.chosen = entry.present.measurement.cycles, set(entry.present.chosen)
        self._touched: set[int] = set()

    def paint(self, frame: int, index: int, plane: np.ndarray) -> None:
        """Replace one slice as it is measured. A dropped ventricle counts again if the `plane` has it."""
        for drop in [each for each in self.drops if each[:2] == (frame, index)]:
            values, drawn = values_of(drop.ventricle), self.drawn[frame, index]
            if np.isin(plane, values).any():
                self.drops.remove(drop)
            else:
                plane = np.where(np.isin(drawn, values) & (plane == BACKGROUND), drawn, plane)
        self.drawn[frame, index] = plane
        self._touched.add(frame)

    def plane(self, frame: int, index: int) -> np.ndarray:
        """One slice as it is measured."""
        here = [Drop(0, 0, drop.ventricle) for drop in self.drops if drop[:2] == (frame, index)]
        return without(self.drawn[None, None, frame, index], here)[0, 0]

    def drop(self, drops: Iterable[Drop], *, dropped: bool = True) -> None:
        """Drop these, or count them again."""
        self.drops = self.drops | set(drops) if dropped else self.drops - set(drops)

    def choose(self, ventricle: str, phase: str, frame: int) -> None:
        """Make a frame the ventricle's ED or ES. If it was the other one, they change places."""
        if not 0 <= frame < len(self.drawn) or len(self.drawn) == 1:
            count = len(self.drawn)
            raise UserError(f"the frames are 0 to {count - 1}." if count > 1 else "it is not a cine.")
        planes = (self.plane(frame, index) for index in range(self.drawn.shape[1]))
        if not any(STRUCTURES[ventricle].value in plane for plane in planes):
            raise UserError(f"frame {frame} has no {STRUCTURES[ventricle].title}. Draw it first.")
        was = self.cycles.get(ventricle) or self._extremes(ventricle)
        own, other = (was.ed_frame, was.es_frame)[:: 1 if phase == "ED" else -1]
        self.cycles[ventricle] = Cycle(
            *(frame, own if other == frame else other)[:: 1 if phase == "ED" else -1]
        )
        self.chosen.add(ventricle)

    def _extremes(self, ventricle: str) -> Cycle:
        """Its fullest and emptiest frames, of those that have it."""
        counts = np.array([np.count_nonzero(frame == STRUCTURES[ventricle].value) for frame in self.drawn])
        return Cycle(int(counts.argmax()), int(np.where(counts, counts, counts.max() + 1).argmin()))

    def find_cycle(self, ventricle: str) -> None:
        """Let the ventricle's ED and ES be its fullest and emptiest frames again."""
        self.cycles.pop(ventricle, None)
        self.chosen.discard(ventricle)

    def save(self, reader: str, change: str, *, always: bool = False) -> Entry:
        """Store and measure it as a new version, unless nothing has changed."""
        present, mask = self.entry.present, without(self.drawn, self.drops)
        drawn, frames = [*present.drawn], [*present.frames]
        touched = self._touched | {drop.frame for drop in self.drops ^ set(present.drops)}
        for at in touched:
            drawn[at] = frame_digest(self.drawn[at])
            frames[at] = frame_digest(mask[at]) if any(d.frame == at for d in self.drops) else drawn[at]
        if any(
            digest == UNKNOWN_FRAME and at not in self._touched for at, digest in enumerate(present.frames)
        ):
            require_mask(self.entry)
        measurement = self._measured(mask, frames)
        is_same = (drawn, sorted(self.drops)) == (present.drawn, present.drops) and self.chosen <= {
            *present.chosen
        }
        if is_same and measurement.cycles == present.measurement.cycles and not always:
            return self.entry
        changed = [
            *((drawn[at], self.drawn[at]) for at in touched),
            *((frames[at], mask[at]) for at in touched),
        ]
        self.store.add_frames(pack(dict(changed).items()))
        version = Version(
            present.number + 1,
            frames,
            drawn,
            measurement,
            change,
            reader,
            drops=sorted(self.drops),
            chosen=sorted(self.chosen),
            undo=present.number if present.is_whole else None,
        )
        return self.store.add_version(self.entry, version)

    def _measured(self, mask: np.ndarray, frames: list[str]) -> Measurement:
        """The model's doubts and confidence stay: one corrected slice says nothing of the others."""
        result, model = self.entry.result, self.entry.model.measurement
        others = [name for name, each in STRUCTURES.items() if name not in result.structures]
        drawn = [name for name in others if (mask == STRUCTURES[name].value).any()]
        image, overruled = result.geometry.blank(), []
        if CAVITY.name in self.chosen:  # a reader who chooses ED and ES vouches that these are a heartbeat
            overruled = [str(note) for note in image.notes if note.spoils_the_beat]
            image = replace(image, notes=tuple(note for note in image.notes if not note.spoils_the_beat))
        found, _ = measure_mask(
            model.scan,
            mask,
            image,
            structures_named({CAVITY.name, *result.structures, *drawn}),
            result.acquisition,
            cycles=self.cycles,
            doubts=[doubt for doubt in model.doubts if doubt.flag in ("", *_NOT_FROM_THE_MASK)],
            base_first=result.base_first,
        )
        is_the_models = frames == self.entry.model.frames and found.cycles == model.cycles
        if is_the_models and found.others.get("bsa_m2") == model.others.get("bsa_m2"):
            return model
        changed = {at for at, digest in enumerate(frames) if digest != self.entry.model.frames[at]}
        if Flag.VOLUME_JUMP not in model.flags and changed <= {
            at for c in found.cycles.values() for at in astuple(c)
        }:
            found = _without_flag(
                found, Flag.VOLUME_JUMP
            )  # a reader corrects ED and ES, not their neighbours
        kept = [flag for flag in model.flags if flag.startswith(_NOT_FROM_THE_MASK)]
        confidence = {name: value for name, value in model.others.items() if name.endswith("confidence")}
        flags = dict.fromkeys([*overruled, *found.flags, *kept, *[EDITED] * (not is_the_models)])
        return replace(found, flags=tuple(flags), others={**found.others, **confidence}, series=model.series)


def _without_flag(measurement: Measurement, flag: str) -> Measurement:
    flags = tuple(each for each in measurement.flags if not each.startswith(flag))
    return replace(
        measurement, flags=flags, doubts=tuple(each for each in measurement.doubts if each.flag != flag)
    )


def go_back(store: ResultsStore, entry: Entry, number: int, reader: str, step: str = "") -> Entry:
    """Make an earlier version the present one, as a new version. `step` is 'undo', 'redo' or empty."""
    wanted, present = store.version(entry, number), entry.present
    if not wanted.is_whole:
        raise UserError(f"version {number} was saved over before this release, which keeps them all.")
    if number == present.number:
        return entry
    undo = wanted.undo if step == "undo" else present.number
    redo = {"undo": present.number, "redo": wanted.redo}.get(step)
    change = f"went back to version {number}" if number else "went back to the model's mask"
    version = replace(wanted, number=present.number + 1, change=change, reader=reader, time=now())
    return store.add_version(entry, replace(version, undo=undo, redo=redo))


def decide(store: ResultsStore, entry: Entry, reader: str, *, accepted: bool, reason: str = "") -> Entry:
    """Accept the present version, or withdraw that. Call it within the store's `writing`."""
    if accepted:
        require_mask(entry)
        if entry.unread:
            raise UserError(f"it cannot be accepted while a correction is unread. {entry.unread}")
        if entry.present.measurement.failed:
            raise UserError("it has no numbers, so it cannot be accepted. Correct its mask first.")
    if accepted == entry.accepted:
        return entry
    return store.decide(entry, Decision(entry.present.number, accepted, reader, reason))


def require_mask(entry: Entry) -> None:
    """Refuse a study whose mask could not be read when its folder was migrated."""
    if not entry.present.is_whole:
        raise UserError(
            entry.unread
            or f"its mask is missing. Restore {MASK.format(entry.stem)}, and run 'fedlv measure'."
        )


def with_options(
    store: ResultsStore,
    entry: Entry,
    reader: str,
    *,
    ed: Words = (),
    es: Words = (),
    drop: Words = (),
    keep: Words = (),
) -> Entry:
    """The study after these choices, as one new version. Frames are chosen first."""
    ed, es, drop, keep = map(_words, (ed, es, drop, keep))
    if not (ed or es or drop or keep):
        return entry
    revision = Revision(store, entry)
    for phase, word in [*(("ED", each) for each in ed), *(("ES", each) for each in es)]:
        ventricle, _, frame = word.rpartition(":")
        if not frame.isdecimal():
            raise UserError(f"'{word}' is no frame. Give its number from 0, as in 7 or rv:7.")
        revision.choose(_ventricle(ventricle or CAVITY.name), phase, int(frame))
    for word, dropped in [*((each, False) for each in keep), *((each, True) for each in drop)]:
        revision.drop(_drops(revision, word), dropped=dropped)
    given = {"ED": ed, "ES": es, "dropped": drop, "kept": keep}
    return revision.save(
        reader, "; ".join(f"{name} {' '.join(each)}" for name, each in given.items() if each)
    )


def _words(option: Words) -> list[str]:
    given = [option] if isinstance(option, str | int) else option
    return [word for each in given for word in re.split(r"[\s,;]+", str(each).lower()) if word]


def _ventricle(name: str) -> str:
    if name not in ventricles():
        raise UserError(f"'{name}' is no ventricle. {suggest(name, ventricles())}")
    return name


def _drops(revision: Revision, word: str) -> Iterator[Drop]:
    """SLICE, then a ventricle, a phase or frame, or both. What is not named is all of them."""
    number, *parts = word.split(":")
    count, slices = revision.drawn.shape[:2]
    if not (number.isdecimal() and 1 <= int(number) <= slices):
        raise UserError(f"'{word}' is no slice. They are 1 to {slices} from the base, as in 1 or 1:lv:ES.")
    moments = [part for part in parts if part in ("ed", "es") or part.isdecimal()]
    for name in [_ventricle(part) for part in parts if part not in moments] or ventricles():
        cycle = revision.cycles.get(name) or revision.cycles.get(CAVITY.name)
        phases: dict[str, int] = {"ed": cycle.ed_frame, "es": cycle.es_frame} if cycle else {}
        phases |= {each: int(each) for each in moments if each.isdecimal()}
        frames = [phases[each] for each in moments if each in phases]
        if len(frames) < len(moments) or any(frame >= count for frame in frames):
            raise UserError(f"'{word}' names a phase or frame that it does not have. Leave that part out.")
        index = revision.entry.result.slice_index(int(number))
        yield from (Drop(frame, index, name) for frame in frames or range(count))
