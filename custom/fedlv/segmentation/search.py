"""Finding the heart in a scan that has no label."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY
from fedlv.data.images.volume import Spacing, Volume
from fedlv.histogram import to_levels
from fedlv.learning.crops import Box, Point, cavity_centre
from fedlv.learning.package import Description
from fedlv.measures.volumes import volume_ml
from fedlv.segmentation.cleanup import to_mask
from fedlv.segmentation.evidence import Evidence


@dataclass(frozen=True)
class HeartSearch:
    """`probabilities` takes grey levels (slices, rows, columns) to (slices, outputs, rows, columns)."""

    description: Description
    probabilities: Callable[[np.ndarray], np.ndarray]

    def likely_centres(self, volume: Volume, content: Box) -> Iterator[list[Point]]:
        """Where the cavity may be, the likeliest first. Places too alike to choose between come together.

        Once those are used up, the search is made again on more slices and at other contrasts.
        """
        rules, tried = self.description.search, list[Point]()
        apart = np.multiply(self.description.preprocessing.step(volume.spacing), self._crop / 8)
        attempts = [(rules.slices, rules.white_percentile)]
        for slices, white in attempts + [(2 * rules.slices, each) for each in rules.other_white_percentiles]:
            if not len(stack := _sample(volume, slices, rules.frames)):
                return
            points = self._candidates(stack, volume.spacing, content, white)
            looks = [self._look_at(stack, point, volume.spacing, content) for point in points]
            fresh = []
            for likeness, centre in sorted(looks, reverse=True):
                if likeness and not any((np.abs(np.subtract(centre, each)) < apart).all() for each in tried):
                    tried.append(centre)
                    fresh.append((likeness, centre))
            while fresh:
                rivals = [centre for likeness, centre in fresh if likeness >= rules.rival * fresh[0][0]]
                yield rivals
                del fresh[: len(rivals)]

    @property
    def _crop(self) -> int:
        return self.description.preprocessing.crop_size

    def accepts(self, mask: np.ndarray, clarity: float, confidence: float, spacing: Spacing) -> bool:
        """The stomach and great vessels can pass for a cavity, but seldom both clearly and on many slices.

        A small cavity is mostly edge, and so never clear. The scan's `confidence` can speak for it.
        """
        rules, share = self.description.search, share_of_slices(mask)
        largest_ml = max(volume_ml(frame == CAVITY.value, spacing) for frame in mask)
        clear = clarity >= (
            rules.min_confidence if share >= rules.most_slices else rules.min_confidence_on_few_slices
        )
        convincing = share >= rules.some_slices and confidence >= rules.convincing
        return bool(largest_ml >= rules.min_cavity_ml and (clear or convincing))

    def _candidates(self, stack: np.ndarray, spacing: Spacing, content: Box, white: float) -> list[Point]:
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
        high = float(np.percentile(field[field >= min(field.mean(), field.max())], white))
        levels = preprocessing.harmonised(to_levels(window.sample(stack - low), 0, high - low))
        heat = ndimage.gaussian_filter(self.probabilities(levels)[:, 0].sum(axis=0), self._crop / 24)
        peaks = np.argwhere(
            (heat == ndimage.maximum_filter(heat, self._crop // 4 + 1)) & (heat > rules.min_peak * heat.max())
        )
        strongest = sorted(peaks, key=lambda peak: -heat[tuple(peak)])[: rules.candidates]
        return [window.to_image((float(row), float(column))) for row, column in strongest]

    def _look_at(
        self, stack: np.ndarray, point: Point, spacing: Spacing, content: Box
    ) -> tuple[float, Point]:
        """How like a ventricle the cavity in a proper crop around `point` is, and that cavity's centre."""
        preprocessing = self.description.preprocessing
        window = preprocessing.window(point, spacing, content)
        shares = self.probabilities(preprocessing.levels(stack, window))
        over_image = np.zeros(window.shape, bool)
        over_image[window.inside()] = True
        shares *= over_image  # or a poor model's centre could lie in the padding
        mask = to_mask(shares, self.description.outputs, self.description.left_ventricle)
        if not mask.any():
            return 0.0, point
        return Evidence.of(shares[:, 0], mask).likeness, window.to_image(cavity_centre(mask))


def share_of_slices(mask: np.ndarray) -> float:
    """The share of a (frames, slices, rows, columns) mask's slices that have a cavity in some frame."""
    return float((mask == CAVITY.value).any(axis=(0, 2, 3)).mean())


def _sample(volume: Volume, slices: int, frames: int) -> np.ndarray:
    """Evenly spread slices, one from each of some frames in turn, so that a spoilt frame hides no heart."""
    some = volume.voxels[_spread(len(volume.voxels), frames)]
    filled = np.flatnonzero(np.ptp(some, axis=(0, 2, 3)) > 0)
    chosen = filled[_spread(len(filled), slices)] if filled.size else filled
    return some[np.arange(len(chosen)) % len(some), chosen]


def _spread(length: int, count: int) -> np.ndarray:
    """Up to `count` evenly spaced indices, each in the middle of its share."""
    return np.unique(((np.arange(count) + 0.5) * length / count).astype(int))
