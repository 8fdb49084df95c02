"""Finding the heart in a scan that has no label."""

import math

import numpy as np
from scipy import ndimage

from fedlv.data.images.image import Volume
from fedlv.histogram import to_levels
from fedlv.learning.crops import Box, Point
from fedlv.learning.package import Description
from fedlv.segmentation.probabilities import Probabilities

_BLUR = 4  # pixels


def find_cavity(
    description: Description, network: Probabilities, volume: Volume, content: Box
) -> Point | None:
    """The centre of the highest peak of the cavity's probability, summed over slices of the whole field."""
    preprocessing, rules, spacing = description.preprocessing, description.rules, volume.spacing
    stack = _sample(volume, rules.search_slices)
    if not len(stack):
        return None
    rows, columns = (
        32 * math.ceil((part.stop - part.start) / size / 32)
        for part, size in zip(content, preprocessing.step(spacing), strict=True)
    )
    middle = ((content[0].start + content[0].stop - 1) / 2, (content[1].start + content[1].stop - 1) / 2)
    window = preprocessing.window(middle, spacing, content, (rows, columns))
    # Air and padding fill an unknown share of the field, so only tissue sets the scale.
    field = stack[(..., *content)]
    low = float(np.median(field.min(axis=(1, 2))))  # or one spoilt slice would turn the air grey in all
    high = float(np.percentile(field[field >= min(field.mean(), field.max())], rules.search_white_percentile))
    levels = preprocessing.harmonised(to_levels(window.sample(stack - low), 0, high - low))
    heat, inside = np.zeros(window.shape), window.inside()  # or a poor model's peak could lie in the padding
    heat[inside] = ndimage.gaussian_filter(network(levels)[:, 0].sum(axis=0), _BLUR)[inside]
    if not heat.any():
        return None
    # The top is flat, so its middle is steadier than its highest pixel.
    peaks, _ = ndimage.label(heat > heat.max() / 2)
    row, column = ndimage.center_of_mass(heat, peaks, peaks.flat[heat.argmax()])
    return window.to_image((row, column))


def _sample(volume: Volume, count: int) -> np.ndarray:
    """Evenly spread slices, each from another frame, so that a spoilt frame hides no heart."""
    some = volume.voxels[_spread(len(volume.voxels), count)]
    filled = np.flatnonzero(np.ptp(some, axis=(0, 2, 3)) > 0)
    chosen = filled[_spread(len(filled), count)] if filled.size else filled
    return some[np.arange(len(chosen)) % len(some), chosen]


def _spread(length: int, count: int) -> np.ndarray:
    """Up to `count` evenly spaced indices, each in the middle of its share."""
    return np.unique(((np.arange(count) + 0.5) * length / count).astype(int))
