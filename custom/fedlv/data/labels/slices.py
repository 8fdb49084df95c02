"""Where a contour or a SEG frame lies on an image: by patient coordinates, and by the image that it names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from scipy import ndimage
from skimage.draw import polygon2mask
from skimage.measure import grid_points_in_poly

from fedlv.data.images import Image
from fedlv.data.images.dicom_grid import resample_plane
from fedlv.data.images.dicom_images import DicomImage
from fedlv.data.labels.segments import NOTHING, Region, Segment
from fedlv.errors import UserError

Reference = tuple[str, int | None]  # a SOP instance UID and, in a multi-frame file, the frame from 0
_OFF_SLICE = 0.35  # of the slice spacing
_ON_A_CENTRE = 0.1  # pixels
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


def _at_that_time(cine: Sequence[DicomImage | None], image: DicomImage) -> DicomImage | None:
    shown = (each for each in cine if each)
    return min(shown, key=lambda each: abs((each.trigger_ms or 0) - (image.trigger_ms or 0)), default=None)


class Slices:
    """Puts what `file` draws onto the slices of `image`, whose grid may be that of none of its sources."""

    def __init__(self, image: Image, file: Path) -> None:
        self._image, self.file = image, file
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
        """The images with this UID that are in the cine, or are a twin or another take of one that is."""
        if uid not in self._by_uid:
            self._by_uid[uid] = []
            for image in (each for each in self._image.unused if each.uid == uid):
                if image in self._image.replaced and self._image.sources:
                    index = np.abs(self._depths - self._indices(image.centre)[0]).argmin()
                    shown = _at_that_time(self._image.sources[index], image)
                else:
                    shown = next((each for each in self.sources if _are_twins(image, each)), None)
                if shown:
                    self._shown[image] = self._shown[shown]
                    self._by_uid[uid].append(image)
        return self._by_uid[uid]

    def is_exported(self, uid: str) -> bool:
        """Whether this UID is that of an image which came with the cine, but is no part of it."""
        return any(each.uid == uid for each in self._image.unused)

    def locate(
        self, segment: Segment, points: np.ndarray, own: list[Reference], listed: Sequence[Reference] = ()
    ) -> Region:
        """Where a contour of (n, 3) points in patient mm lies, with no pixels yet.

        It names its `own` images or, failing that, lies on one of those `listed` for the whole file.
        """
        depths, extent = self._indices(points)[:, 0], np.ptp(points, axis=0).max()
        tilt = np.ptp(depths) * self._image.volume.spacing[0] / max(extent, 1.0)
        return self._locate(segment, depths.mean(), tilt, own, listed)

    def inside_and_edge(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels within such a contour and, if it runs from pixel centre to pixel centre, those on it.

        Programs that trace a mask so, as OpenCV does, mean the outline itself to be part of the structure.
        """
        corners = self._indices(points)[:, 1:]
        is_traced = np.abs(corners - np.rint(corners)).max() < _ON_A_CENTRE
        corners = np.rint(corners) if is_traced else corners
        low, high = (np.clip(end, 0, self._shape).astype(int) for end in (corners.min(0), corners.max(0) + 1))
        places = np.zeros(self._shape, np.uint8)
        places[*map(slice, low, high)] = grid_points_in_poly(tuple(high - low), corners - low, binarize=False)
        return places > 0, (places > 1) & is_traced  # 1 is within, and more is on an edge

    def outline_on(self, segment: Segment, points: np.ndarray, source: DicomImage) -> Region:
        """The inside of a polygon of (n, 2) columns and rows of one of the cine's images."""
        plane = source.plane
        points = points @ plane[:, :2].T + plane[:, 2]
        region = self.locate(segment, points, [(source.uid, source.frame)])
        return replace(region, pixels=polygon2mask(self._shape, self._indices(points)[:, 1:]))

    def bitmap(
        self,
        segment: Segment,
        pixels: np.ndarray,
        plane: np.ndarray,
        own: list[Reference],
        listed: list[Reference],
    ) -> Region:
        """A boolean (rows, columns) DICOM frame, and the `plane` of its transpose."""
        tilt = np.linalg.norm(self._to_index[0, :3] @ plane[:, :2] / np.linalg.norm(plane[:, :2], axis=0))
        depth = self._indices(plane @ [*ndimage.center_of_mass(pixels.T), 1])[0]
        region = self._locate(segment, depth, tilt * self._image.volume.spacing[0], own, listed)
        if region.slice is None:
            return region
        affine = self._image.affine[:3]
        target = affine[:, 1:] + np.outer(affine[:, 0], [0, 0, region.slice])
        placed = resample_plane(pixels.T.astype(np.uint8), plane, target, self._shape, order=0)
        return replace(region, pixels=placed.astype(bool))

    def _indices(self, points: np.ndarray) -> np.ndarray:
        return points @ self._to_index[:, :3].T + self._to_index[:, 3]

    def _locate(
        self, segment: Segment, depth: float, tilt: float, own: list[Reference], listed: Sequence[Reference]
    ) -> Region:
        if tilt > _MAX_TILT:
            return Region(self.file, segment, None, NOTHING)
        index = int(np.abs(self._depths - depth).argmin())
        named = {
            source
            for uid, frame in own or listed
            for source in self.images(uid)
            if frame is None or source.frame in (frame, None)
        }
        here = {source for source in named if self._shown[source][0][0] == index}
        is_replaced = bool(here) and here <= self._image.replaced
        if not (is_replaced or abs(self._depths[index] - depth) <= _OFF_SLICE):
            raise UserError(
                f"{self.file}: '{segment.name}' is drawn between or beyond the slices of the cine. "
                "Export it again with the images that it was drawn on."
            )
        # A file that lists only some of a frame's images still says which frame that is.
        evidence = here if own else here or named
        frames = [{frame for _, frame in self._shown[source]} for source in evidence]
        is_stray = bool((own or listed) and self._shown and not evidence)
        common = tuple(sorted(set.intersection(*frames))) if frames else ()
        return Region(self.file, segment, index, NOTHING, common, is_stray, is_replaced)
