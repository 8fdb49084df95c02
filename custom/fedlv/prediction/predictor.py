"""One model, applied to one scan at a time."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedlv.data.images import Image, read_image
from fedlv.data.images.volume import Volume
from fedlv.learning.device import choose_device
from fedlv.learning.inference import Segmenter
from fedlv.learning.package import Model
from fedlv.prediction.measurement import Measurement, measure


@dataclass(frozen=True)
class Prediction:
    """`mask` and `volume.voxels` are (frames, slices, rows, columns); `curve` is ml of cavity by frame."""

    measurement: Measurement
    mask: np.ndarray
    curve: np.ndarray
    volume: Volume
    image: Image

    def save_mask(self, path: str | Path) -> None:
        """Write a .nii.gz on the input's own grid."""
        self.image.grid.save_mask(self.mask, Path(path))


class Predictor:
    def __init__(self, model: str | Path, *, device: str = "auto") -> None:
        package = Model.load(Path(model))
        self.checksum = package.checksum()
        self._segmenter = Segmenter(package, choose_device(device))

    def __call__(self, scan: str | Path) -> Prediction:
        """Segment and measure a NIfTI file or a DICOM export. Raises `UserError` if it is unreadable."""
        path = Path(scan)
        image = read_image(path)
        volume, widths = image.volume, np.ones(image.volume.voxels.shape[1])
        segmentation = self._segmenter.segment(volume)
        measurement, curve = measure(scan_name(path), segmentation, volume.spacing, widths)
        return Prediction(measurement, segmentation.mask, curve, volume, image)


def scan_name(path: Path) -> str:
    """The name as given: '.' is spelt out, but a link is not followed."""
    return Path(os.path.normpath(path.absolute())).name
