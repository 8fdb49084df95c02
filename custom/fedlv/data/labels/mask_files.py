"""Labels as voxels: NIfTI, NRRD and MetaImage, and 3D Slicer's segmentations."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from fedlv.data.archives import on_disk
from fedlv.data.images import Image, read_image
from fedlv.data.labels.legend import Legend
from fedlv.data.labels.marking import Labels
from fedlv.data.labels.segments import Region, Segment, compose
from fedlv.errors import UserError

_LABEL_TOLERANCE = 0.02  # labels rescaled through 8 bits are off by up to 3 / 510
_GRID_TOLERANCE = 0.3  # voxels, at the image's corners
_MIN_INSIDE = 0.8


class MaskFile:
    """A file of label values, in any storage order and cropped or not."""

    def __init__(self, path: Path) -> None:
        self._path = path
        read = read_image(path)
        self._affine, self._values = read.affine, _whole_numbers(read.volume.voxels, path)

    def on(self, image: Image, legend: Legend, own: Legend) -> Labels:
        """The labels on `image`. `legend` explains plain values, and site.yaml's `own` named segments."""
        if segments := _slicer_segments(self._path):
            return compose(self._regions(segments, image), image, own, self._path)
        count, frames = len(self._values), len(image.volume.voxels)
        if count not in (1, frames):
            raise self._elsewhere(f"it has {count} frames, and the image {frames}")
        placed = [self._placed(values, image) for values in self._values]
        return Labels({None: placed[0]} if count == 1 else dict(enumerate(placed)), legend)

    def _regions(self, segments: list[tuple[int, Segment]], image: Image) -> Iterator[Region]:
        layers = [self._placed(values, image) for values in self._values]
        for layer, segment in segments:
            if layer >= len(layers):
                raise UserError(f"{self._path}: lacks the layer of '{segment.name}'. Save it again.")
            for index, plane in enumerate(layers[layer]):
                yield Region(self._path, segment, index, plane == segment.number)

    def _placed(self, values: np.ndarray, image: Image) -> np.ndarray:
        shape = image.volume.voxels.shape[1:]
        if np.allclose(self._affine, image.affine, rtol=1e-3, atol=0.01):
            if values.shape == shape:
                return values
            if values.shape[1:] != shape[1:]:  # a crop around the heart would have moved the origin
                raise self._elsewhere(f"shape {values.shape} against {shape}, from the same corner")
        if not all(abs(np.linalg.det(affine)) > 1e-6 for affine in (self._affine, image.affine)):
            raise self._elsewhere("a header does not say where the voxels lie")
        to_label = np.linalg.solve(self._affine, image.affine)
        # The image's corners, as indices into the label: (3 axes, first and last slice, 4 corners).
        corners = np.array([[*at, 1] for at in itertools.product(*((0, size - 1) for size in shape))])
        reached = (to_label @ corners.T)[:3].reshape(3, 2, 4)
        through = np.abs(to_label[:3, 0]).argmax()
        if np.ptp(reached[through], axis=1).max() > 2 * _GRID_TOLERANCE:
            raise self._elsewhere("its slices are tilted against the image's")
        step = abs(to_label[through, 0])
        between = np.abs(reached[through] - np.rint(reached[through])).max() > _GRID_TOLERANCE
        if step < 0.9 or (step < 1.5 and between):
            raise self._elsewhere("its slices lie between the image's")
        if sorted(values.shape) == sorted(shape):
            # Nothing was cropped, so a header that puts the label elsewhere is simply wrong.
            last = np.array(values.shape)[:, None, None] - 1
            if np.minimum(np.abs(reached), np.abs(reached - last)).max() > _GRID_TOLERANCE:
                raise self._elsewhere("it is flipped, rotated, shifted or has another spacing")
        placed = ndimage.affine_transform(values, to_label, output_shape=shape, order=0, mode="grid-constant")
        if np.count_nonzero(placed) * abs(np.linalg.det(to_label)) < _MIN_INSIDE * np.count_nonzero(values):
            raise self._elsewhere("part of it lies outside the image")
        return placed

    def _elsewhere(self, difference: str) -> UserError:
        return UserError(
            f"{self._path}: not on the same grid as its image ({difference}). "
            "Export the label again on the image's grid."
        )


def _whole_numbers(voxels: np.ndarray, path: Path) -> np.ndarray:
    """In the smallest type, and a slice at a time, so that the largest scan leaves room for its image."""
    ends = np.rint([voxels.min(), voxels.max()]).clip(-(2**31), 2**31)
    values = np.empty(voxels.shape, np.result_type(*(np.min_scalar_type(int(end)) for end in ends)))
    for at in np.ndindex(voxels.shape[:2]):
        values[at] = np.rint(voxels[at]).clip(*ends)
        if np.abs(voxels[at] - values[at]).max() > _LABEL_TOLERANCE:
            raise UserError(f"{path}: holds fractional values. Resample labels by nearest neighbour.")
    return values


def _slicer_segments(path: Path) -> list[tuple[int, Segment]]:
    """Each segment that the header of a .seg.nrrd describes, with its layer."""
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return []
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    with on_disk(path) as real:
        reader.SetFileName(str(real))
        reader.ReadImageInformation()
    fields: dict[int, dict[str, str]] = {}
    for key in reader.GetMetaDataKeys():
        if named := re.fullmatch(r"Segment(\d+)_(\w+)", key):
            fields.setdefault(int(named[1]), {})[named[2]] = reader.GetMetaData(key)
    segments = []
    for number, each in sorted(fields.items()):
        # A terminology entry reads: list~category~type~modifier, with each code as scheme^value^meaning.
        entry = re.search(
            r"TerminologyEntry:[^~|]*~[^~|]*~[^~|^]*\^([^~|^]*)\^([^~|]*)", each.get("Tags", "")
        )
        # Before Slicer 4.11, each segment had a layer to itself.
        layer, value = each.get("Layer", str(number)), each.get("LabelValue", "1")
        if not (layer.isdecimal() and value.isdecimal()):
            raise UserError(f"{path}: the layer or value of segment {number} is not a number. Save it again.")
        code = (entry[1], entry[2]) if entry else None
        segments.append((int(layer), Segment(each.get("Name", ""), int(value), code)))
    return segments
