"""One model, applied to one scan at a time."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedlv import __version__
from fedlv.anatomy import CAVITY, Structure
from fedlv.data.images import Image, read_image
from fedlv.data.images.image import Volume
from fedlv.data.images.mixed_axes import check_axes, check_taper, order_notes
from fedlv.errors import UserError
from fedlv.learning.package import Model
from fedlv.measures.heartbeat import cine_notes
from fedlv.measures.volumes import base_comes_first
from fedlv.prediction.measurement import Measurement, measure_mask
from fedlv.prediction.studies import Acquisition, ImagingStudy
from fedlv.prediction.uncertainty import with_uncertainty


@dataclass(frozen=True)
class Prediction:
    """`mask` and `volume.voxels` are (frames, slices, rows, columns); `curve` is ml of cavity by frame.

    `structures` are those that the model can segment. `base_first` says which end slice 0 is.
    """

    measurement: Measurement
    mask: np.ndarray
    curve: np.ndarray
    image: Image
    structures: tuple[Structure, ...]
    acquisition: Acquisition
    base_first: bool

    @property
    def base_to_apex(self) -> slice:
        """The index that puts the slices in the order in which they are shown and numbered."""
        return slice(None, None, 1 if self.base_first else -1)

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
        # Here, so that the commands which only measure start without torch.
        from fedlv.segmentation.probabilities import choose_hardware
        from fedlv.segmentation.segmenter import Segmenter

        package = Model.load(Path(model))
        self.path = Path(model).resolve()
        self.checksum = package.checksum()
        self.is_from_phantoms = bool(package.description.provenance.get("phantom"))
        # The same weights give other masks under another description, or in another version of fedlv.
        self.method = (
            f"{__version__} {hashlib.sha256(package.description.model_dump_json().encode()).hexdigest()}"
        )
        hardware = choose_hardware(device)
        self.device, self.most_workers = hardware.device, hardware.most_workers
        self._segmenter = Segmenter(package, self.device)

    def __call__(self, scan: str | Path) -> Prediction:
        """Segment and measure an image file or a DICOM export. Raises `UserError` if it is unreadable."""
        return self.segment(read_image(Path(scan)), ImagingStudy.of(Path(scan)))

    def segment(self, image: Image, study: ImagingStudy) -> Prediction:
        """Segment and measure the study's image."""
        try:
            return self._segment(image, study)
        except UserError as error:
            raise UserError(f"{study.path}: {error}") from None

    def _segment(self, image: Image, study: ImagingStudy) -> Prediction:
        if not image.sources:
            check_axes(image.volume)
        if not any(note.spoils_the_beat for note in image.notes):
            image = replace(image, notes=(*image.notes, *order_notes(image.volume)))
        segmentation, structures = self._segmenter.segment(image.volume), self._segmenter.structures
        acquisition, mask = study.acquisition(image), segmentation.mask
        if not image.sources:
            check_taper(image.volume, mask[0] == CAVITY.value)
        is_timed = bool(image.sources and acquisition.times_ms)
        image = replace(image, notes=(*image.notes, *cine_notes(image.volume, mask, is_timed=is_timed)))
        measurement, curve = measure_mask(study.name, mask, image, structures, acquisition)
        base_first = base_comes_first(mask[curve.argmax()] == CAVITY.value, image.affine)
        spacing, rules = image.volume.spacing, self._segmenter.rules
        measurement = with_uncertainty(measurement, segmentation, spacing, rules, base_first=base_first)
        return Prediction(measurement, mask, curve, image, structures, acquisition, base_first)
