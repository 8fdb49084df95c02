"""The one entry point for every image format."""

from pathlib import Path

from fedlv.data.images.image import Image
from fedlv.errors import UserError


def read_image(path: Path) -> Image:
    """Read a NIfTI, NRRD or MetaImage file, or the short-axis cine in a DICOM folder or multi-frame file.

    Raises `UserError`, with the path and the cause, for a scan that cannot be read or trusted.
    """
    # Imported here, so that code which only needs a `Volume`, as the server's does, loads no reader.
    from fedlv.data.images.dicom import read_cine
    from fedlv.data.images.itk import is_itk_file, read_itk
    from fedlv.data.images.nifti import NiftiFile, is_nifti

    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the name.")
    if is_nifti(path) and not path.is_dir():
        file = NiftiFile(path)
        return Image(file.read(), file.affine, file.grid(), frame_ms=file.frame_ms())
    try:
        return read_itk(path) if is_itk_file(path) and not path.is_dir() else read_cine(path)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
