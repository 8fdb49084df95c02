"""NIfTI files: true spacing, the slice axis, and masks written back on the same grid."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from fedlv.data.images.grid import FLIP_LPS_RAS, NiftiGrid, volume_axes
from fedlv.data.images.image import (
    ASK_FOR_DICOM,
    BEAT_RANGE_MS,
    Spacing,
    Volume,
    check_size,
    check_spacing,
    check_volume_size,
    without_non_finite,
)
from fedlv.errors import UserError

MAX_HEADER_BYTES = 64 * 2**20
_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # metres and microns; anything else is taken as mm
_MS_PER_UNIT_CODE = {8: 1000.0, 16: 1.0}
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_READ_ERRORS: tuple[Any, ...] = (
    ImageFileError,
    HeaderDataError,
    WrapStructError,
    OSError,
    EOFError,
    ValueError,
    IsalError,
)

# nibabel prints header repairs, which would reach NVFlare's logs.
logging.getLogger("nibabel.global").disabled = True


def is_nifti(path: Path) -> bool:
    """Whether the name ends in .nii or .nii.gz, in any letter case, and is no macOS side file."""
    return bool(_SUFFIX.search(path.name)) and not path.name.startswith("._")


class NiftiFile:
    """A 3D or 4D file whose header has been checked. No voxel is read until asked for.

    `shape`, `spacing` and `affine` are those of the `Image`; `affine_mm` is the header's own, as stored.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._blamed():
            self._header = _read_header(path)
            shape = self._header.get_data_shape()
            check_size(shape)
            if len(shape) < 3 or sum(size > 1 for size in shape[3:]) > 1:
                raise UserError(f"expected a 3D stack or a 4D cine, not the shape {shape}.")
            if self._header.get_data_dtype().kind not in "iuf":
                raise UserError("the voxels are colour or complex values. Export the magnitude image.")
            self.frames = int(np.prod(shape[3:]))
            unit = _MM_PER_UNIT_CODE.get(int(self._header["xyzt_units"]) & 7, 1.0)
            self.affine_mm: np.ndarray = self._header.get_best_affine()[:3] * unit
            zooms = _true_zooms(np.array(self._header.get_zooms()[:3], float) * unit, self.affine_mm)
            axes = volume_axes(zooms, shape)
            self._slice_axis = axes[0]
            self.shape = tuple(shape[axis] for axis in axes)
            self.spacing: Spacing = (float(zooms[axes[0]]), float(zooms[axes[1]]), float(zooms[axes[2]]))
            check_volume_size(self.frames, self.shape)
            check_spacing(self.spacing, self.shape)
            self.affine = _to_patient(self.affine_mm, zooms)[:, [*axes, 3]]

    def read(self) -> Volume:
        """The voxels as float32, read a frame at a time so that no second copy is held."""
        with self._blamed(), _open(self.path) as file:
            stored = ArrayProxy(file, self._header, mmap=False)
            stored = stored.reshape((*stored.shape[:3], self.frames))
            voxels = np.empty((self.frames, *self.shape), np.float32)
            for index, frame in enumerate(voxels):
                frame[:] = np.moveaxis(stored[..., index], self._slice_axis, 0)
            file.read(1)  # at its end, gzip checks for damage
            return Volume(without_non_finite(voxels), self.spacing)

    def frame_ms(self) -> float | None:
        """The time between frames, if the header gives its unit and the frames last about a heartbeat."""
        step = float(self._header["pixdim"][4]) * _MS_PER_UNIT_CODE.get(
            int(self._header["xyzt_units"]) & 56, 0
        )
        return (
            step if self.frames > 2 and BEAT_RANGE_MS[0] <= step * self.frames <= BEAT_RANGE_MS[1] else None
        )

    def grid(self) -> NiftiGrid:
        """The file's geometry, with none of its text."""
        header = type(self._header)()
        header.set_data_shape(self._header.get_data_shape())
        for field in _GEOMETRY_FIELDS:
            header[field] = self._header[field]
        return NiftiGrid(header, self._slice_axis)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None
        except FileNotFoundError:
            raise UserError(f"{self.path}: no such file. Check the name.") from None
        except _READ_ERRORS as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"{self.path}: not readable as NIfTI ({cause}). Copy or export it again."
            ) from None


def _open(path: Path) -> IO[bytes]:
    """isal unpacks three times as fast as the zlib that nibabel would use."""
    return igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_header(path: Path) -> Any:
    """`nib.load` would read extensions of any size into memory, and look for Scan.nii when given Scan.Nii."""
    with _open(path) as file:
        start = file.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if is_nifti(path) and kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr])
            if not header["vox_offset"] <= MAX_HEADER_BYTES:
                raise UserError(
                    f"its header extensions exceed the limit of {MAX_HEADER_BYTES:,} bytes. "
                    "Save it again without them."
                )
            return header
    raise ValueError("not a .nii or .nii.gz file with a NIfTI header")


def _to_patient(affine_mm: np.ndarray, zooms: np.ndarray) -> np.ndarray:
    """The affine from stored indices to LPS mm, with the true spacing where its own is a placeholder."""
    affine = np.vstack([affine_mm, [0, 0, 0, 1]])
    lengths = np.linalg.norm(affine[:, :3], axis=0)
    if not lengths.any():
        affine[:3, :3] = np.diag(zooms)
    elif np.allclose(lengths, lengths[0], rtol=1e-3):
        affine[:, :3] *= zooms / lengths
    return FLIP_LPS_RAS @ affine


def _true_zooms(pixdim: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """A header states its spacing twice, and either may be a placeholder, as ACDC's 1 mm sform is."""
    from_affine = np.linalg.norm(affine[:, :3], axis=0)
    if np.allclose(from_affine, from_affine[0], rtol=1e-3):
        return pixdim
    if not from_affine.all():
        raise UserError(f"the axes are mixed up: its affine gives one of them no direction. {ASK_FOR_DICOM}")
    if np.allclose(pixdim, 1):
        return from_affine
    # Shear lengthens the affine's columns but leaves the voxel's volume alone.
    voxel_sizes = (abs(np.linalg.det(affine[:, :3])), from_affine.prod())
    if not np.isclose(voxel_sizes, pixdim.prod(), rtol=0.05).any():
        raise UserError(
            f"the header gives two spacings: {np.round(pixdim, 4).tolist()} mm in pixdim and "
            f"{np.round(from_affine, 4).tolist()} mm in its affine. {ASK_FOR_DICOM}"
        )
    return pixdim
