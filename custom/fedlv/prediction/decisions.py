"""`accept` and `remeasure`: a reader's decisions from the command line or from Python."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from fedlv.errors import UserError
from fedlv.files import MARKER, exclusive
from fedlv.migrations.predict_folder import migrate
from fedlv.prediction.correction_files import CorrectionFiles
from fedlv.prediction.corrections import changed_files, take_in
from fedlv.prediction.history import Entry, login_name
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.publishing import publish
from fedlv.prediction.result import MASK
from fedlv.prediction.results_store import ResultsStore, connect
from fedlv.prediction.revision import Words, decide, require_mask, with_options

Say = Callable[[str], None]


@dataclass
class Outcome:
    """The measurements that changed, how many studies are in accepted/, and each study's problem, if any."""

    renewed: list[Measurement] = field(default_factory=list)
    accepted: int = 0
    problems: list[str] = field(default_factory=list)


def require_results(folder: Path) -> None:
    """Refuse a folder that `predict` did not make."""
    if not ((folder / MARKER).is_file() and (folder / MARKER).read_text().strip() == "predict"):
        raise UserError(f"{folder} was not made by 'fedlv predict'. Give the folder that was its --out.")


@contextmanager
def locked_store(folder: Path, on_note: Say) -> Iterator[ResultsStore]:
    """The store of a results folder of any release, and the sole right to write that folder's files."""
    require_results(folder)
    with exclusive(folder):
        migrate(folder, on_note)
        with connect(folder) as store:
            yield store


def remeasure(out: str | Path, *, reader: str | None = None, on_progress: Say = lambda line: None) -> Outcome:
    """Take in every mask that was corrected in another program, and write the folder's files again."""
    outcome, problems = Outcome(), {}
    with locked_store(Path(out), on_progress) as store:
        entries = store.entries()
        files = CorrectionFiles.find(store)
        if unclaimed := files.unclaimed():
            on_progress(unclaimed)
        for before in entries:
            entry = take_in(store, before, files, reader or login_name())
            _report(before, entry, outcome, on_progress)
            try:
                require_mask(entry)
            except UserError as error:
                problems[entry.stem] = str(error)
            problems |= {entry.stem: entry.unread} if entry.unread else {}
        return _finish(store, outcome, problems, on_progress)


def accept(
    out: str | Path,
    names: str | Iterable[str],
    *,
    withdraw: bool = False,
    drop: Words = (),
    keep: Words = (),
    ed: Words = (),
    es: Words = (),
    reader: str | None = None,
    on_progress: Say = lambda line: None,
) -> Outcome:
    """Accept these studies' present masks, or `withdraw` that. A name is as in NAME_seg.nii.gz.

    First, `ed` and `es` choose frames, as in 7 or "rv:7". Then `drop` drops slices and `keep` counts them
    again, as in 1, "1:rv" or "1:lv:ES". Raises `UserError`, and changes nothing, if a name is no study's.
    """
    outcome, problems, reader = Outcome(), {}, reader or login_name()
    with locked_store(Path(out), on_progress) as store:
        entries = store.entries()
        named = _named(entries, [names] if isinstance(names, str) else names)
        files = CorrectionFiles.find(store)
        if unclaimed := files.unclaimed():
            on_progress(unclaimed)
        withdraw_if_changed(store, (each for each in entries if each.id not in named), files, on_progress)
        for before in named.values():
            try:
                entry = _as_its_mask_file(store, before, files, reader, withdraw=withdraw)
                with store.writing():
                    entry = with_options(
                        store, store.entry(entry.id), reader, ed=ed, es=es, drop=drop, keep=keep
                    )
                    entry = decide(store, entry, reader, accepted=not withdraw)
            except UserError as error:
                problems[before.stem] = str(error)
                continue
            if entry.present.number != before.present.number:
                outcome.renewed.append(entry.present.measurement)
            on_progress(
                f"{'Not accepted' if withdraw else 'Accepted'}: {entry.present.measurement.summary()}"
            )
        return _finish(store, outcome, problems, on_progress)


def withdraw_if_changed(
    store: ResultsStore, entries: Iterable[Entry], files: CorrectionFiles, say: Say
) -> None:
    """Take in the corrections of accepted studies, so that no command leaves 'yes' beside a changed mask."""
    for entry in (each for each in entries if each.accepted):
        _report(entry, take_in(store, entry, files, login_name()), Outcome(), say)


def _report(before: Entry, entry: Entry, outcome: Outcome, say: Say) -> None:
    if entry.present.number != before.present.number:
        outcome.renewed.append(entry.present.measurement)
        say(entry.present.measurement.summary())
    if before.accepted and not entry.accepted:
        say(f"{entry.stem}: the acceptance is withdrawn, as {entry.decision and entry.decision.reason}.")


def _finish(store: ResultsStore, outcome: Outcome, problems: dict[str, str], say: Say) -> Outcome:
    left_out = publish(store, say)
    outcome.accepted = sum(entry.accepted for entry in store.entries()) - len(left_out)
    outcome.problems = [f"{stem}: {problem}" for stem, problem in (left_out | problems).items()]
    return outcome


def _named(entries: Sequence[Entry], names: Iterable[str]) -> dict[int, Entry]:
    """The mask's file name does too, as a shell completes it, and so does another letter case."""
    by_name = {form.format(each.stem).casefold(): each for form in (MASK, "{}") for each in entries}
    found = {}
    for name in names:
        if not (entry := by_name.get(Path(name).name.casefold())):
            stems = get_close_matches(name, [each.stem for each in entries], 1, 0.4)
            hint = f" Did you mean '{stems[0]}'?" if stems else ""
            raise UserError(f"no study is named '{name}'. Give NAME as in NAME_seg.nii.gz.{hint}")
        found[entry.id] = entry
    return found


def _as_its_mask_file(
    store: ResultsStore, entry: Entry, files: CorrectionFiles, reader: str, *, withdraw: bool
) -> Entry:
    """NAME_seg.nii.gz is what the reader means. A correction in any other file has not been part of that."""
    waiting = [name for name in changed_files(store, entry, files) if name != MASK.format(entry.stem)]
    if not waiting:
        return take_in(store, entry, files, reader)
    with store.writing():
        entry = decide(
            store, store.entry(entry.id), reader, accepted=False, reason="a correction was not read"
        )
    if not withdraw:
        raise UserError(
            f"it cannot be accepted while a correction is unread. {entry.unread}"
            if entry.unread
            else f"{waiting[0]} has not been taken in. Run 'fedlv measure', and look at the result."
        )
    return entry
