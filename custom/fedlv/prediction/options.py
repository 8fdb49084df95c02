"""Frames to choose and slices to drop, as `fedlv accept` spells them."""

import re
from collections.abc import Iterable, Iterator

from fedlv.anatomy import CAVITY
from fedlv.errors import UserError, suggest
from fedlv.prediction.history import Drop, Entry, ventricles
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.revision import Revision

Words = str | int | Iterable[str | int]  # one or several of an option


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
