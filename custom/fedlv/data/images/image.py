"""A scan as every reader returns it, in one axis order whatever the file's, and the limits on its size."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np

from fedlv.errors import UserError

if TYPE_CHECKING:
    from fedlv.data.images.dicom_images import DicomImage
    from fedlv.data.images.grid import NiftiGrid

MAX_VOXELS = 2**28  # 1 GiB in memory, and above a 512 x 512 cine of 20 slices and 50 frames
MAX_VOXELS_IN_A_FRAME = 2**25  # checking and segmenting hold several copies of a frame
MAX_PLANES = 10_000  # slices times frames
MAX_FIELD_MM = 2000
PIXEL_RANGE_MM = (0.2, 5.0)
SLICE_RANGE_MM = (2.0, 25.0)
BEAT_RANGE_MS = (250, 2500)
MIN_THIN_STACK_MM = 50  # thinner slices are believed only if the stack could hold a heart
MAX_NON_FINITE_SHARE = 0.05
# The ventricle's long axis usually points left, forward and down (LPS).
TOWARDS_APEX = np.array([0.67, -0.62, -0.41])
SHORT_AXIS_COSINE = 0.72  # slices that face along it at least this well are short-axis ones
ASK_FOR_DICOM = "If a converter made this file, give the DICOM folder instead."

Spacing = tuple[float, float, float]

_MAX_LISTED = 24


@dataclass(frozen=True)
class Volume:
    """`voxels` is (frames, slices, rows, columns); `spacing` is mm between slices, rows and columns."""

    voxels: np.ndarray
    spacing: Spacing


def volume_ml(region: np.ndarray, spacing: Spacing) -> float:
    """The volume of a boolean (slices, rows, columns) mask."""
    return int(np.count_nonzero(region)) * math.prod(spacing) / 1000


def check_size(shape: Sequence[int]) -> None:
    """Refuse an array of any axes that is empty or too large, before it is read."""
    if min(shape) < 1 or math.prod(shape) > MAX_VOXELS:
        raise UserError(
            f"the header claims {' x '.join(map(str, shape))} voxels; the limit is 1 to {MAX_VOXELS:,}. "
            "Export the short-axis cine again."
        )


def check_volume_size(frames: int, shape: Sequence[int]) -> None:
    """Refuse a volume past any limit on its size. `shape` is (slices, rows, columns)."""
    check_size((*shape, frames))
    if math.prod(shape) > MAX_VOXELS_IN_A_FRAME or frames * shape[0] > MAX_PLANES:
        raise UserError(
            f"the header claims {frames:,} frames of {' x '.join(map(str, shape))} voxels; the limit is "
            f"{MAX_VOXELS_IN_A_FRAME:,} voxels in a frame and {MAX_PLANES:,} images in all. "
            "Export the short-axis cine again."
        )


def check_spacing(spacing: Spacing, shape: Sequence[int]) -> None:
    """Refuse geometry that no cardiac scan has. `shape` is (slices, rows, columns)."""
    between, *pixel = spacing
    thick_enough = between >= SLICE_RANGE_MM[0] or between * shape[0] >= MIN_THIN_STACK_MM
    pixel_ok = all(PIXEL_RANGE_MM[0] <= side <= PIXEL_RANGE_MM[1] for side in pixel)
    if not (pixel_ok and thick_enough and between <= SLICE_RANGE_MM[1]):
        raise UserError(
            f"implausible spacing: {pixel[0]:.4g} x {pixel[1]:.4g} mm pixels, "
            f"{between:.4g} mm between slices. "
            "Expected pixels of {} to {} mm and slices {} to {} mm apart. ".format(
                *PIXEL_RANGE_MM, *SLICE_RANGE_MM
            )
            + ASK_FOR_DICOM
        )
    if max(side * count for side, count in zip(pixel, shape[1:], strict=True)) > MAX_FIELD_MM:
        raise UserError(f"the field of view exceeds the limit of {MAX_FIELD_MM} mm. {ASK_FOR_DICOM}")


def without_non_finite(voxels: np.ndarray) -> np.ndarray:
    """Turn a few NaN or infinite voxels into background, the darkest value present, in place."""
    spoilt = sum(np.count_nonzero(~np.isfinite(frame)) for frame in voxels)
    if spoilt > MAX_NON_FINITE_SHARE * voxels.size:
        raise UserError(
            f"{spoilt / voxels.size:.0%} of the voxels are NaN or infinite. Export the scan again."
        )
    if spoilt:
        darkest = min(frame.min(where=np.isfinite(frame), initial=np.inf) for frame in voxels)
        for frame in voxels:
            frame[~np.isfinite(frame)] = darkest
    return voxels


def box_around(region: np.ndarray, margin: int) -> tuple[EllipsisType, slice, slice]:
    """The index that cuts (..., rows, columns) to a boolean `region` and a margin, unless it is empty."""
    covered = region.reshape(-1, *region.shape[-2:]).any(axis=0)
    rows, columns = (
        slice(max(filled[0] - margin, 0), filled[-1] + 1 + margin) if filled.size else slice(None)
        for filled in (np.flatnonzero(np.any(covered, axis=axis)) for axis in (1, 0))
    )
    return ..., rows, columns


class Concern(StrEnum):
    """The kinds of note. docs/predict.md explains each."""

    LEFT_OUT = "left_out"
    DAMAGED_FILES = "damaged_files"
    RETAKEN = "slice_retaken"
    SLICE_GAP = "slice_gap"
    UNEVEN_SLICES = "uneven_slices"
    MISSING_FRAMES = "missing_frames"
    INCOMPLETE_BEAT = "incomplete_beat"
    PARTIAL_BEAT = "partial_beat"
    FRAME_ORDER = "frames_out_of_order"
    NOT_A_CINE = "not_a_cine"
    SLICE_ORDER = "slices_out_of_order"
    PHASES_SWAPPED = "phases_swapped"


@dataclass(frozen=True)
class Note:
    """A flag with its cause. The cause may name series and files, so it stays at the hospital."""

    flag: Concern
    cause: str

    def __str__(self) -> str:
        return f"{self.flag}: {self.cause}"

    @property
    def spoils_the_beat(self) -> bool:
        """Whether the frames are no ground for an ED, ES or ejection fraction."""
        return self.flag in (Concern.INCOMPLETE_BEAT, Concern.FRAME_ORDER, Concern.NOT_A_CINE)


def listed(items: Sequence[object]) -> str:
    """The items with commas between them, or the first of many."""
    rest = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(map(str, items[:_MAX_LISTED])) + rest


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
        return self._digests[0]

    def checksum(self) -> str:
        """A SHA-256 of all that a result depends on, whatever the files are called or packed with."""
        return self._digests[1]

    @cached_property
    def _digests(self) -> tuple[str, str]:
        """Both begin with the voxels, which are hashed once."""
        alone = hashlib.sha256(np.ascontiguousarray(self.volume.voxels).data)
        whole, geometry = alone.copy(), (self.volume.voxels.shape, (self.affine.round(3) + 0).tolist())
        uids = [image.uid for images in self.sources or () for image in images if image]
        alone.update(ascii(geometry).encode())
        whole.update(ascii((geometry, uids, [str(note) for note in self.notes])).encode())
        return alone.hexdigest(), whole.hexdigest()
