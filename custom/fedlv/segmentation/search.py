"""Finding the heart in a scan that has no label."""

import math

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max

from fedlv.data.images.image import Spacing, Volume
from fedlv.histogram import to_levels
from fedlv.learning.crops import Box, Point, cavity_centre
from fedlv.learning.package import Description
from fedlv.segmentation.cleanup import to_mask
from fedlv.segmentation.confidence import Support
from fedlv.segmentation.probabilities import Probabilities


def find_cavity(
    description: Description, network: Probabilities, volume: Volume, content: Box
) -> Point | None:
    """The centre of what looks most like the left ventricle, in the whole field of view and from close by.

    A stomach can pass for a cavity at one distance, but seldom at both, or with a wall and a neighbour.
    """
    stack = _sample(volume, description.rules.search_slices)
    if not len(stack):
        return None
    places = []
    for strength, point in _candidates(description, network, stack, volume.spacing, content):
        window = description.preprocessing.window(point, volume.spacing, content)
        shares = network(description.preprocessing.levels(stack, window))
        over_image = np.zeros(window.shape, bool)
        over_image[window.inside()] = True
        shares *= over_image  # or a poor model's centre could lie in the padding
        mask = to_mask(shares, description.outputs, description.learnt)
        confidence = sum(
            Support.of(shares[:, number], mask == each.value).by_slice.sum()
            for number, each in enumerate(description.outputs)
        )
        places.append((strength * confidence, window.to_image(cavity_centre(mask)) if mask.any() else point))
    return max(places, key=lambda place: place[0])[1] if places else None


def _candidates(
    description: Description, network: Probabilities, stack: np.ndarray, spacing: Spacing, content: Box
) -> list[tuple[float, Point]]:
    """The peaks of the cavity's probability, summed over the slices: their heights and places."""
    preprocessing, rules = description.preprocessing, description.rules
    rows, columns = (
        32 * math.ceil((part.stop - part.start) / size / 32)
        for part, size in zip(content, preprocessing.step(spacing), strict=True)
    )
    middle = ((content[0].start + content[0].stop - 1) / 2, (content[1].start + content[1].stop - 1) / 2)
    window = preprocessing.window(middle, spacing, content, (rows, columns))
    # Air and padding fill an unknown share of the field, so only tissue sets the scale.
    field = stack[(..., *content)]
    low = float(field.min())
    high = float(np.percentile(field[field >= min(field.mean(), field.max())], rules.search_white_percentile))
    levels = preprocessing.harmonised(to_levels(window.sample(stack - low), 0, high - low))
    crop = preprocessing.crop_size
    heat = ndimage.gaussian_filter(network(levels)[:, 0].sum(axis=0), crop / 24)
    peaks = peak_local_max(
        heat, crop // 8, threshold_rel=0.1, exclude_border=False, num_peaks=rules.candidates
    )
    return [(float(heat[row, column]), window.to_image((row, column))) for row, column in peaks.tolist()]


def _sample(volume: Volume, count: int) -> np.ndarray:
    """Evenly spread slices, each from another frame, so that a spoilt frame hides no heart."""
    some = volume.voxels[_spread(len(volume.voxels), count)]
    filled = np.flatnonzero(np.ptp(some, axis=(0, 2, 3)) > 0)
    chosen = filled[_spread(len(filled), count)] if filled.size else filled
    return some[np.arange(len(chosen)) % len(some), chosen]


def _spread(length: int, count: int) -> np.ndarray:
    """Up to `count` evenly spaced indices, each in the middle of its share."""
    return np.unique(((np.arange(count) + 0.5) * length / count).astype(int))
