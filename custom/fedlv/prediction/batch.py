"""Many scans into one folder. A bad scan gets its row, and no scan's output replaces another's."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

from fedlv.data.images.nifti import nifti_stem
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json, write_bytes, write_csv, write_json
from fedlv.measures.quality import Flag
from fedlv.prediction.dicom_seg import write_seg
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.predictor import Prediction, Predictor, scan_name
from fedlv.report.overlays import around_mask, overlay_sheet

_INDEX = ".inputs.json"
_SUFFIXES = {"mask": "_seg.nii.gz", "sheet": "_overlay.png", "ED": "_ED_seg.dcm", "ES": "_ES_seg.dcm"}


def predict(
    model: str | Path,
    scans: Iterable[str | Path],
    out: str | Path,
    *,
    device: str = "auto",
    on_scan: Callable[[Measurement], None] = lambda measurement: None,
) -> list[Measurement]:
    """Write each scan's files and its row of measurements.csv. Rows from earlier calls stay."""
    out, paths = Path(out), [Path(scan) for scan in scans]
    predictor = Predictor(model, device=device)
    claim_folder(out, "predict", outside=[path for path in paths if path.is_dir()])
    measurements = []
    with exclusive(out):
        index: dict[str, Any] = read_json(out / _INDEX) if (out / _INDEX).exists() else {}
        for path in paths:
            source = f"{predictor.checksum} {path.absolute().parent.resolve() / scan_name(path)}"
            plain = nifti_stem(Path(scan_name(path)))
            stem = index[source]["stem"] if source in index else _free_stem(plain, index)
            measurement = _predict_one(predictor, path, out, stem)
            if stem != plain:
                measurement = replace(measurement, flags=(*measurement.flags, f"saved_as: {stem}"))
            index[source] = {
                "stem": stem,
                "row": asdict(measurement) | {"flags": "; ".join(measurement.flags)},
            }
            write_json(out / _INDEX, index)
            columns = [field.name for field in fields(Measurement)]
            write_csv(out / "measurements.csv", columns, [entry["row"] for entry in index.values()])
            measurements.append(measurement)
            on_scan(measurement)
    return measurements


def _free_stem(wanted: str, index: dict[str, Any]) -> str:
    """Compared without case, as Windows and macOS compare file names."""
    taken = {entry["stem"].casefold() for entry in index.values()}
    stems = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(stem for stem in stems if stem.casefold() not in taken)


def _predict_one(predictor: Predictor, scan: Path, out: Path, stem: str) -> Measurement:
    files = {kind: out / f"{stem}{suffix}" for kind, suffix in _SUFFIXES.items()}
    try:
        for stale in files.values():
            stale.unlink(missing_ok=True)
        prediction = predictor(scan)
        _write_files(prediction, files)
    except Exception as error:  # whatever is wrong with one scan, the others still get their numbers
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return Measurement(scan_name(scan), flags=(f"{Flag.UNREADABLE}: {reason.removeprefix(f'{scan}: ')}",))
    return prediction.measurement


def _write_files(prediction: Prediction, files: dict[str, Path]) -> None:
    measurement, volume, mask = prediction.measurement, prediction.volume, prediction.mask
    prediction.save_mask(files["mask"])
    phases = {"ED": measurement.ed_frame, "ES": measurement.es_frame}
    frames = {phase: frame for phase, frame in phases.items() if frame is not None}
    if prediction.image.sources:
        for phase, frame in frames.items():
            write_seg(prediction.image, mask[frame], frame, phase, files[phase])
    strips = {
        name: around_mask(volume.voxels[frame], mask[frame], mask, volume.spacing)
        for name, frame in (frames or {"": 0}).items()
    }
    curve = prediction.curve if len(mask) > 1 else None
    write_bytes(files["sheet"], overlay_sheet(measurement.summary(), strips, curve=curve, marks=frames))
