"""The files that one prediction is saved as."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedlv.files import write_bytes
from fedlv.prediction.dicom_seg import seg_series, write_seg
from fedlv.prediction.predictor import Prediction
from fedlv.prediction.records import MASK
from fedlv.report.beat import beat_script
from fedlv.report.overlays import around_mask, overlay_sheet

IMAGE, OVERLAY, BEAT = "{}_image.nii.gz", "{}_overlay.png", "review/{}.js"


def writers(prediction: Prediction, *, with_image: bool) -> dict[str, Callable[[Path], None]]:
    """For each file, its name with {} for the stem, and the function that writes it. The mask comes first."""
    image = prediction.image
    files: dict[str, Callable[[Path], None]] = {
        MASK: prediction.save_mask,
        OVERLAY: partial(_write_overlay, prediction),
        BEAT: partial(_write_beat, prediction),
    }
    if with_image:
        files[IMAGE] = partial(image.grid.save_image, image.volume.voxels)
    for phase, frame in prediction.measurement.phases.items():
        for name, sources in seg_series(image, frame).items():
            files[f"{{}}_{phase}{name}_seg.dcm"] = partial(
                write_seg, image, sources, prediction.mask[frame], prediction.structures, phase
            )
    return files


def _write_overlay(prediction: Prediction, path: Path) -> None:
    image, phases, order = prediction.image, prediction.measurement.phases, prediction.base_to_apex
    voxels, mask = image.volume.voxels[:, order], prediction.mask[:, order]
    fullest = int(prediction.curve.argmax())
    shown = phases or {f"frame {fullest}" if len(mask) > 1 else "": fullest}
    strips = {
        name: around_mask(voxels[frame], mask[frame], mask, image.volume.spacing, image.affine)
        for name, frame in shown.items()
    }
    curve = prediction.curve if len(mask) > 1 else None
    title, times = prediction.measurement.summary(), prediction.acquisition.times_ms
    write_bytes(path, overlay_sheet(title, strips, curve=curve, marks=phases, times_ms=times))


def _write_beat(prediction: Prediction, path: Path) -> None:
    script = beat_script(
        prediction.image,
        prediction.mask,
        prediction.structures,
        order=prediction.base_to_apex,
        times_ms=prediction.acquisition.times_ms,
        thickness=prediction.measurement.wall_mm,
    )
    write_bytes(path, script)
