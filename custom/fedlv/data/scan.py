"""One labelled stack of slices: a subject at one phase of the heartbeat."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedlv.anatomy import MYOCARDIUM, STRUCTURES
from fedlv.data.images.nifti import NiftiFile
from fedlv.data.images.volume import Spacing
from fedlv.data.labels.coverage import labelled_slices
from fedlv.data.labels.legend import IGNORE, Legend
from fedlv.errors import UserError

_GRID_TOLERANCE_MM = 0.01
_LABEL_TOLERANCE = 0.02  # labels rescaled through 8 bits are off by up to 3 / 510


@dataclass(frozen=True)
class Scan:
    subject: str
    phase: str
    image: Path
    label: Path
    frame: int | None = None  # from 0, in a 4D file
    split: str | None = None


@dataclass(frozen=True)
class LabelledScan:
    """Arrays are (slices, rows, columns). `label` has the file's values, and `mask` has fedlv's."""

    scan: Scan
    image: np.ndarray
    label: np.ndarray
    mask: np.ndarray
    spacing: Spacing
    # For each structure that is labelled anywhere, the slices on which it is: bool (slices,).
    labelled: Mapping[str, np.ndarray]
    ignored: np.ndarray | None = None  # voxels that are neither a structure nor background

    @property
    def has_myocardium(self) -> bool:
        return MYOCARDIUM.name in self.labelled


class ScanReader:
    """Reads scans, remembering the last pair of files because ED and ES often share them."""

    def __init__(self, values: Legend, *, sparse: bool = False) -> None:
        self._values, self._sparse = values, sparse
        self._read_pair = lru_cache(maxsize=1)(_read_pair)

    def read(self, scan: Scan) -> LabelledScan:
        images, labels, spacing = self._read_pair(scan.image, scan.label)
        frame = scan.frame or 0
        if scan.frame is None and len(images) > 1:
            raise UserError(
                f"{scan.image}: holds {len(images)} frames. Name one in a 'frame' column of cases.csv."
            )
        if frame >= len(images):
            raise UserError(
                f"{scan.image}: {scan.phase} is frame {frame}, but the frames are 0 to {len(images) - 1}. "
                "Correct the frame number."
            )
        label = np.rint(labels[frame])
        if np.abs(labels[frame] - label).max() > _LABEL_TOLERANCE:
            raise UserError(f"{scan.label}: holds fractional values. Resample labels by nearest neighbour.")
        mask = np.zeros(label.shape, np.uint8)
        for name, structure in STRUCTURES.items():
            mask[np.isin(label, self._values.get(name, ()))] = structure.value
        ignored = np.isin(label, self._values.get(IGNORE, ()))
        labelled = labelled_slices(mask, sparse=self._sparse)
        return LabelledScan(
            scan, images[frame], label, mask, spacing, labelled, ignored if ignored.any() else None
        )

    def each(self, scans: Iterable[Scan]) -> Iterator[LabelledScan]:
        yield from map(self.read, scans)
        self._read_pair.cache_clear()


def _read_pair(image_path: Path, label_path: Path) -> tuple[np.ndarray, np.ndarray, Spacing]:
    image, label = NiftiFile(image_path), NiftiFile(label_path)
    if (image.frames, image.shape) != (label.frames, label.shape):
        difference = f"shape {(label.frames, *label.shape)} against {(image.frames, *image.shape)}"
    elif not np.allclose(image.spacing, label.spacing, rtol=1e-3):
        difference = "their spacings differ"
    elif not np.allclose(image.affine_mm, label.affine_mm, atol=_GRID_TOLERANCE_MM):
        difference = "it is flipped, rotated or shifted"
    else:
        return image.read().voxels, label.read().voxels, image.spacing
    raise UserError(
        f"{label_path}: not on the same grid as {image_path.name} ({difference}). "
        "Export the label again on the image's grid."
    )
