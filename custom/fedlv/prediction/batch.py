"""Many studies into one folder. A bad one stops no other, and no result is ever replaced."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from pathlib import Path

from fedlv.errors import UserError
from fedlv.files import claim_folder
from fedlv.prediction.cohort import list_studies
from fedlv.prediction.correction_files import CorrectionFiles
from fedlv.prediction.decisions import locked_store, withdraw_if_changed
from fedlv.prediction.drafting import Drafter, Placer
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.predictor import Predictor
from fedlv.prediction.publishing import publish, scratch_folder
from fedlv.prediction.recognition import Recognizer
from fedlv.prediction.result import short_checksum
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.rows import write_table
from fedlv.prediction.studies import ImagingStudy
from fedlv.workers import in_order, workers_for

_TABLE_SHARE = 0.03  # of the time, at most, goes into keeping the table up to date while a batch runs


def predict(
    model: str | Path | Predictor,
    scans: Iterable[str | Path],
    out: str | Path,
    *,
    device: str = "auto",
    on_scan: Callable[[Measurement], None] = lambda measurement: None,
    on_progress: Callable[[str], None] = lambda line: None,
) -> list[Measurement]:
    """Write each study's files, its row of measurements.csv and review.html, and return the measurements.

    `scans` are files, folders and tables. A study that this model has measured in `out` is skipped.
    """
    out, paths = Path(out), [Path(scan) for scan in scans]
    predictor = model if isinstance(model, Predictor) else Predictor(model, device=device)
    claim_folder(out, "predict", outside=[path for path in paths if path.is_dir()])
    measurements, due = [], 0.0
    with locked_store(out, on_progress) as store:
        listed = list(list_studies(paths, out / ".dicom.json", on_progress))
        try:
            with (
                scratch_folder(out) as scratch,
                closing(_measure(store, predictor, listed, scratch, on_progress)) as outcomes,
            ):
                for number, (measurement, is_new) in enumerate(outcomes, 1):
                    measurements.append(measurement)
                    if is_new and (began := time.monotonic()) > due:
                        write_table(store, store.entries(), on_progress)
                        due = began + (time.monotonic() - began) / _TABLE_SHARE
                    done = "" if is_new else " (done earlier)"
                    on_progress(f"[{number}/{len(listed)}] {measurement.summary()}{done}")
                    on_scan(measurement)
        except BaseException:
            with suppress(OSError, UserError):  # the rows so far, unless the disk is full
                write_table(store, store.entries(), on_progress)
            raise
        for stem, problem in publish(store, on_progress).items():
            on_progress(f"{stem}: {problem}")
    if predictor.is_from_phantoms:
        on_progress("This model was trained on phantoms. Do not use its numbers for real scans.")
    return measurements


def _measure(
    store: ResultsStore,
    predictor: Predictor,
    listed: list[tuple[ImagingStudy, UserError | None]],
    scratch: Path,
    on_note: Callable[[str], None],
) -> Generator[tuple[Measurement, bool], None, None]:
    """Each study's measurement, in order, and whether it is new. Only unfinished ones go to the workers."""
    entries = store.entries()
    withdraw_if_changed(store, entries, CorrectionFiles.find(store), on_note)
    entries, model = store.entries(), short_checksum(predictor.checksum)
    own = (entry for entry in entries if entry.result.origin.model_checksum == model)
    drafter = Drafter(predictor, Recognizer(store.folder, own, predictor.method), scratch)
    placer, studies = Placer(store, drafter, entries), [study for study, _ in listed]
    stamps = ["" if error else _stamp(study) for study, error in listed]
    finished = drafter.recognizer.unread(studies, stamps)
    with store.writing():
        finished = {number: placer.keep(entry, studies[number]) for number, entry in finished.items()}
    first = {(study.input_path, stamps[number]): number for number, study in reversed([*enumerate(studies)])}
    wanted = sorted(number for number in first.values() if number not in finished and not listed[number][1])
    workers = workers_for(min(len(wanted), predictor.most_workers))
    placed: dict[int, Measurement] = {}
    with closing(in_order(lambda at: drafter.attempt(studies[at], stamps[at]), wanted, workers)) as drafts:
        for number, (study, error) in enumerate(listed):
            if number in finished:
                yield finished[number].present.measurement, False
            elif (earlier := first[study.input_path, stamps[number]]) in placed:  # it was given twice
                yield placed[earlier], False
            else:
                placed[number], is_new = placer.place(study, str(error) if error else next(drafts))
                yield placed[number], is_new


def _stamp(study: ImagingStudy) -> str:
    with suppress(UserError, OSError):  # reading it will say why
        return study.stamp()
    return ""
