"""Finding the heart in a scan that has no label."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY
from fedlv.data.images.volume import Spacing, Volume
from fedlv.histogram import to_levels
from fedlv.learning.cleanup import to_mask
from fedlv.learning.crops import Box, Point, cavity_centre
from fedlv.learning.package import Description


@dataclass(frozen=True)
class HeartSearch:
    """`probabilities` takes grey levels (slices, rows, columns) to (slices, outputs, rows, columns)."""

    description: Description
    probabilities: Callable[[np.ndarray], np.ndarray]

    def likely_centres(self, volume: Volume, content: Box) -> list[Point]:
        """Where the cavity may be, the most confident place first."""
        rules = self.description.search
        frames = volume.voxels[_spread(len(volume.voxels), rules.frames)]
        filled = np.flatnonzero(np.ptp(frames, axis=(0, 2, 3)) > 0)
        if not filled.size:
            return []
        # One slice from each frame in turn, so that a spoilt frame cannot hide the heart.
        chosen = filled[_spread(len(filled), rules.slices)]
        stack = np.stack([frames[number % len(frames), index] for number, index in enumerate(chosen)])
        looks = [
            self._look_at(stack, point, volume.spacing, content)
            for point in self._candidates(stack, volume.spacing, content)
        ]
        return [centre for evidence, centre in sorted(looks, key=lambda look: -look[0]) if evidence]

    def accepts(self, mask: np.ndarray, confidence: float, spacing: Spacing) -> bool:
        """The stomach and great vessels can pass for a cavity, but seldom both clearly and on most slices."""
        rules, cavity = self.description.search, mask == CAVITY.value
        on_most_slices = cavity.any(axis=(0, 2, 3)).mean() >= rules.most_slices
        largest_ml = np.count_nonzero(cavity, axis=(1, 2, 3)).max() * math.prod(spacing) / 1000
        needed = rules.min_confidence if on_most_slices else rules.min_confidence_on_few_slices
        return bool(largest_ml >= rules.min_cavity_ml and confidence >= needed)

    def _candidates(self, stack: np.ndarray, spacing: Spacing, content: Box) -> list[Point]:
        """The places in the whole field of view that look most like a cavity."""
        preprocessing, rules = self.description.preprocessing, self.description.search
        rows, columns = (
            32 * math.ceil((part.stop - part.start) / size / 32)
            for part, size in zip(content, preprocessing.step(spacing), strict=True)
        )
        middle = ((content[0].start + content[0].stop - 1) / 2, (content[1].start + content[1].stop - 1) / 2)
        window = preprocessing.window(middle, spacing, content, (rows, columns))
        # Air and padding fill an unknown share of the field, so only tissue sets the scale.
        field = stack[(..., *content)]
        low = float(field.min())
        high = float(np.percentile(field[field >= min(field.mean(), field.max())], rules.white_percentile))
        levels = preprocessing.harmonised(to_levels(window.sample(stack - low), 0, high - low))
        crop = preprocessing.crop_size
        heat = ndimage.gaussian_filter(self.probabilities(levels)[:, 0].sum(axis=0), crop / 24)
        peaks = np.argwhere(
            (heat == ndimage.maximum_filter(heat, crop // 4 + 1)) & (heat > rules.min_peak * heat.max())
        )
        strongest = sorted(peaks, key=lambda peak: -heat[tuple(peak)])[: rules.candidates]
        return [window.to_image((float(row), float(column))) for row, column in strongest]

    def _look_at(
        self, stack: np.ndarray, point: Point, spacing: Spacing, content: Box
    ) -> tuple[float, Point]:
        """How much confident cavity a proper crop around `point` shows, and that cavity's centre."""
        preprocessing = self.description.preprocessing
        window = preprocessing.window(point, spacing, content)
        shares = self.probabilities(preprocessing.levels(stack, window))
        mask = to_mask(shares, self.description.outputs, [CAVITY])
        if not mask.any():
            return 0.0, point
        return float((shares[:, 0][mask > 0] ** 4).sum()), window.to_image(cavity_centre(mask))


def _spread(length: int, count: int) -> np.ndarray:
    """Up to `count` evenly spaced indices, each in the middle of its share."""
    return np.unique(((np.arange(count) + 0.5) * length / count).astype(int))
