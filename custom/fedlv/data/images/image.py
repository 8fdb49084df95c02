"""A scan as every reader returns it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedlv.data.images.notes import Note
from fedlv.data.images.volume import Volume

if TYPE_CHECKING:
    from fedlv.data.images.dicom_images import DicomImage
    from fedlv.data.images.grid import NiftiGrid


@dataclass(frozen=True)
class Image:
    """A volume with its place in the patient.

    `affine` is 4 x 4, from a (slice, row, column) index of `volume.voxels` to LPS patient mm. `grid` writes
    a mask where the volume lies. For DICOM, `sources[slice][frame]` is the image shown there, or None in a
    gap; a volume's rows run along a DICOM row, as in NIfTI, so its planes are the pixel arrays transposed.
    """

    volume: Volume
    affine: np.ndarray
    grid: NiftiGrid
    notes: tuple[Note, ...] = ()
    sources: list[list[DicomImage | None]] | None = None
    frame_ms: float | None = None  # between frames, if a file without trigger times says so
    is_ed_and_es: bool = False  # whether the user named its two frames so
    unused: Sequence[DicomImage] = ()  # the study's other images, among which may be twins of its sources
    replaced: frozenset[DicomImage] = frozenset()  # those of them that gave way to a retake

    def series(self) -> str:
        """The DICOM series that it shows, by number and in the order of the slices: '5', or '7 + 8 + 9'."""
        shown = (image for images in self.sources or () for image in images if image)
        return " + ".join(dict.fromkeys(str(image.series_number) for image in shown))

    def fingerprint(self) -> str:
        """A SHA-256 of the voxels and their place alone, whatever the names, UIDs or notes."""
        digest = hashlib.sha256(np.ascontiguousarray(self.volume.voxels).data)
        digest.update(ascii((self.volume.voxels.shape, (self.affine.round(3) + 0).tolist())).encode())
        return digest.hexdigest()

    def checksum(self) -> str:
        """A SHA-256 of all that a result depends on, whatever the files are called or packed with."""
        digest = hashlib.sha256(np.ascontiguousarray(self.volume.voxels).data)
        uids = [image.uid for images in self.sources or () for image in images if image]
        geometry = (self.volume.voxels.shape, (self.affine.round(3) + 0).tolist())
        digest.update(ascii((geometry, uids, [str(note) for note in self.notes])).encode())
        return digest.hexdigest()
