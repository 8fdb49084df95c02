"""Many studies into one folder. A bad one stops no other, and no result is ever replaced."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlv.data.images import read_image
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive
from fedlv.measures.quality import Flag
from fedlv.prediction.cohort import find_studies
from fedlv.prediction.dicom_cohort import DicomIndex
from fedlv.prediction.measurement import LEADING_COLUMNS, Measurement
from fedlv.prediction.outputs import writers
from fedlv.prediction.predictor import Prediction, Predictor
from fedlv.prediction.records import MASK, Origin, Result, frame_checksums, mask_stamp, short_checksum
from fedlv.prediction.results import ResultsFolder
from fedlv.prediction.review import write_review
from fedlv.prediction.studies import Study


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
    with exclusive(out):
        folder = ResultsFolder(out)
        studies = list(_studies(paths, DicomIndex(out / ".dicom.json"), on_progress))
        for number, (study, error) in enumerate(studies, 1):
            measurement, is_new = _predict_one(predictor, study, error, folder)
            measurements.append(measurement)
            on_progress(
                f"[{number}/{len(studies)}] {measurement.summary()}{'' if is_new else ' (done earlier)'}"
            )
            on_scan(measurement)
        write_review(folder)
    return measurements


def _studies(
    paths: list[Path], dicom: DicomIndex, on_note: Callable[[str], None]
) -> Iterator[tuple[Study, UserError | None]]:
    """A folder or table that cannot be listed is one study, which fails."""
    for path in paths:
        try:
            yield from [(study, None) for study in find_studies(path, dicom, on_note)]
        except UserError as error:
            yield Study.of(path), error


def _predict_one(
    predictor: Predictor, study: Study, unlisted: UserError | None, folder: ResultsFolder
) -> tuple[Measurement, bool]:
    origin = Origin(study.input_path, "", str(predictor.path), short_checksum(predictor.checksum))
    try:
        if unlisted:
            raise unlisted
        result, is_new = _complete_result(predictor, study, origin, folder)
    except Exception as error:  # whatever is wrong with one study, the others still get their numbers
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        failure = Measurement(
            study.name, flags=(f"{Flag.UNREADABLE}: {reason.removeprefix(f'{study.path}: ')}",)
        )
        folder.record_failure(origin, failure, is_gone=not Path(study.path).exists())
        return failure, True
    folder.record(result)
    return result.measurement, is_new


def _complete_result(
    predictor: Predictor, study: Study, origin: Origin, folder: ResultsFolder
) -> tuple[Result, bool]:
    """Find or make the study's result and any missing file of it. Also says whether the model ran."""
    stamp = study.stamp()
    earlier = [
        each
        for each in folder.results.values()
        if (each.origin.input_path, each.origin.model_checksum) == (origin.input_path, origin.model_checksum)
        and (each.study.height_m, each.study.weight_kg) == (study.height_m, study.weight_kg)
        # The model's mask must never take the place of a corrected one that was accepted.
        and (not each.measurement.edited or (folder.path / each.files[0]).exists())
    ]
    whole = [each for each in earlier if each.method == predictor.method and _is_whole(each, folder.path)]
    if unchanged := next((each for each in whole if stamp and each.input_stamp == stamp), None):
        return unchanged, False
    image = study.read()
    origin = replace(origin, input_checksum=short_checksum(image.checksum()))
    if touched := next((each for each in whole if each.origin.input_checksum == origin.input_checksum), None):
        folder.register(replace(touched, study=study, input_stamp=stamp))
        return touched, False
    prediction = predictor.segment(image, study)
    files = writers(prediction, with_image=bool(image.sources) or study.kind == "pair")
    same = (
        each.stem
        for each in earlier
        if each.origin.input_checksum in ("", origin.input_checksum)
        and (each.method == predictor.method or _is_same(each, prediction, folder.path))
    )
    stem = next(same, None) or folder.free_stem(
        study.stem, lambda stem: (name.format(stem) for name in files)
    )
    result = _result_of(prediction, study, origin, stem, [name.format(stem) for name in files])
    # Registered before its files are written, so that a rerun completes it after a kill.
    folder.register(result := replace(result, method=predictor.method, input_stamp=stamp))
    mask = folder.path / MASK.format(stem)
    is_ours = not mask.exists()
    for name, write in files.items():
        if not (folder.path / name.format(stem)).exists():
            write(folder.path / name.format(stem))
    if is_ours:  # so `measure` need not read it until it changes
        folder.register(result := replace(result, mask_stamp=mask_stamp([mask])))
    return result, True


def _result_of(prediction: Prediction, study: Study, origin: Origin, stem: str, files: list[str]) -> Result:
    measurement, image, frames = prediction.measurement, prediction.image, frame_checksums(prediction.mask)
    if stem != study.stem:
        measurement = replace(measurement, flags=(*measurement.flags, f"{Flag.SAVED_AS}: {stem}"))
    return Result(
        study,
        origin,
        measurement,
        stem,
        files,
        acquisition=prediction.acquisition,
        structures=[structure.name for structure in prediction.structures],
        notes=[[note.flag, note.cause] for note in image.notes],
        affine=image.affine.tolist(),
        shape=list(prediction.mask.shape),
        base_first=prediction.base_first,
        predicted_frames=frames,
        measured_frames=frames,
        predicted=measurement,
    )


def _is_whole(result: Result, folder: Path) -> bool:
    """What is missing of a corrected result is for `measure` to write."""
    return result.measurement.edited or all((folder / name).exists() for name in result.files)


def _is_same(earlier: Result, prediction: Prediction, folder: Path) -> bool:
    """Whether another version of fedlv left just what this one would write, so that one row serves both."""
    try:
        stored = read_image(folder / MASK.format(earlier.stem))
    except UserError:
        return False
    before, now = earlier.measurement, prediction.measurement
    return (
        all(getattr(before, name) == getattr(now, name) for name in LEADING_COLUMNS if name != "flags")
        and set(now.flags) <= set(before.flags)
        and np.allclose(stored.affine, prediction.image.affine, atol=0.01)
        and np.array_equal(stored.volume.voxels, prediction.mask)
    )
