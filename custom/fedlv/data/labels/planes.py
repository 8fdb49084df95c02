"""Where a contour or a SEG frame lies on an image: by patient coordinates, and by the image that it names."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from scipy import ndimage
from skimage.draw import polygon2mask

from fedlv.data.images import Image
from fedlv.data.images.dicom_images import DicomImage
from fedlv.data.images.planes import resample_plane
from fedlv.data.labels.segments import Region, Segment
from fedlv.errors import UserError

Reference = tuple[str, int | None]  # a SOP instance UID and, in a multi-frame file, the frame from 0
_OFF_SLICE = 0.35  # of the slice spacing
_MAX_TILT = 0.1  # radians


def references_in(items: Iterable[Dataset]) -> list[Reference]:
    """The images that the items of a DICOM sequence refer to."""
    return [
        (str(item.ReferencedSOPInstanceUID), int(number) - 1 if number else None)
        for item in items
        if item.get("ReferencedSOPInstanceUID")
        for number in np.ravel(item.get("ReferencedFrameNumber") or 0)
    ]


def _are_twins(one: DicomImage, other: DicomImage) -> bool:
    return bool(
        one.trigger_ms is not None
        and (one.trigger_ms, one.acquired) == (other.trigger_ms, other.acquired)
        and abs(one.normal @ other.normal) > 0.999
        and abs((one.centre - other.centre) @ other.normal) < 0.5
    )


class Slices:
    """Puts what `file` draws onto the slices of `image`, whose grid may be that of none of its sources."""

    def __init__(self, image: Image, file: Path) -> None:
        self._image, self._file = image, file
        self._shape = image.volume.voxels.shape[2:]
        self._to_index = np.linalg.inv(image.affine)[:3]
        self._depths = np.arange(image.volume.voxels.shape[1], dtype=float)
        self._shown: dict[DicomImage, list[tuple[int, int]]] = defaultdict(list)
        self._by_uid: dict[str, list[DicomImage]] = defaultdict(list)
        for index, cine in enumerate(image.sources or ()):
            for frame, source in enumerate(cine):
                if source:
                    self._shown[source].append((index, frame))
        self.sources = list(self._shown)
        for source, places in self._shown.items():
            self._by_uid[source.uid].append(source)
            self._depths[places[0][0]] = self._indices(source.centre)[0]

    def images(self, uid: str) -> list[DicomImage]:
        """The images with this UID that are in the cine, or are a copy or a derived twin of one that is."""
        if uid not in self._by_uid:
            self._by_uid[uid] = []
            for image in (
                each for each in self._image.unused if each.uid == uid and each not in self._image.replaced
            ):
                if twin := next((each for each in self.sources if _are_twins(image, each)), None):
                    self._shown[image] = self._shown[twin]
                    self._by_uid[uid].append(image)
        return self._by_uid[uid]

    def outline(self, segment: Segment, points: np.ndarray, references: list[Reference]) -> Region:
        """The inside of a polygon of (n, 3) points in patient mm."""
        indices = self._indices(points)
        extent = np.ptp(points, axis=0).max()
        tilt = np.ptp(indices[:, 0]) * self._image.volume.spacing[0] / max(extent, 1.0)
        region = self._locate(segment, indices[:, 0].mean(), tilt, references)
        return (
            region
            if region.slice is None
            else replace(region, pixels=polygon2mask(self._shape, indices[:, 1:]))
        )

    def outline_on(self, segment: Segment, points: np.ndarray, source: DicomImage) -> Region:
        """The inside of a polygon of (n, 2) columns and rows of one of the cine's images."""
        plane = source.plane
        return self.outline(segment, points @ plane[:, :2].T + plane[:, 2], [(source.uid, source.frame)])

    def bitmap(
        self, segment: Segment, pixels: np.ndarray, plane: np.ndarray, references: list[Reference]
    ) -> Region:
        """A boolean (rows, columns) DICOM frame, and the `plane` of its transpose."""
        tilt = np.linalg.norm(self._to_index[0, :3] @ plane[:, :2] / np.linalg.norm(plane[:, :2], axis=0))
        depth = self._indices(plane @ [*ndimage.center_of_mass(pixels.T), 1])[0]
        region = self._locate(segment, depth, tilt * self._image.volume.spacing[0], references)
        if region.slice is None:
            return region
        affine = self._image.affine[:3]
        target = affine[:, 1:] + np.outer(affine[:, 0], [0, 0, region.slice])
        placed = resample_plane(pixels.T.astype(np.uint8), plane, target, self._shape, order=0)
        return replace(region, pixels=placed.astype(bool))

    def _indices(self, points: np.ndarray) -> np.ndarray:
        return points @ self._to_index[:, :3].T + self._to_index[:, 3]

    def _locate(self, segment: Segment, depth: float, tilt: float, references: list[Reference]) -> Region:
        nothing = np.zeros((0, 0), bool)
        if tilt > _MAX_TILT:
            return Region(self._file, segment, None, nothing)
        index = int(np.abs(self._depths - depth).argmin())
        if not abs(self._depths[index] - depth) <= _OFF_SLICE:
            raise UserError(
                f"{self._file}: '{segment.name}' is drawn between or beyond the slices of the cine. "
                "Export it again with the images that it was drawn on."
            )
        named = {
            source
            for uid, frame in references
            for source in self.images(uid)
            if frame is None or source.frame in (frame, None)
        }
        here = {tuple(self._shown[source]) for source in named if self._shown[source][0][0] == index}
        frames = tuple(frame for _, frame in min(here)) if len(here) == 1 else ()
        return Region(
            self._file, segment, index, nothing, frames, bool(references and self._shown and not here)
        )
