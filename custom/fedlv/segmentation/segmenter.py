"""Segmenting a scan that has no label: search the whole field of view, then segment the heart."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, Structure
from fedlv.data.images.volume import Volume
from fedlv.learning.crops import Box, Point, content_box
from fedlv.learning.package import Description, Model
from fedlv.measures.quality import SURE
from fedlv.measures.volumes import failed_frames, find_cycle, widest
from fedlv.segmentation.cleanup import rim_of, to_mask
from fedlv.segmentation.ends import beyond_a_chamber, beyond_the_ventricle
from fedlv.segmentation.evidence import Evidence
from fedlv.segmentation.probabilities import Probabilities
from fedlv.segmentation.search import HeartSearch, share_of_slices
from fedlv.segmentation.views import Views

_HEART_IN_BLACK = 0.05  # a network after one round gave 0.12 or more, and trained ones under 0.01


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
        self._network = Probabilities(model.description.network, model.weights, device)
        self._description = model.description
        if _sees_hearts_in_black(self._network, self.preprocessing.crop_size):
            self._description = _with_one_look(model.description)
        self._referee = (
            Probabilities(model.description.network, model.referee, device) if model.referee else None
        )
        self._search = HeartSearch(self._description, self._network)

    def segment(self, volume: Volume) -> Segmentation:
        """Find the heart, and segment every frame. An unsure result is tried again, as a small child's."""
        content, rules = content_box(volume.voxels), self._description.search
        found = self._find(volume, content)
        if found.confidence < SURE and self.preprocessing.spacing_mm and rules.magnification > 1:
            small = self._find(volume, content, rules.magnification)
            if self._is_better(small, found, volume):
                return small
        return found

    def _is_better(self, magnified: Segmentation, plain: Segmentation, volume: Volume) -> bool:
        rules = self._description.search
        # Magnified, a vessel can look like a ventricle too, but on few slices.
        if share_of_slices(magnified.mask) < rules.most_slices and magnified.confidence <= SURE:
            return False
        if not plain.mask.any():
            return True
        # An adult's heart would no longer fit the views, however small its cavity.
        ventricle = np.isin(magnified.mask, [each.value for each in self._description.left_ventricle])
        is_small = widest(ventricle) * math.sqrt(math.prod(volume.spacing[1:])) <= rules.small_ventricle_mm
        return is_small and magnified.confidence > max(plain.confidence, rules.convincing)

    def _find(self, volume: Volume, content: Box, magnification: float = 1) -> Segmentation:
        depth, row, column = volume.spacing
        seen = replace(volume, spacing=(depth, row * magnification, column * magnification))
        for rivals in self._search.likely_centres(seen, content):
            attempts = (self._attempt(seen, centre, content) for centre in rivals)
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
        crop = self.preprocessing.window(centre, volume.spacing, content)
        views = Views(self._description, self._network, volume, crop)
        mask = np.zeros(volume.voxels.shape, np.uint8)
        heart = mask[(..., *views.box)]
        evidence, clarity = self._outline(views, heart, volume.spacing[0])
        confidences = evidence.confidence(has_wall=MYOCARDIUM in self.structures)
        # A failed frame is flagged for itself, and is never ED or ES.
        usable = confidences[~failed_frames(evidence.area.sum(axis=1))]
        edge = rim_of(np.pad(~views.seen, 1, constant_values=True)[None])[0, 1:-1, 1:-1]
        found = Segmentation(mask, bool(heart[..., edge].any()), float(usable.min()) if usable.size else 0.0)
        return _Attempt(found, clarity, evidence.likeness * _company(heart))

    def _outline(self, views: Views, heart: np.ndarray, slice_mm: float) -> tuple[Evidence, float]:
        """Draw each frame in `heart`, up to the ventricles' ends. Returns the evidence and the clarity.

        A cine's numbers come from ED and ES, so only those frames get more than one view. That can make
        another frame the fullest or the emptiest, which then gets them too.
        """
        description, frames, clarity = self._description, set(range(len(heart))), 0.0
        referee = partial(_agreement, self._referee, views, heart) if self._referee else None
        by_frame: dict[Structure, dict[int, Evidence]] = {
            each: {} for each in self.structures if each.clean_up == "chamber"
        }
        measured = set() if views.is_cine and len(views) > 1 else frames
        while frames:
            for frame in sorted(frames):
                shares = views.averaged(frame) if frame in measured else views.first(frame)
                heart[frame] = to_mask(shares, description.outputs, self.structures)
                for chamber, known in by_frame.items():
                    known[frame] = Evidence.of(
                        shares[:, description.outputs.index(chamber)], heart[frame], chamber
                    )
                possible = shares[:, 0][shares[:, 0] > description.search.possible_cavity]
                clarity = max(clarity, float(possible.mean()) if possible.size else 0)
            evidence = Evidence.stacked(by_frame[CAVITY].values())
            beyond = beyond_the_ventricle(evidence, description.base, slice_mm, referee)
            evidence = Evidence(*(each * ~beyond for each in evidence))
            cycle = find_cycle(evidence.area.sum(axis=1))
            frames = ({cycle.ed_frame, cycle.es_frame} if cycle else {*by_frame[CAVITY]}) - measured
            measured |= frames
        _erase(heart, beyond, description.left_ventricle)
        for chamber in by_frame.keys() - {CAVITY}:
            own = Evidence.stacked(by_frame[chamber].values())
            _erase(heart, beyond_a_chamber(own, evidence, description.base), [chamber])
        return evidence, clarity


def _erase(masks: np.ndarray, slices: np.ndarray, structures: Iterable[Structure]) -> None:
    masks[slices] *= ~np.isin(masks[slices], [each.value for each in structures])


def _sees_hearts_in_black(network: Probabilities, size: int) -> bool:
    """Whether the network is so little trained that it cannot tell even an empty image from a heart."""
    return bool(np.median(network(np.zeros((1, size, size), np.uint8)).sum(axis=1)) > _HEART_IN_BLACK)


def _with_one_look(description: Description) -> Description:
    """Such a network is unsure of every scan, so it would make every retry, and gain from none."""
    search = description.search.model_copy(update={"other_white_percentiles": (), "magnification": 1})
    network = description.network.model_copy(update={"test_time_flips": False})
    return description.model_copy(update={"search": search, "network": network})


def _company(masks: np.ndarray) -> float:
    """From 1 to 2. A loop of bowel can have a pool and a wall, but has no right ventricle beside it."""
    left, right = (int(np.count_nonzero(masks == each.value)) for each in (CAVITY, RIGHT_VENTRICLE))
    return 1 + min(1, 2 * right / max(left, 1))


def _agreement(
    referee: Probabilities, views: Views, masks: np.ndarray, frame: int, slices: np.ndarray
) -> np.ndarray:
    return Evidence.of(views.second_opinion(referee, frame, slices), masks[frame, slices]).certainty
