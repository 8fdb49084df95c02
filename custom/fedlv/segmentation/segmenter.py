"""The one way from a scan to its mask, for predicting, evaluating and testing."""

import numpy as np
import torch

from fedlv.anatomy import CAVITY, RIGHT_VENTRICLE, Structure
from fedlv.data.images.image import Volume, box_around
from fedlv.learning.crops import Box, Point, content_box
from fedlv.learning.package import Model
from fedlv.measures.heartbeat import frame_differences
from fedlv.measures.volumes import WHOLE_BEAT_FRAMES
from fedlv.segmentation.cleanup import rim_of, tidied, to_mask
from fedlv.segmentation.confidence import Segmentation, Support
from fedlv.segmentation.ends import trim_base
from fedlv.segmentation.probabilities import Probabilities
from fedlv.segmentation.search import find_cavity
from fedlv.segmentation.smoothing import Smoothing, keep_sides
from fedlv.segmentation.views import Looks, look_at


class Segmenter:
    """A model package, ready to segment. Its masks hold only its `structures`."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._description = model.description
        self.preprocessing, self.rules = model.description.preprocessing, model.description.rules
        self.structures = model.structures
        self._network = Probabilities(model.description.network, model.weights, device)

    def segment(self, volume: Volume) -> Segmentation:
        """Find the heart, and segment all its frames together."""
        content = content_box(volume.voxels)
        if centre := find_cavity(self._description, self._network, volume, content):
            found = self._segment_at(volume, centre, content)
            if self._is_a_heart(found):
                return found
        return Segmentation(np.zeros(volume.voxels.shape, np.uint8))

    def segment_at(self, volume: Volume, centre: Point) -> Segmentation:
        """Segment the heart at `centre`. The label's centre gives the oracle crop."""
        return self._segment_at(volume, centre, content_box(volume.voxels))

    def _is_a_heart(self, found: Segmentation) -> bool:
        """A look-alike convinces on few slices."""
        cavity = found.support[CAVITY]
        surest = np.sort(cavity.by_slice[cavity.area.sum(axis=1).argmax()])[-self.rules.search_slices :]
        return bool(surest.mean() >= self.rules.min_confidence)

    def _segment_at(self, volume: Volume, centre: Point, content: Box) -> Segmentation:
        crop = self.preprocessing.window(centre, volume.spacing, content)
        looks = look_at(self._description, self._network, volume, crop)
        mask = np.zeros(volume.voxels.shape, np.uint8)
        heart = mask[(..., *looks.box)]
        support = self._draw(heart, looks, Volume(volume.voxels[(..., *looks.box)], volume.spacing))
        edge = rim_of(np.pad(~looks.weights.any(axis=0), 1, constant_values=True)[None])[0, 1:-1, 1:-1]
        return Segmentation(mask, support, bool(heart[..., edge].any()))

    def _draw(self, heart: np.ndarray, looks: Looks, seen: Volume) -> dict[Structure, Support]:
        """Fill `heart` with the masks. `seen` is the part of the scan that the `looks` cover."""
        outputs, blank = self._description.outputs, np.ptp(seen.voxels, axis=(2, 3)) == 0
        looks.sums[blank] = 0
        # Only the part in which anything may be drawn is worth the work that follows.
        part = box_around((looks.sums.max(axis=1).sum(axis=1) > 0.1 * looks.weights), 2)
        heart, shares, weights = heart[part], looks.sums[part], looks.weights[part]
        smoothing = None
        if len(heart) >= WHOLE_BEAT_FRAMES and self.rules.smoothing:
            if self.rules.keep_sides and RIGHT_VENTRICLE in self.structures:
                keep_sides(shares[:, :, 0], shares[:, :, outputs.index(RIGHT_VENTRICLE)])
            curve = np.count_nonzero(shares[:, :, 0] > weights[:, None] / 2, axis=(1, 2, 3))
            differences = frame_differences(Volume(seen.voxels[part], seen.spacing))
            smoothing = Smoothing(curve, differences, self.rules)
        for index in range(heart.shape[1]):
            sums, total = shares[:, index], weights * ~blank[:, index, None, None]
            if smoothing:
                sums, total = smoothing.averaged(sums), smoothing.averaged(total)
            shares[:, index] = sums / np.maximum(total, 1e-6)[:, None]
        heart[:] = [to_mask(frame, outputs, self.structures) for frame in shares]
        trim_base(heart, shares, self._description)
        if smoothing:
            if RIGHT_VENTRICLE in self.structures:
                # Frames that lose the right ventricle dilute it in the average.
                is_likely = shares[:, :, outputs.index(RIGHT_VENTRICLE)] > self.rules.rv_threshold
                heart[is_likely & (heart == 0)] = RIGHT_VENTRICLE.value
            for index in range(heart.shape[1]):
                heart[:, index] = smoothing.resized(heart[:, index], shares[:, index], outputs)
            heart[blank] = shares[blank] = 0
            heart[:] = [tidied(frame, self.structures) for frame in heart]
        return {
            each: Support.of(shares[:, :, outputs.index(each)], heart == each.value)
            for each in self.structures
            if each.clean_up == "chamber"
        }
