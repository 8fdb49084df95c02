"""Image files: one way to a volume with its geometry, for training and for predicting."""

from collections.abc import Collection
from pathlib import Path

from fedlv.data.archives import exists, is_folder, on_disk
from fedlv.data.images.image import Image
from fedlv.errors import UserError

__all__ = ["Image", "read_image"]


def read_image(path: Path, contoured: Collection[str] = ()) -> Image:
    """Read a NIfTI, NRRD or MetaImage file, or the short-axis cine in DICOM files, as `read_cine` does.

    Raises `UserError`, with the path and the cause, for a scan that cannot be read or trusted.
    """
    # Imported here, so that code which only needs a `Volume`, as the server's does, loads no reader.
    from fedlv.data.images.dicom import read_cine
    from fedlv.data.images.itk import is_itk_file, read_itk
    from fedlv.data.images.nifti import NiftiFile, is_nifti

    if not exists(path):
        raise UserError(f"{path}: no such file or folder. Check the name.")
    if is_nifti(path) and not is_folder(path):
        with on_disk(path) as real:
            file = NiftiFile(real)
            return Image(file.read(), file.affine, file.grid(), frame_ms=file.frame_ms())
    try:
        if is_itk_file(path) and not is_folder(path):
            with on_disk(path) as real:
                return read_itk(real)
        return read_cine(path, contoured=contoured)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
