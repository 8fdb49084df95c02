"""Local histograms, their global mean, and matching. Arrays in, arrays out.

Grey levels are uint8: level k stands for k / 255. A histogram is 256 float64 values that sum to 1.
"""

from collections.abc import Sequence

import numpy as np

BINS = 256
UPPER_PERCENTILE = 99.5
QUANTILES = 16
_SHARES = np.arange(1, QUANTILES + 1) / (QUANTILES + 1)
BANDS = 16
_BAND_EDGES = np.rint(BINS * np.linspace(0, 1, BANDS + 1) ** 1.5).astype(int)  # most pixels are dark


def intensity_range(crop: np.ndarray) -> tuple[float, float]:
    """The intensities that become black and white: the minimum and the 99.5th percentile."""
    if crop.size == 0:
        return 0.0, 0.0
    return float(crop.min()), float(np.percentile(crop, UPPER_PERCENTILE))


def to_levels(image: np.ndarray, low: float, high: float) -> np.ndarray:
    """Scale `low`..`high` onto the grey levels. A blank image stays black."""
    if high <= low:
        return np.zeros(image.shape, np.uint8)
    return np.rint(np.clip((image - low) / (high - low), 0, 1) * (BINS - 1)).astype(np.uint8)


def histogram_of(levels: np.ndarray) -> np.ndarray:
    """The normalised histogram of a crop. Pass it without padding."""
    return np.bincount(levels.ravel(), minlength=BINS) / max(levels.size, 1)


def mean_histogram(histograms: Sequence[np.ndarray], weights: Sequence[float] | None = None) -> np.ndarray:
    """The mean of scans' histograms, or of sites' means weighted by their scan counts."""
    return np.average(np.stack(histograms), axis=0, weights=weights)


def quantiles_of(histogram: Sequence[float] | np.ndarray) -> list[int]:
    """All of a histogram that may leave a site: the grey levels that divide it into 17 equal shares.

    Its finer detail would tell whether a given patient's scans are in it.

    >>> quantiles_of(np.full(BINS, 1 / BINS))[:4]
    [15, 30, 45, 60]
    """
    return np.searchsorted(np.cumsum(histogram) / np.sum(histogram), _SHARES).tolist()


def histogram_from(quantiles: Sequence[int]) -> np.ndarray:
    """The histogram that has these quantiles, and is flat between them."""
    edges = np.arange(BINS + 1) - 0.5
    return np.diff(np.interp(edges, [edges[0], *quantiles, edges[-1]], [0, *_SHARES, 1]))


def coarse(histogram: Sequence[float] | np.ndarray) -> list[float]:
    """The histogram with nothing left in it but its quantiles. A coarse one stays exactly as it is."""
    return histogram_from(quantiles_of(histogram)).tolist()


def in_bands(histogram: np.ndarray) -> np.ndarray:
    """The share of each of 16 fixed bands of grey, in thousandths. Unlike quantiles, these can be summed."""
    below = np.cumsum([0, *histogram])[_BAND_EDGES]
    return np.diff(np.round(below, 3))


def from_bands(shares: np.ndarray) -> np.ndarray:
    """The histogram that has these shares, and is flat within each band."""
    widths = np.diff(_BAND_EDGES)
    return np.repeat(shares / shares.sum() / widths, widths)


def matching_map(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The lookup table, uint8 of length 256, that takes levels distributed as `source` to `target`.

    >>> dark, bright = np.zeros(BINS), np.zeros(BINS)
    >>> dark[[0, 10]] = bright[[100, 200]] = 0.5
    >>> matching_map(dark, bright)[[0, 10]].tolist()
    [100, 200]
    """
    if np.count_nonzero(source) < 2:
        # A blank crop has no distribution to match: its one level would otherwise turn white.
        return np.arange(BINS, dtype=np.uint8)
    occupied = np.flatnonzero(target)
    return np.rint(np.interp(np.cumsum(source), np.cumsum(target)[occupied], occupied)).astype(np.uint8)
