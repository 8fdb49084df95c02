"""HarmoFL's amplitude normalisation: an image keeps its Fourier phase and takes a shared amplitude.

Its authors' code replaces the amplitude at frequency zero alone, which is the mean grey level, and so does a
new study. A package of fedlv 0.2.0 holds a whole spectrum, and was trained with all of it.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage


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
