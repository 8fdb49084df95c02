"""A cine DICOM export as one volume."""

import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import dcmread

from fedlv.data.images.dicom_images import find_images
from fedlv.data.images.dicom_stacks import Stack, depth, short_axis_cine
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.images.image import Image
from fedlv.data.images.volume import Volume, check_size, check_spacing, without_non_finite
from fedlv.errors import UserError


def read_cine(source: Path) -> Image:
    """The short-axis cine in a folder or a multi-frame file."""
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        stack = short_axis_cine(find_images(source))
    first = stack[0][0]
    shape = (len(stack[0]), len(stack), *first.shape[::-1])
    check_size(shape)
    # Positions give the spacing; SliceThickness leaves out the gap between slices.
    steps = np.diff([depth(cine, first.normal) for cine in stack])
    usual = float(np.quantile(steps, 0.5, method="lower"))
    spacing = (usual, first.pixel_spacing[1], first.pixel_spacing[0])
    check_spacing(spacing, shape[1:])
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [first.normal * usual, *(first.orientation.T * spacing[1:]).T, first.position]
    )
    grid = NiftiGrid.of(affine[:, [1, 2, 0, 3]], (*shape[2:], shape[1], shape[0]), slice_axis=2)
    volume = Volume(without_non_finite(_read_pixels(stack, shape)), spacing)
    return Image(volume, affine, grid, sources=[list(cine) for cine in stack])


def _read_pixels(stack: Stack, shape: tuple[int, ...]) -> np.ndarray:
    decode = lru_cache(maxsize=1)(_decode)
    voxels = np.empty(shape, np.float32)
    places = [(image, frame, number) for number, cine in enumerate(stack) for frame, image in enumerate(cine)]
    for image, frame, number in sorted(places, key=lambda place: place[0].path):
        check_size((int(image.header.get("NumberOfFrames") or 1), *image.shape))
        pixels = (
            decode(image.path).reshape(-1, *image.shape)[image.frame or 0].T * image.rescale[0]
            + image.rescale[1]
        )
        voxels[frame, number] = (
            -pixels if image.header.get("PhotometricInterpretation") == "MONOCHROME1" else pixels
        )
    return voxels


def _decode(path: Path) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):
            return dcmread(path).pixel_array
    except Exception as error:  # each decoder has its own errors
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"the pixels of {path.name} cannot be decoded ({cause}). Export the series again."
        ) from None
