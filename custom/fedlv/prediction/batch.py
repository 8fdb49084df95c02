"""Many studies into one folder. A bad one stops no other, and no result is ever replaced."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive
from fedlv.measures.quality import Flag
from fedlv.prediction.cohort import find_studies, read_ahead
from fedlv.prediction.dicom_cohort import DicomIndex
from fedlv.prediction.drafts import Draft, Drafter
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.predictor import Predictor
from fedlv.prediction.records import MASK, Result, mask_stamp
from fedlv.prediction.results import ResultsFolder
from fedlv.prediction.review import write_review
from fedlv.prediction.studies import Study
from fedlv.workers import in_order, workers_for

_Listed = tuple[Study, UserError | None]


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
    measurements = []
    with exclusive(out), _scratch(out / ".drafts") as scratch:
        drafter = Drafter(predictor, ResultsFolder(out), scratch)
        studies = list(_studies(paths, DicomIndex(out / ".dicom.json"), on_progress))
        workers = workers_for(len(studies), predictor.device.type)
        with closing(in_order(partial(_attempt, drafter), studies, workers)) as outcomes:
            for number, ((study, _), outcome) in enumerate(zip(studies, outcomes, strict=True), 1):
                measurement, is_new = _record(drafter, study, outcome)
                measurements.append(measurement)
                on_progress(
                    f"[{number}/{len(studies)}] {measurement.summary()}{'' if is_new else ' (done earlier)'}"
                )
                on_scan(measurement)
        write_review(drafter.folder)
    return measurements


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """It has one name, so that the next batch clears away what a killed one left."""
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _studies(paths: list[Path], dicom: DicomIndex, on_note: Callable[[str], None]) -> Iterator[_Listed]:
    """A folder or table that cannot be listed is one study, which fails."""
    read_ahead(paths, dicom)
    for path in paths:
        try:
            yield from [(study, None) for study in find_studies(path, dicom, on_note)]
        except UserError as error:
            yield Study.of(path), error


def _attempt(drafter: Drafter, listed: _Listed) -> Draft | Result | str:
    study, unlisted = listed
    try:
        return _reason(unlisted) if unlisted else drafter.draft(study)
    except Exception as error:  # whatever is wrong with one study, the others still get their numbers
        return _reason(error)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def _record(drafter: Drafter, study: Study, outcome: Draft | Result | str) -> tuple[Measurement, bool]:
    """Give the outcome its files and its row. Also says whether it is new."""
    folder, is_new = drafter.folder, False
    if isinstance(outcome, Draft):
        # The same study may have come earlier in this batch.
        finished = drafter.finished(study, outcome.result.origin.input_checksum)
        try:
            with _scratch(outcome.files[MASK].parent):
                outcome, is_new = finished or _placed(outcome, folder), not finished
        except OSError as error:  # such as a name that is too long
            outcome = _reason(error)
    if isinstance(outcome, str):
        failure = Measurement(
            study.name, flags=(f"{Flag.UNREADABLE}: {outcome.removeprefix(f'{study.path}: ')}",)
        )
        folder.record_failure(drafter.origin(study), failure, is_gone=not Path(study.path).exists())
        return failure, True
    if outcome != folder.results[outcome.stem]:
        folder.register(outcome)
    folder.record(outcome)
    return outcome.measurement, is_new


def _placed(draft: Draft, folder: ResultsFolder) -> Result:
    """Move in each of the draft's files that the folder lacks."""
    wanted, measurement = draft.result.study.stem, draft.result.measurement
    stem = draft.result.stem or folder.free_stem(
        wanted, lambda stem: (name.format(stem) for name in draft.files)
    )
    if stem != wanted:
        measurement = replace(measurement, flags=(*measurement.flags, f"{Flag.SAVED_AS}: {stem}"))
    files = {name.format(stem): path for name, path in draft.files.items()}
    result = replace(draft.result, stem=stem, files=[*files], measurement=measurement, predicted=measurement)
    folder.register(result)  # before its files, so that a rerun completes it after a kill
    mask = folder.path / MASK.format(stem)
    is_ours = not mask.exists()
    for name, path in files.items():
        if not (target := folder.path / name).exists():
            target.parent.mkdir(exist_ok=True)
            shutil.move(path, target)
    # The stamp spares `measure` from reading the mask until it changes.
    return replace(result, mask_stamp=mask_stamp([mask])) if is_ours else result
