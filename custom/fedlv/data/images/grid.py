"""Where a volume's voxels lie: NIfTI files written on that grid, and ED and ES stacks that share one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal.igzip import IGzipFile

from fedlv.data.images.image import Image, Volume
from fedlv.errors import UserError
from fedlv.files import atomic_writer

# DICOM and ITK count towards the left, back and head; NIfTI towards the right, front and head.
FLIP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def volume_axes(zooms: Sequence[float] | np.ndarray, shape: Sequence[int]) -> list[int]:
    """A file's three spatial axes as (slice, row, column). The slice axis has the coarsest spacing."""
    slice_axis = max(range(3), key=lambda axis: (round(zooms[axis], 3), -shape[axis], axis))
    return [slice_axis, *(axis for axis in range(3) if axis != slice_axis)]


@dataclass(frozen=True)
class NiftiGrid:
    """Where a file's voxels lie. `header` holds geometry only, never text that could name a patient."""

    header: Any
    slice_axis: int

    @classmethod
    def of(cls, affine: np.ndarray, shape: Sequence[int], slice_axis: int) -> "NiftiGrid":
        """The grid of a file of this stored shape, whose `affine` leads from its indices to LPS mm."""
        header = nib.Nifti1Header()
        header.set_data_shape(shape)
        header.set_qform(FLIP_LPS_RAS @ affine, code="scanner")
        header.set_sform(FLIP_LPS_RAS @ affine, code="scanner")
        header.set_xyzt_units("mm")
        return cls(header, slice_axis)

    def save_mask(self, mask: np.ndarray, path: Path) -> None:
        """Write a (frames, slices, rows, columns) mask in the file's own axis order and geometry."""
        self._save(mask.astype(np.uint8, copy=False), path)

    def save_image(self, voxels: np.ndarray, path: Path) -> None:
        """Write grey values likewise: as 16-bit integers where that loses nothing, else as floats."""
        whole = voxels.astype(np.int16)
        self._save(whole if np.array_equal(whole, voxels) else voxels, path)

    def _save(self, array: np.ndarray, path: Path) -> None:
        stored = np.moveaxis(array, (0, 1), (3, self.slice_axis)).reshape(self.header.get_data_shape())
        kind = nib.Nifti2Image if isinstance(self.header, nib.Nifti2Header) else nib.Nifti1Image
        # With no name or time in the gzip header, the same array always gives the same bytes.
        with atomic_writer(path) as file, IGzipFile("", "wb", 1, file, mtime=0) as packed:
            kind(stored, None, self.header, dtype=stored.dtype).to_stream(packed)


def paired(*phases: Image) -> Image:
    """Some data sets keep only the slices that show the heart; the shallower stack gets blank ones."""
    stacks, spacing = [each.volume.voxels for each in phases], phases[0].volume.spacing
    if any(len(each) > 1 or each.shape[2:] != stacks[0].shape[2:] for each in stacks) or not np.allclose(
        spacing, phases[1].volume.spacing, rtol=1e-3
    ):
        raise UserError(
            "its ED and ES files are not two stacks on one grid. Give each as an argument of its own."
        )
    voxels = np.full(
        (2, max(each.shape[1] for each in stacks), *stacks[0].shape[2:]), min(map(np.min, stacks))
    )
    for frame, (stack,) in zip(voxels, stacks, strict=True):
        frame[: len(stack)] = stack
    affine = max(phases, key=lambda each: each.volume.voxels.shape[1]).affine
    grid = NiftiGrid.of(affine[:, [1, 2, 0, 3]], (*voxels.shape[2:], voxels.shape[1], 2), slice_axis=2)
    return Image(Volume(voxels, spacing), affine, grid)
