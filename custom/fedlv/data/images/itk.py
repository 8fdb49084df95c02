"""NRRD and MetaImage files, read by SimpleITK."""

import math
import re
from pathlib import Path

import numpy as np

from fedlv.data.images.grid import NiftiGrid, volume_axes
from fedlv.data.images.image import (
    Image,
    Volume,
    check_size,
    check_spacing,
    check_volume_size,
    without_non_finite,
)
from fedlv.errors import UserError

ITK_SUFFIX = re.compile(r"\.(nrrd|nhdr|mha|mhd)$", re.IGNORECASE)


def is_itk_file(path: Path) -> bool:
    """Whether the name is that of an NRRD or MetaImage file."""
    return bool(ITK_SUFFIX.search(path.name)) and not path.name.startswith("._")


def _check_byte_skip(path: Path) -> None:
    """To skip bytes in a compressed NRRD, ITK unpacks all of it, however little the header claims."""
    with path.open("rb") as file:
        header = re.split(rb"\n\r?\n", file.read(2**20).lower(), maxsplit=1)[0]
    if re.search(rb"\nbyte ?skip: *-?[1-9]", header) and not re.search(rb"\nencoding: *raw", header):
        raise UserError("its 'byte skip' leaves no limit on what it unpacks to. Save it again without one.")


def read_itk(path: Path) -> Image:
    """Read a stack, or a cine whose frames are a fourth axis or, as 3D Slicer saves them, components."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO")
    try:
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        check_size((*size, components))
        if len(size) < 3 or sum(count > 1 for count in (*size[3:], components)) > 1:
            raise UserError(f"expected a 3D stack or a 4D cine, not the shape {size}.")
        zooms = np.array(reader.GetSpacing()[:3])
        axes = volume_axes(zooms, size)
        spacing = (float(zooms[axes[0]]), float(zooms[axes[1]]), float(zooms[axes[2]]))
        shape = [size[axis] for axis in axes]
        check_volume_size(math.prod((*size[3:], components)), shape)
        check_spacing(spacing, shape)
        _check_byte_skip(path)
        image = reader.Execute()
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise UserError(f"not readable as NRRD or MetaImage ({cause}). Copy or export it again.") from None
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype.kind == "c":
        raise UserError("the voxels are complex values. Export the magnitude image.")
    stored = (np.moveaxis(array, -1, 0) if components > 1 else array).reshape(-1, *size[2::-1]).T
    voxels = np.array(stored.transpose(3, *axes), np.float32, order="C")
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (len(size), -1))[:3, :3] * zooms
    affine[:3, 3] = reader.GetOrigin()[:3]
    grid = NiftiGrid.of(affine, stored.shape if len(voxels) > 1 else size[:3], axes[0])
    return Image(Volume(without_non_finite(voxels), spacing), affine[:, [*axes, 3]], grid)
