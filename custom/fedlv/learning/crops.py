"""From a scan's own grid to the network's crop and back, and the grey levels of a crop.

Its authors' code replaces the amplitude at frequency zero alone, which is the mean grey level, and so does a
new study. A package of fedlv 0.2.0 holds a whole spectrum, and was trained with all of it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import fft, ndimage

from fedlv.anatomy import CAVITY
from fedlv.data.images.image import Spacing
from fedlv.histogram import BINS, histogram_of, intensity_range, matching_map, to_levels
from fedlv.schema import Record

Point = tuple[float, float]
Box = tuple[slice, slice]


def content_box(image: np.ndarray) -> Box:
    """The rows and columns of a (..., rows, columns) image that are not a border of constant padding."""
    planes = image.reshape(-1, *image.shape[-2:])
    highest, lowest = planes.max(axis=0), planes.min(axis=0)
    rows, columns = (np.flatnonzero(highest.max(axis=axis) > lowest.min(axis=axis)) for axis in (1, 0))
    if not (rows.size and columns.size):
        return slice(0, image.shape[-2]), slice(0, image.shape[-1])
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def cavity_centre(mask: np.ndarray) -> Point:
    """The in-plane centroid of a (slices, rows, columns) mask's cavity or, if it has none, of the rest."""
    cavity = mask == CAVITY.value
    _, rows, columns = np.nonzero(cavity if cavity.any() else mask)
    if not rows.size:
        raise ValueError("an empty mask has no centre")
    return float(rows.mean()), float(columns.mean())


def _linear_weights(positions: np.ndarray, length: int, valid: slice, width: float) -> np.ndarray:
    """The (positions, length) matrix that interpolates a line of samples; zero outside `valid`."""
    return _remembered_weights(positions.tobytes(), length, valid.start, valid.stop, width)


@lru_cache(16)  # every frame of a cine has the same few windows
def _remembered_weights(places: bytes, length: int, start: int, stop: int, width: float) -> np.ndarray:
    positions, valid = np.frombuffer(places), slice(start, stop)
    weights = np.zeros((len(positions), length), np.float32)
    distance = np.abs(positions[:, None] - np.arange(valid.start, valid.stop))
    weights[:, valid] = np.clip(1 - distance / max(width, 1), 0, None)
    weights[(positions < valid.start - 0.5) | (positions > valid.stop - 0.5)] = 0
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-6)


def _resample(rows: np.ndarray, image: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """In torch, so that one thread count decides the rounding; NumPy has a thread pool of its own."""
    import torch  # here, because the server describes a model's preprocessing and has no torch

    left, middle, right = (
        torch.from_numpy(np.require(each, np.float32, ["C", "W"])) for each in (rows, image, columns)
    )
    return (left @ (middle @ right.T)).numpy()


@dataclass(frozen=True)
class Window:
    """A grid of `shape` laid over an image: `origin` and `step` are in the image's pixels."""

    origin: Point
    step: Point
    shape: tuple[int, int]
    content: Box

    def _positions(self, axis: int) -> np.ndarray:
        return self.origin[axis] + self.step[axis] * np.arange(self.shape[axis], dtype=float)

    def inside(self, margin: int = 0) -> Box:
        """The part of the window, less a margin, that lies over the image and so is not padding."""
        rows, columns = (
            slice(
                max(margin, int(np.searchsorted(self._positions(axis), valid.start - 0.5))),
                min(
                    self.shape[axis] - margin,
                    int(np.searchsorted(self._positions(axis), valid.stop - 0.5, "right")),
                ),
            )
            for axis, valid in enumerate(self.content)
        )
        return rows, columns

    def sample(self, image: np.ndarray) -> np.ndarray:
        """Resample (..., rows, columns) onto the window, padding with zeros."""
        rows, columns = (
            _linear_weights(self._positions(axis), image.shape[axis - 2], self.content[axis], self.step[axis])
            for axis in (0, 1)
        )
        return _resample(rows, image, columns)

    def restore(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The way back: resample (..., *self.shape) onto an image's (rows, columns), with zeros beyond."""
        rows, columns = (
            _linear_weights((np.arange(shape[axis]) - self.origin[axis]) / self.step[axis], size, valid, 1)
            for axis, (size, valid) in enumerate(zip(self.shape, self.inside(), strict=True))
        )
        return _resample(rows, values, columns)

    def reach(self) -> Box:
        """The image's rows and columns that `sample` reads and `restore` fills."""
        rows, columns = (
            slice(
                max(valid.start, math.floor(self.origin[axis] - self.step[axis])),
                min(valid.stop, math.ceil(self.origin[axis] + self.step[axis] * self.shape[axis]) + 1),
            )
            for axis, valid in enumerate(self.content)
        )
        return rows, columns

    def within(self, box: Box) -> "Window":
        """The same window, over the part of the image that `box` cuts out of its content."""
        origin = (self.origin[0] - box[0].start, self.origin[1] - box[1].start)
        rows, columns = (slice(0, part.stop - part.start) for part in box)
        return replace(self, origin=origin, content=(rows, columns))

    def around(self, point: Point, scale: float = 1) -> "Window":
        """The window centred on one of its own points, with pixels `scale` times as large."""
        centre, step = self.to_image(point), (self.step[0] * scale, self.step[1] * scale)
        row, column = (centre[axis] - step[axis] * (self.shape[axis] - 1) / 2 for axis in (0, 1))
        return replace(self, origin=(row, column), step=step)

    def to_image(self, point: Point) -> Point:
        """A point of the window, in the image's pixels."""
        return self.origin[0] + point[0] * self.step[0], self.origin[1] + point[1] * self.step[1]


class Preprocessing(Record):
    """Everything between a scan and the network's input. A model package stores it.

    Every rule first scales the crop by its minimum and 99.5th percentile. `percentile` stops there,
    `match_scan` then matches the crop to `histogram`, and `match_site` applies the one map that takes
    `site_histogram` to `histogram`. With an `amplitude`, each slice then takes that Fourier amplitude:
    one value is the mean grey level.
    """

    crop_size: int = Field(ge=32, le=256, multiple_of=16)
    crop_margin: int = Field(0, ge=0, le=64, multiple_of=8)
    spacing_mm: float | None = Field(ge=0.5, le=4)
    rule: Literal["percentile", "match_scan", "match_site"] = "percentile"
    histogram: tuple[float, ...] | None = Field(None, min_length=BINS, max_length=BINS)
    site_histogram: tuple[float, ...] | None = Field(None, min_length=BINS, max_length=BINS)
    amplitude: tuple[tuple[float, ...], ...] | None = None

    @model_validator(mode="after")
    def _has_its_histograms(self) -> Self:
        if (self.rule != "percentile" and not self.histogram) or (
            self.rule == "match_site" and not self.site_histogram
        ):
            raise ValueError(f"the rule {self.rule} lacks its histogram.")
        whole_spectrum = [self.crop_size // 2 + 1] * self.crop_size
        if self.amplitude and [*map(len, self.amplitude)] not in ([1], whole_spectrum):
            raise ValueError("the amplitude does not fit the crop.")
        return self

    @property
    def field_size(self) -> int:
        """The side of the window that is segmented: the crop, and a margin that holds the right ventricle."""
        return self.crop_size + 2 * self.crop_margin

    def step(self, spacing: Spacing) -> Point:
        """The size of the crop's pixels, in the scan's."""
        return (self.spacing_mm / spacing[1], self.spacing_mm / spacing[2]) if self.spacing_mm else (1.0, 1.0)

    def window(
        self, centre: Point, spacing: Spacing, content: Box, shape: tuple[int, int] | None = None
    ) -> Window:
        """The crop around `centre`, or a window of another `shape` with the crop's pixel size."""
        shape = shape or (self.crop_size, self.crop_size)
        step = self.step(spacing)
        row, column = (centre[axis] - step[axis] * (shape[axis] - 1) / 2 for axis in (0, 1))
        origin = (row, column) if self.spacing_mm else (round(row), round(column))
        return Window(origin, step, shape, content)

    def levels(self, image: np.ndarray, window: Window) -> np.ndarray:
        """Grey levels, uint8 (slices, *window.shape). The central crop sets the scale; padding is black."""
        return self.grey_scale(image, window)(window)

    def grey_scale(self, image: np.ndarray, crop: Window) -> Callable[[Window], np.ndarray]:
        """A function that gives the `levels` of any window, on the scale that the centre of `crop` sets."""
        sampled = crop.sample(image)
        central = sampled[(..., *crop.inside(margin=(crop.shape[0] - self.crop_size) // 2))]
        low, high = intensity_range(central)
        table = None
        if self.rule != "percentile":
            own = self.rule == "match_scan"
            source = histogram_of(to_levels(central, low, high)) if own else np.array(self.site_histogram)
            table = matching_map(source, np.array(self.histogram))

        def levels_in(window: Window) -> np.ndarray:
            inside = (..., *window.inside())
            levels = np.zeros((len(image), *window.shape), np.uint8)
            levels[inside] = to_levels(
                (sampled if window is crop else window.sample(image))[inside], low, high
            )
            if table is not None:
                levels[inside] = table[levels[inside]]
                levels[np.ptp(image, axis=(1, 2)) == 0] = 0
            return self.harmonised(levels, to_levels(central, low, high)) if self.amplitude else levels

        return levels_in

    def harmonised(self, levels: np.ndarray, crop: np.ndarray | None = None) -> np.ndarray:
        """`levels` with the shared Fourier amplitude, if there is one. They may be a view of a `crop`."""
        return with_amplitude(levels, np.array(self.amplitude), crop) if self.amplitude else levels


def mean_amplitude(histogram: Sequence[float]) -> list[list[float]]:
    """The amplitude at frequency zero of the crops behind a histogram, so no site need send it.

    >>> mean_amplitude([0.75, 0, 0.25])
    [[0.25]]
    """
    return [[float(np.average(np.linspace(0, 1, len(histogram)), weights=histogram))]]


def with_amplitude(levels: np.ndarray, amplitude: np.ndarray, crop: np.ndarray | None = None) -> np.ndarray:
    """uint8 images (..., rows, columns) with their own phase and `amplitude`. A blank image stays as it is.

    If the images are a wider or closer view of a `crop`, it is that which takes the mean level.
    """
    if amplitude.size == 1:
        crop = levels if crop is None or not crop.size else crop
        images = levels / 255 + amplitude - crop.mean(axis=(-2, -1), keepdims=True) / 255
    else:
        images = _with_spectrum(levels, amplitude)
    changed = np.rint(images.clip(0, 1) * 255).astype(np.uint8)
    return np.where(np.ptp(levels, axis=(-2, -1), keepdims=True) > 0, changed, levels)


def _with_spectrum(levels: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
    """For images of another size than the spectrum's, it is interpolated by frequency, at equal contrast."""
    size, shape = len(amplitude), levels.shape[-2:]
    detail = amplitude * size / np.sqrt(np.prod(shape))
    detail[0, 0] = detail[0, 1]  # the mean level is not a frequency to interpolate towards
    places = np.meshgrid(fft.fftfreq(shape[0]) * size, fft.rfftfreq(shape[1]) * size, indexing="ij")
    wanted = ndimage.map_coordinates(detail, places, order=1, mode="grid-wrap")
    wanted[0, 0] = amplitude[0, 0]
    phase = np.exp(1j * np.angle(fft.rfft2(levels)))
    return fft.irfft2(wanted * phase, shape, norm="forward")
