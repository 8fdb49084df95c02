"""HarmoFL's amplitude normalisation: an image keeps its Fourier phase and takes a shared amplitude."""

import numpy as np
from scipy import fft, ndimage


def amplitude_of(levels: np.ndarray) -> np.ndarray:
    """The Fourier amplitude (..., n, n // 2 + 1) of square uint8 images, per pixel and in [0, 1]."""
    return np.abs(fft.rfft2(levels / 255, norm="forward"))


def with_amplitude(levels: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
    """uint8 images (..., rows, columns) with their own phase and `amplitude`. A blank image stays as it is.

    For images of another size than the amplitude's, it is interpolated by frequency, at the same contrast.
    """
    size, shape = len(amplitude), levels.shape[-2:]
    detail = amplitude * size / np.sqrt(np.prod(shape))
    detail[0, 0] = detail[0, 1]  # the mean level is not a frequency to interpolate towards
    places = np.meshgrid(fft.fftfreq(shape[0]) * size, fft.rfftfreq(shape[1]) * size, indexing="ij")
    wanted = ndimage.map_coordinates(detail, places, order=1, mode="grid-wrap")
    wanted[0, 0] = amplitude[0, 0]
    phase = np.exp(1j * np.angle(fft.rfft2(levels)))
    images = np.rint(fft.irfft2(wanted * phase, shape, norm="forward").clip(0, 1) * 255).astype(np.uint8)
    return np.where(np.ptp(levels, axis=(-2, -1), keepdims=True) > 0, images, levels)
