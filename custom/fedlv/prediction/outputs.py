"""The files that one prediction is saved as."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedlv.data.images.itk import ITK_SUFFIX
from fedlv.data.images.nifti import nifti_stem
from fedlv.files import write_bytes
from fedlv.prediction.dicom_seg import seg_series, write_seg
from fedlv.prediction.predictor import Prediction
from fedlv.report.overlays import around_mask, overlay_sheet

MASK_SUFFIX = "_seg.nii.gz"


def scan_stem(name: str) -> str:
    """A scan's name without the ending of its format."""
    return ITK_SUFFIX.sub("", nifti_stem(Path(name)))


def writers(prediction: Prediction) -> dict[str, Callable[[Path], None]]:
    """For each file, the ending of its name and the function that writes it. The mask comes first."""
    image = prediction.image
    files: dict[str, Callable[[Path], None]] = {
        MASK_SUFFIX: prediction.save_mask,
        "_overlay.png": partial(_write_overlay, prediction),
    }
    if image.sources:
        files["_image.nii.gz"] = partial(image.grid.save_image, image.volume.voxels)
        for phase, frame in prediction.measurement.phases.items():
            for name, sources in seg_series(image, frame).items():
                files[f"_{phase}{name}_seg.dcm"] = partial(
                    write_seg, image, sources, prediction.mask[frame], prediction.structures, phase
                )
    return files


def _write_overlay(prediction: Prediction, path: Path) -> None:
    image, mask, phases = prediction.image, prediction.mask, prediction.measurement.phases
    fullest = int(prediction.curve.argmax())
    shown = phases or {f"frame {fullest}" if len(mask) > 1 else "": fullest}
    strips = {
        name: around_mask(image.volume.voxels[frame], mask[frame], mask, image.volume.spacing, image.affine)
        for name, frame in shown.items()
    }
    curve = prediction.curve if len(mask) > 1 else None
    write_bytes(path, overlay_sheet(prediction.measurement.summary(), strips, curve=curve, marks=phases))
