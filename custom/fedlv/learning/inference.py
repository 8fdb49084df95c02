"""Segmenting a scan that has no label: search the whole field of view, then segment a crop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label as label_components

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.images.volume import Spacing, Volume
from fedlv.histogram import to_levels
from fedlv.learning.crops import Box, Point, cavity_centre, content_box
from fedlv.learning.network import build_network, logits_of, set_weights
from fedlv.learning.package import Model

_SEARCH_SLICES = 5
_SEARCH_FRAMES = 3
_SEARCH_PERCENTILE = 97
_CANDIDATES = 3
_PIXELS_PER_BATCH = 16 * 96 * 96
_MIN_HEART_ML = 3.0
_POSSIBLE_CAVITY = 0.1
# On validation scans, ventricles have a confidence above 0.75, and most look-alikes one below 0.7.
_MIN_CONFIDENCE, _CONVINCING = 0.5, 0.72
_MIN_SHARE_OF_SLICES = 0.6


@dataclass(frozen=True)
class Segmentation:
    """`mask` is uint8 (frames, slices, rows, columns). With no heart found it is empty."""

    mask: np.ndarray
    touches_crop_edge: bool = False
    confidence: float = 0.0  # the mean probability of cavity where that is possible, in the clearest frame


class Segmenter:
    def __init__(self, model: Model, device: torch.device) -> None:
        self.preprocessing = model.description.preprocessing
        self.structures = model.structures
        self._model = model
        self._device = device
        self._network = build_network(model.description.network.channels).to(device).eval()
        set_weights(self._network, model.weights)

    def segment(self, volume: Volume) -> Segmentation:
        """Find the heart, and segment every frame."""
        content = content_box(volume.voxels)
        for centre in self._likely_hearts(volume, content):
            segmentation = self._segment_crop(volume, centre, content)
            if _is_a_ventricle(segmentation, volume.spacing):
                return segmentation
        return Segmentation(np.zeros(volume.voxels.shape, np.uint8))

    def segment_at(self, volume: Volume, centre: Point) -> Segmentation:
        """Segment the crop around `centre`. The label's centre gives the oracle crop."""
        return self._segment_crop(volume, centre, content_box(volume.voxels))

    def _segment_crop(self, volume: Volume, centre: Point, content: Box) -> Segmentation:
        window = self.preprocessing.window(centre, volume.spacing, content)
        mask = np.zeros(volume.voxels.shape, np.uint8)
        touches_edge, confidence = False, 0.0
        for frame, image in enumerate(volume.voxels):
            levels = self.preprocessing.levels(image, window)
            shares = self._probabilities(levels, flips=self._model.description.network.test_time_flips)
            shares[np.ptp(image, axis=(1, 2)) == 0] = 0
            mask[frame] = self._to_mask(window.restore(shares, image.shape[1:]))
            seen = window.sample(mask[frame] > 0)[(..., *window.inside())] > 0.5
            touches_edge |= bool(seen[:, (0, -1)].any() or seen[:, :, (0, -1)].any())
            possible = shares[:, 0][shares[:, 0] > _POSSIBLE_CAVITY]
            confidence = max(confidence, float(possible.mean()) if possible.size else 0)
        return Segmentation(mask, touches_edge, confidence)

    def _likely_hearts(self, volume: Volume, content: Box) -> list[Point]:
        """Centres, the one with the most confident cavity first."""
        frames = volume.voxels[_spread(len(volume.voxels), _SEARCH_FRAMES)]
        filled = np.flatnonzero(np.ptp(frames, axis=(0, 2, 3)) > 0)
        if not filled.size:
            return []
        # One slice from each frame in turn, so that a spoilt frame cannot hide the heart.
        chosen = filled[_spread(len(filled), _SEARCH_SLICES)]
        stack = np.stack([frames[number % len(frames), index] for number, index in enumerate(chosen)])
        looks = [
            self._look_at(stack, point, volume.spacing, content)
            for point in self._candidates(stack, volume.spacing, content)
        ]
        return [centre for evidence, centre in sorted(looks, key=lambda look: -look[0]) if evidence]

    def _candidates(self, stack: np.ndarray, spacing: Spacing, content: Box) -> list[Point]:
        """The places in the whole field of view that look most like a cavity."""
        step = self.preprocessing.step(spacing)
        rows, columns = (
            32 * math.ceil((part.stop - part.start) / size / 32)
            for part, size in zip(content, step, strict=True)
        )
        middle = ((content[0].start + content[0].stop - 1) / 2, (content[1].start + content[1].stop - 1) / 2)
        window = self.preprocessing.window(middle, spacing, content, (rows, columns))
        # Air and padding fill an unknown share of the field, so only tissue sets the scale.
        field = stack[(..., *content)]
        low = float(field.min())
        high = float(np.percentile(field[field >= min(field.mean(), field.max())], _SEARCH_PERCENTILE))
        levels = to_levels(window.sample(stack - low), 0, high - low)
        crop = self.preprocessing.crop_size
        heat = ndimage.gaussian_filter(self._probabilities(levels, flips=False)[:, 0].sum(axis=0), crop / 24)
        peaks = np.argwhere(
            (heat == ndimage.maximum_filter(heat, crop // 4 + 1)) & (heat > 0.05 * heat.max())
        )
        strongest = sorted(peaks, key=lambda peak: -heat[tuple(peak)])[:_CANDIDATES]
        return [window.to_image((float(row), float(column))) for row, column in strongest]

    def _look_at(
        self, stack: np.ndarray, point: Point, spacing: Spacing, content: Box
    ) -> tuple[float, Point]:
        """How much confident cavity a proper crop around `point` shows, and that cavity's centre."""
        window = self.preprocessing.window(point, spacing, content)
        shares = self._probabilities(self.preprocessing.levels(stack, window), flips=False)
        mask = self._to_mask(shares)
        if not (mask == CAVITY.value).any():
            return 0.0, point
        return float((shares[:, 0][mask == CAVITY.value] ** 4).sum()), window.to_image(cavity_centre(mask))

    @torch.inference_mode()
    def _probabilities(self, levels: np.ndarray, *, flips: bool) -> np.ndarray:
        """The cavity's and myocardium's probabilities, (slices, 2, rows, columns)."""
        images = torch.from_numpy(levels).to(self._device)[:, None] / 255
        views: Sequence[tuple[int, ...]] = ((), (2,), (3,), (2, 3)) if flips else ((),)
        batches = images.split(max(1, _PIXELS_PER_BATCH // levels[0].size))
        shares = [
            torch.stack(
                [logits_of(self._network, batch.flip(axes)).softmax(dim=1).flip(axes) for axes in views]
            ).mean(dim=0)
            for batch in batches
        ]
        return torch.cat(shares)[:, 1:].cpu().numpy()

    def _to_mask(self, shares: np.ndarray) -> np.ndarray:
        """The most likely class of each voxel, keeping one heart with one cavity and no holes."""
        cavity, myocardium = shares[:, 0], shares[:, 1]
        mask = np.zeros(cavity.shape, np.uint8)
        heart = np.maximum(cavity, myocardium) > 1 - cavity - myocardium
        if not heart.any():
            return mask
        box = ndimage.find_objects(heart.view(np.uint8))[0]
        pool = _largest_component(heart[box] & (cavity[box] >= myocardium[box]))
        if not pool.any():
            return mask
        if self._model.knows_myocardium:
            pieces = _pieces(heart[box])
            mask[box][np.isin(pieces, np.unique(pieces[pool]))] = MYOCARDIUM.value
        mask[box][np.array([ndimage.binary_fill_holes(plane) for plane in pool])] = CAVITY.value
        return mask


def _is_a_ventricle(segmentation: Segmentation, spacing: Spacing) -> bool:
    """The stomach and great vessels can pass for a cavity, but seldom both clearly and on most slices."""
    cavity = segmentation.mask == CAVITY.value
    needed = _MIN_CONFIDENCE if cavity.any(axis=(0, 2, 3)).mean() >= _MIN_SHARE_OF_SLICES else _CONVINCING
    largest_ml = np.count_nonzero(cavity, axis=(1, 2, 3)).max() * math.prod(spacing) / 1000
    return bool(largest_ml >= _MIN_HEART_ML and segmentation.confidence >= needed)


def _spread(length: int, count: int) -> np.ndarray:
    """Up to `count` evenly spaced indices, each in the middle of its share."""
    return np.unique(((np.arange(count) + 0.5) * length / count).astype(int))


def _largest_component(region: np.ndarray) -> np.ndarray:
    pieces = _pieces(region)
    return pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()


def _pieces(region: np.ndarray) -> np.ndarray:
    """Connected components that reach across one empty slice, so a spoilt slice does not halve a heart."""
    bridged = region.copy()
    for index in np.flatnonzero(~region[1:-1].any(axis=(1, 2))) + 1:
        bridged[index] = region[index - 1] & region[index + 1]
    return label_components(bridged) * region
