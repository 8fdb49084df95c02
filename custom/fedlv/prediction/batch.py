"""Many scans into one folder. A bad scan stops no other, and nothing in the folder is ever replaced."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlv.data.images import read_image
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive
from fedlv.measures.quality import Flag
from fedlv.prediction.measurement import LEADING_COLUMNS, Measurement
from fedlv.prediction.outputs import MASK_SUFFIX, scan_stem, writers
from fedlv.prediction.predictor import Prediction, Predictor, scan_name
from fedlv.prediction.results import Origin, Result, ResultsFolder, short_checksum


def predict(
    model: str | Path | Predictor,
    scans: Iterable[str | Path],
    out: str | Path,
    *,
    device: str = "auto",
    on_scan: Callable[[Measurement], None] = lambda measurement: None,
) -> list[Measurement]:
    """Write each scan's files and its row of measurements.csv, and return the scans' measurements.

    A scan that this model has already measured in `out` is not segmented again.
    """
    out, paths = Path(out), [Path(scan) for scan in scans]
    predictor = model if isinstance(model, Predictor) else Predictor(model, device=device)
    claim_folder(out, "predict", outside=[path for path in paths if path.is_dir()])
    measurements = []
    with exclusive(out):
        folder = ResultsFolder(out)
        for path in paths:
            measurements.append(_predict_one(predictor, path, folder))
            on_scan(measurements[-1])
    return measurements


def _predict_one(predictor: Predictor, scan: Path, folder: ResultsFolder) -> Measurement:
    source = scan.absolute().parent.resolve() / scan_name(scan)
    origin = Origin(str(source), "", str(predictor.path), short_checksum(predictor.checksum))
    try:
        result = _complete_result(predictor, scan, origin, folder)
    except Exception as error:  # whatever is wrong with one scan, the others still get their numbers
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        flag = f"{Flag.UNREADABLE}: {reason.removeprefix(f'{scan}: ')}"
        failure = Measurement(scan_name(scan), flags=(flag,))
        folder.record_failure(origin, failure)
        return failure
    folder.record(result)
    return result.measurement


def _complete_result(predictor: Predictor, scan: Path, origin: Origin, folder: ResultsFolder) -> Result:
    """Find or make the scan's result, and write those of its files that are not there."""
    image = read_image(scan)
    origin = replace(origin, input_checksum=short_checksum(image.checksum()))
    earlier = [
        each
        for each in folder.results
        if (each.origin.input_path, each.origin.model_checksum) == (origin.input_path, origin.model_checksum)
        and each.origin.input_checksum in ("", origin.input_checksum)
    ]
    done = next((each for each in earlier if each.method == predictor.method), None)
    if done and all((folder.path / name).exists() for name in done.files):
        return done
    prediction = predictor.segment(image, scan)
    files, plain = writers(prediction), scan_stem(scan_name(scan))
    same = done or next((each for each in earlier if _is_same(each, prediction, folder.path)), None)
    stem = same.stem if same else folder.free_stem(plain, lambda stem: (stem + ending for ending in files))
    measurement = prediction.measurement
    if stem != plain:
        measurement = replace(measurement, flags=(*measurement.flags, f"{Flag.SAVED_AS}: {stem}"))
    result = Result(
        origin,
        done.measurement if done else measurement,
        stem,
        [stem + end for end in files],
        predictor.method,
    )
    folder.register(result)
    for ending, write in files.items():
        if not (folder.path / (stem + ending)).exists():
            write(folder.path / (stem + ending))
    return result


def _is_same(earlier: Result, prediction: Prediction, folder: Path) -> bool:
    """Whether another version of fedlv left just what this one would write, so that one row serves both."""
    try:
        stored = read_image(folder / (earlier.stem + MASK_SUFFIX))
    except UserError:
        return False
    before, now = earlier.measurement, prediction.measurement
    return (
        all(getattr(before, name) == getattr(now, name) for name in LEADING_COLUMNS if name != "flags")
        and set(now.flags) <= set(before.flags)
        and np.allclose(stored.affine, prediction.image.affine, atol=0.01)
        and np.array_equal(stored.volume.voxels, prediction.mask)
    )
