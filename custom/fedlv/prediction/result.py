"""What a results folder knows of one study and model, whatever becomes of the mask."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import nibabel as nib
import numpy as np

from fedlv.data.identity import Identity
from fedlv.data.images import Image
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.images.image import Concern, Note, Volume
from fedlv.prediction.studies import Acquisition

# A result's files, with {} for its stem.
MASK, IMAGE, OVERLAY, BEAT = "{}_seg.nii.gz", "{}_image.nii.gz", "{}_overlay.png", "review/{}.js"


@dataclass(frozen=True)
class Origin:
    """Which input and model a row came from. Checksums tell apart what lay at one path at different times."""

    input_path: str
    input_checksum: str
    model_path: str
    model_checksum: str


@dataclass(frozen=True)
class Geometry:
    """All of an `Image` but its grey values, so that a mask is measured and saved without its input.

    `header` is the NIfTI grid's, in hexadecimal. `interpolated` are the slices that were never acquired.
    """

    shape: list[int]
    spacing: list[float]
    affine: list[list[float]]
    header: str
    slice_axis: int
    notes: list[list[str]]
    interpolated: list[int]

    @classmethod
    def of(cls, image: Image) -> Self:
        """The image's."""
        return cls(
            list(image.volume.voxels.shape),
            list(image.volume.spacing),
            image.affine.tolist(),
            image.grid.header.binaryblock.hex(),
            image.grid.slice_axis,
            [[note.flag, note.cause] for note in image.notes],
            [index for index, images in enumerate(image.sources or ()) if not images[0]],
        )

    def blank(self) -> Image:
        """An image on this grid that is black throughout, and takes no memory."""
        block = bytes.fromhex(self.header)
        kind = nib.Nifti1Header if len(block) == nib.Nifti1Header.sizeof_hdr else nib.Nifti2Header
        between, rows, columns = self.spacing
        return Image(
            Volume(np.broadcast_to(np.float32(0), self.shape), (between, rows, columns)),
            np.array(self.affine),
            NiftiGrid(kind(block, check=False), self.slice_axis),
            tuple(Note(Concern(flag), cause) for flag, cause in self.notes),
        )


@dataclass(frozen=True)
class Result:
    """One study as one model saw it. Its files are named after `stem`.

    `method` is the predictor's, and `stamp` the study's. `structures` are those that the model knows.
    """

    stem: str
    origin: Origin
    geometry: Geometry
    base_first: bool
    structures: list[str]
    acquisition: Acquisition = field(default_factory=Acquisition)
    identity: Identity = field(default_factory=Identity)
    method: str = ""
    stamp: str = ""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """The result whose fields were stored as JSON."""
        parts = {"origin": Origin, "geometry": Geometry, "acquisition": Acquisition, "identity": Identity}
        return cls(**{**stored, **{name: kind(**stored[name]) for name, kind in parts.items()}})

    @property
    def base_to_apex(self) -> slice:
        """The index that puts the slices in the order in which they are shown and numbered."""
        return slice(None, None, 1 if self.base_first else -1)

    def slice_number(self, index: int) -> int:
        """What readers call a slice of the mask: they count from 1 at the base."""
        return index + 1 if self.base_first else self.geometry.shape[1] - index

    def slice_index(self, number: int) -> int:
        """The inverse of `slice_number`."""
        return number - 1 if self.base_first else self.geometry.shape[1] - number

    def was_made_from(self, image: Image) -> bool:
        """Whether these are the images that the model saw. Format 2 knew them only together with notes."""
        if self.identity.images:
            return image.fingerprint() == self.identity.images
        noted = (image, replace(image, notes=self.geometry.blank().notes))
        return any(short_checksum(each.checksum()) == self.origin.input_checksum for each in noted)


def short_checksum(hexadecimal: str) -> str:
    """Enough of a SHA-256 to compare by eye, in a form that no spreadsheet takes for a number."""
    return f"sha256:{hexadecimal[:16]}"
