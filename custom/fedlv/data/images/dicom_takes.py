"""Sorting an export's images into takes: what one acquisition shows of one slice."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from fedlv.data.images.dicom_images import DicomImage, read_pixels
from fedlv.errors import UserError

_SAME_PLANE_MM = 0.5
_SAME_DIRECTION = 0.9999
_MIN_SPAN_MS = 100  # perfusion and maps are triggered at one moment of each beat, give or take a little
_MAX_SPAN_MS, _MAX_STEP_MS = 2500, 250
_MIN_FRAMES_ACROSS_SERIES = 8
_MIN_FRAMES_IN_A_RUN = 4


@dataclass(frozen=True, eq=False)
class Take:
    """The `images` of one slice from one acquisition, in the order of time as far as the headers give it."""

    images: list[DicomImage]

    @property
    def first(self) -> DicomImage:
        """The image that stands for the take's geometry and sequence."""
        return self.images[0]

    @cached_property
    def times(self) -> np.ndarray | None:
        """Each image's ms since the R wave, or None if the headers lack them or say 0 throughout."""
        times = [image.trigger_ms for image in self.images]
        return None if None in times or not any(times) else np.array(times)

    @cached_property
    def no_cine(self) -> str:
        """What the take is instead of a cine, or empty."""
        if self.first.kind.no_cine or len(self.images) < 2:
            return self.first.kind.no_cine or "one image a slice"
        if self.times is None:
            seconds = {image.acquired[:14] for image in self.images}
            return "one image a heartbeat, as in perfusion" if len(seconds) > 8 else ""
        span, step = np.ptp(self.times), np.median(np.diff(self.times))
        if (
            span < min(_MIN_SPAN_MS, 10 * len(self.times))
            or step < 2
            or (span > _MAX_SPAN_MS and step > _MAX_STEP_MS)
        ):
            return "one image a heartbeat, as in perfusion"
        return ""

    def is_copy_of(self, other: "Take") -> bool:
        """Whether its middle frame has the very pixels that the other's has at that time."""
        sample = self.images[len(self.images) // 2]
        twins = (
            each for each in other.images if self.times is not None and each.trigger_ms == sample.trigger_ms
        )
        images = (sample, next(twins, other.images[len(other.images) // 2]))
        try:
            (_, first), (_, second) = read_pixels(images)
            return np.array_equal(first, second)
        except UserError:
            return False


def find_takes(images: Iterable[DicomImage]) -> list[Take]:
    """Every take, cine or not. An image that the export holds twice counts once."""
    takes: list[Take] = []
    loose = list(images)
    # A slice's frames share a series UID; failing that, for some anonymisers, a series number; and failing
    # that, where each frame is a series, only their sequence.
    keys: list[Callable[[DicomImage], Hashable]] = [
        lambda image: image.series,
        lambda image: image.series_number,
        lambda image: None,
    ]
    for key in keys:
        groups = [_without_copies(group) for group in _by_plane(loose, key)]
        fewest = _MIN_FRAMES_ACROSS_SERIES if key is keys[-1] and takes else 2
        takes += [Take(each) for group in groups if len(group) >= fewest for each in _repeats(group)]
        loose = [image for group in groups if len(group) < fewest for image in group]
    return takes + [Take([image]) for image in loose]


def _by_plane(images: list[DicomImage], key: Callable[[DicomImage], Hashable]) -> Iterator[list[DicomImage]]:
    alike: dict[Hashable, dict[bytes, list[DicomImage]]] = defaultdict(lambda: defaultdict(list))
    for image in images:
        place = image.position.tobytes() + image.orientation.tobytes()
        alike[key(image), image.study, image.kind][place].append(image)
    for places in alike.values():
        planes: list[list[DicomImage]] = []
        normals, centres = np.empty((len(places), 3)), np.empty((len(places), 3))
        for group in places.values():
            image, known = group[0], slice(len(planes))
            same = np.abs(normals[known] @ image.normal) > _SAME_DIRECTION
            same &= np.abs((centres[known] - image.centre) @ image.normal) < _SAME_PLANE_MM
            if same.any():
                planes[same.argmax()] += group
            else:
                normals[len(planes)], centres[len(planes)] = image.normal, image.centre
                planes.append(group)
        yield from planes


def _without_copies(images: list[DicomImage]) -> list[DicomImage]:
    """Some anonymisers give many images one UID, so that alone makes no copy."""
    unique = {(each.uid, each.frame, each.instance_number, each.trigger_ms): each for each in images}
    return list(unique.values())


def _repeats(images: list[DicomImage]) -> list[list[DicomImage]]:
    """One series' images of one plane, each take in time order. A series can hold a slice more than once."""
    if Take(images).times is None:
        return [sorted(images, key=lambda image: (image.temporal_position, *_number(image)))]
    runs: list[list[DicomImage]] = [[]]
    for image in sorted(images, key=lambda image: (image.acquired, *_number(image))):
        if runs[-1] and _time(image) <= _time(runs[-1][-1]):
            runs.append([])
        runs[-1].append(image)
    if all(len(run) >= _MIN_FRAMES_IN_A_RUN for run in runs) and all(
        abs(_time(one[0]) - _time(other[0])) < 0.4 * (_time(one[1]) - _time(one[0]))
        for one, other in pairwise(runs)
    ):
        return runs
    # The numbers do not run through one beat after another, so only a repeated time shows a repeat.
    images = sorted(
        images, key=lambda each: (_time(each), each.acquired, each.acquisition_number, *_number(each))
    )
    moments = [list(same) for _, same in groupby(images, _time)]
    turns = max(map(len, moments))
    if turns > len(moments):
        return [images]
    return [[same[turn] for same in moments if turn < len(same)] for turn in range(turns)]


def _number(image: DicomImage) -> tuple[int, int]:
    return image.instance_number, image.frame or 0


def _time(image: DicomImage) -> float:
    return image.trigger_ms or 0
