"""Segmenting a scan that has no label: search the whole field of view, then segment the heart."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from fedlv.data.images.volume import Volume
from fedlv.learning.cleanup import rim_of, to_mask
from fedlv.learning.crops import Box, Point, content_box
from fedlv.learning.ends import beyond_the_base
from fedlv.learning.evidence import Evidence
from fedlv.learning.package import Model
from fedlv.learning.probabilities import Probabilities
from fedlv.learning.search import HeartSearch
from fedlv.learning.views import Views
from fedlv.measures.volumes import failed_frames


@dataclass(frozen=True)
class Segmentation:
    """`mask` is uint8 (frames, slices, rows, columns). With no heart found it is empty.

    `confidence` runs from 0 to 1, and is the least sure frame's: see `Evidence.confidence`.
    """

    mask: np.ndarray
    touches_crop_edge: bool = False
    confidence: float = 0.0


class _Attempt(NamedTuple):
    found: Segmentation
    clarity: float  # the mean probability of cavity where that is possible, in the clearest frame
    likeness: float


class Segmenter:
    """A model package, ready to segment. Its masks hold only its `structures`."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.preprocessing = model.description.preprocessing
        self.structures = model.structures
        self._description = model.description
        self._network = Probabilities(model.description.network, model.weights, device)
        self._referee = (
            Probabilities(model.description.network, model.referee, device) if model.referee else None
        )
        self._search = HeartSearch(model.description, self._network)

    def segment(self, volume: Volume) -> Segmentation:
        """Find the heart, and segment every frame."""
        content = content_box(volume.voxels)
        for rivals in self._search.likely_centres(volume, content):
            attempts = (self._attempt(volume, centre, content) for centre in rivals)
            accepted = (
                each
                for each in attempts
                if self._search.accepts(each.found.mask, each.clarity, each.found.confidence, volume.spacing)
            )
            if best := max(accepted, key=lambda each: each.likeness, default=None):
                return best.found
        return Segmentation(np.zeros(volume.voxels.shape, np.uint8))

    def segment_at(self, volume: Volume, centre: Point) -> Segmentation:
        """Segment the heart at `centre`. The label's centre gives the oracle crop."""
        return self._attempt(volume, centre, content_box(volume.voxels)).found

    def _attempt(self, volume: Volume, centre: Point, content: Box) -> _Attempt:
        description, crop = self._description, self.preprocessing.window(centre, volume.spacing, content)
        views = Views(description, self._network, volume, crop)
        mask = np.zeros(volume.voxels.shape, np.uint8)
        heart, by_frame, clarity = mask[(..., *views.box)], [], 0.0
        for frame, shares in enumerate(views.frames()):
            heart[frame] = to_mask(shares, description.outputs, self.structures)
            by_frame.append(Evidence.of(shares[:, 0], heart[frame]))
            possible = shares[:, 0][shares[:, 0] > description.search.possible_cavity]
            clarity = max(clarity, float(possible.mean()) if possible.size else 0)
        evidence = Evidence(*np.swapaxes(by_frame, 0, 1))
        referee = partial(_agreement, self._referee, views, heart) if self._referee else None
        beyond = beyond_the_base(evidence, description.base, volume.spacing[0], referee)
        heart[beyond] *= ~np.isin(heart[beyond], [each.value for each in description.left_ventricle])
        evidence = Evidence(*(each * ~beyond for each in evidence))
        confidences = evidence.confidence(has_wall=MYOCARDIUM in self.structures)
        # A failed frame is flagged for itself, and is never ED or ES.
        usable = confidences[~failed_frames(evidence.area.sum(axis=1))]
        edge = rim_of(np.pad(~views.seen, 1, constant_values=True)[None])[0, 1:-1, 1:-1]
        found = Segmentation(mask, bool(heart[..., edge].any()), float(usable.min()) if usable.size else 0.0)
        return _Attempt(found, clarity, evidence.likeness * _company(heart))


def _company(masks: np.ndarray) -> float:
    """From 1 to 2. A loop of bowel can have a pool and a wall, but has no right ventricle beside it."""
    left, right = (int(np.count_nonzero(masks == each.value)) for each in (CAVITY, RIGHT_VENTRICLE))
    return 1 + min(1, 2 * right / max(left, 1))


def _agreement(
    referee: Probabilities, views: Views, masks: np.ndarray, frame: int, slices: np.ndarray
) -> np.ndarray:
    return Evidence.of(views.second_opinion(referee, frame, slices), masks[frame, slices]).certainty
