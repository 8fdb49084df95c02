"""One model, applied to one scan at a time."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedlv import __version__
from fedlv.anatomy import Structure
from fedlv.data.images import Image, read_image
from fedlv.data.images.mixed_axes import check_axes, order_notes
from fedlv.data.images.volume import Volume
from fedlv.errors import UserError
from fedlv.learning.device import choose_device
from fedlv.learning.inference import Segmenter
from fedlv.learning.package import Model
from fedlv.prediction.measurement import Measurement, measure


@dataclass(frozen=True)
class Prediction:
    """`mask` and `volume.voxels` are (frames, slices, rows, columns); `curve` is ml of cavity by frame.

    `structures` are those that the model can segment.
    """

    measurement: Measurement
    mask: np.ndarray
    curve: np.ndarray
    image: Image
    structures: tuple[Structure, ...]

    @property
    def volume(self) -> Volume:
        """The grey values that were segmented, with their spacing."""
        return self.image.volume

    def save_mask(self, path: str | Path) -> None:
        """Write a .nii.gz on the input's own grid."""
        self.image.grid.save_mask(self.mask, Path(path))


class Predictor:
    """A model package, loaded once on its `device`. Calling it writes nothing."""

    def __init__(self, model: str | Path, *, device: str = "auto") -> None:
        package = Model.load(Path(model))
        self.path = Path(model).resolve()
        self.checksum = package.checksum()
        # The same weights give other masks under another description, or in another version of fedlv.
        self.method = (
            f"{__version__} {hashlib.sha256(package.description.model_dump_json().encode()).hexdigest()}"
        )
        self.device = choose_device(device)
        self._segmenter = Segmenter(package, self.device)

    def __call__(self, scan: str | Path) -> Prediction:
        """Segment and measure an image file or a DICOM export. Raises `UserError` if it is unreadable."""
        return self.segment(read_image(Path(scan)), Path(scan))

    def segment(self, image: Image, scan: Path) -> Prediction:
        """Segment and measure the image that was read from `scan`."""
        if not image.sources:
            try:
                check_axes(image.volume)
            except UserError as error:
                raise UserError(f"{scan}: {error}") from None
        if not any(note.spoils_the_beat for note in image.notes):
            image = replace(image, notes=(*image.notes, *order_notes(image.volume)))
        segmentation, structures = self._segmenter.segment(image.volume), self._segmenter.structures
        measurement, curve = measure(scan_name(scan), segmentation, image, structures)
        return Prediction(measurement, segmentation.mask, curve, image, structures)


def scan_name(path: Path) -> str:
    """The name as given: '.' is spelt out, but a link is not followed."""
    return Path(os.path.normpath(path.absolute())).name
