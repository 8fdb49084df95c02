"""The long-axis cines of a DICOM export, on which a reader sees where the base lies."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedlv.data.images.dicom_files import read_frames
from fedlv.data.images.dicom_images import read_export
from fedlv.data.images.dicom_inputs import input_files
from fedlv.data.images.dicom_stacks import short_axis_stack
from fedlv.data.images.dicom_takes import Take, find_takes
from fedlv.errors import UserError

_MAX_LONG_AXES = 8
_ACROSS = np.sin(np.radians(25))  # of the angle by which a view may lean from the stack's axis
_SAME_VIEW, _SAME_VIEW_MM = np.cos(np.radians(3)), 2


@dataclass(frozen=True)
class LongAxis:
    """One view. `pixels` are (frames, rows, columns) as DICOM stores them, and so as viewers show them.

    `plane` is 3 x 3, from (column, row, 1) to LPS patient mm.
    """

    name: str
    pixels: np.ndarray
    plane: np.ndarray
    times_ms: list[float] | None

    def cuts(self, affine: np.ndarray, slices: int) -> np.ndarray:
        """Where each slice of an `Image` crosses it: (slices, 2 ends, column and row), ending outside it."""
        depth = np.linalg.inv(affine)[0]
        slope, start = depth[:3] @ self.plane[:, :2], depth @ [*self.plane[:, 2], 1]
        size = np.array(self.pixels.shape[:0:-1])
        middles = size / 2 + np.outer(np.arange(slices) - start - slope @ size / 2, slope / (slope @ slope))
        along = slope[::-1] * [1, -1] / np.hypot(*slope) * np.hypot(*size)
        return np.stack([middles - along, middles + along], axis=1)


def read_long_axes(source: Path, files: Sequence[Path] = ()) -> list[LongAxis]:
    """The latest take of each cine that crosses the short-axis stack. The arguments are `read_cine`'s."""
    with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
        try:
            takes = find_takes(read_export(files or input_files(source)).images)
            stack = short_axis_stack(takes)[0].takes[0].first
            views: list[Take] = []
            for take in sorted(takes, key=lambda take: -take.first.series_number):
                first = take.first
                is_cine = not (take.no_cine or first.kind.named_otherwise) and first.study == stack.study
                is_new = not any(_is_same_view(take, other) for other in views)
                if is_cine and is_new and abs(first.normal @ stack.normal) < _ACROSS:
                    views.append(take)
            return [_decoded(take) for take in views[::-1][:_MAX_LONG_AXES]]
        except UserError:  # they only help, and the study is measured without them
            return []


def _is_same_view(one: Take, other: Take) -> bool:
    normal, apart = one.first.normal, one.first.centre - other.first.centre
    return bool(abs(normal @ other.first.normal) > _SAME_VIEW and abs(apart @ normal) < _SAME_VIEW_MM)


def _decoded(take: Take) -> LongAxis:
    first = take.first
    images = [image for image in take.images if image.shape == first.shape]
    if len({image.path for image in images}) == 1:
        frames = list(read_frames(first.path, [image.frame or 0 for image in images]))
    else:
        frames = [next(read_frames(image.path, [image.frame or 0])) for image in images]
    name = f"Series {first.series_number} {first.header.get('SeriesDescription') or ''}".strip()
    times = None if take.times is None else [image.trigger_ms or 0 for image in images]
    return LongAxis(name, np.array(frames, np.float32), first.plane, times)
