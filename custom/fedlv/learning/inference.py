"""Segmenting a scan that has no label: search the whole field of view, then segment a crop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedlv.data.images.volume import Volume
from fedlv.learning.cleanup import to_mask
from fedlv.learning.crops import Box, Point, content_box
from fedlv.learning.network import logits_of, set_weights
from fedlv.learning.package import Model
from fedlv.learning.search import HeartSearch

_PIXELS_PER_BATCH = 16 * 96 * 96


@dataclass(frozen=True)
class Segmentation:
    """`mask` is uint8 (frames, slices, rows, columns). With no heart found it is empty."""

    mask: np.ndarray
    touches_crop_edge: bool = False
    confidence: float = 0.0  # the mean probability of cavity where that is possible, in the clearest frame


class Segmenter:
    """A model package, ready to segment. Its masks hold only its `structures`."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.preprocessing = model.description.preprocessing
        self.structures = model.structures
        self._description, self._device = model.description, device
        self._network = model.description.network.build().to(device).eval()
        set_weights(self._network, model.weights)
        self._search = HeartSearch(model.description, self._probabilities)

    def segment(self, volume: Volume) -> Segmentation:
        """Find the heart, and segment every frame."""
        content = content_box(volume.voxels)
        for centre in self._search.likely_centres(volume, content):
            found = self._segment_crop(volume, centre, content)
            if self._search.accepts(found.mask, found.confidence, volume.spacing):
                return found
        return Segmentation(np.zeros(volume.voxels.shape, np.uint8))

    def segment_at(self, volume: Volume, centre: Point) -> Segmentation:
        """Segment the crop around `centre`. The label's centre gives the oracle crop."""
        return self._segment_crop(volume, centre, content_box(volume.voxels))

    def _segment_crop(self, volume: Volume, centre: Point, content: Box) -> Segmentation:
        description, side = self._description, self.preprocessing.field_size
        window = self.preprocessing.window(centre, volume.spacing, content, (side, side))
        mask = np.zeros(volume.voxels.shape, np.uint8)
        touches_edge, confidence = False, 0.0
        for frame, image in enumerate(volume.voxels):
            levels = self.preprocessing.levels(image, window)
            shares = self._probabilities(levels, flips=description.network.test_time_flips)
            shares[np.ptp(image, axis=(1, 2)) == 0] = 0
            restored = window.restore(shares, image.shape[1:])
            mask[frame] = to_mask(restored, description.outputs, self.structures)
            seen = window.sample(mask[frame] > 0)[(..., *window.inside())] > 0.5
            touches_edge |= bool(seen[:, (0, -1)].any() or seen[:, :, (0, -1)].any())
            possible = shares[:, 0][shares[:, 0] > description.search.possible_cavity]
            confidence = max(confidence, float(possible.mean()) if possible.size else 0)
        return Segmentation(mask, touches_edge, confidence)

    @torch.inference_mode()
    def _probabilities(self, levels: np.ndarray, *, flips: bool = False) -> np.ndarray:
        """Each output's probability, (slices, outputs, rows, columns). The cavity's comes first."""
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
