"""A mask with its confidence: the Dice that it would have, if the network's probabilities were right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedlv.anatomy import Structure

_POSSIBLE = 0.25  # a slice that was left empty would be drawn about this far


class Support(NamedTuple):
    """What the probabilities say of one structure's mask. The arrays have a value for each slice, in pixels.

    `expected` is the sum of its probabilities, and `agreed` that sum inside the mask. `possible` counts the
    pixels that are in the mask or might be.
    """

    area: np.ndarray
    expected: np.ndarray
    agreed: np.ndarray
    possible: np.ndarray

    @classmethod
    def of(cls, probability: np.ndarray, region: np.ndarray) -> "Support":
        """From a structure's probability and its boolean mask, both (..., slices, rows, columns)."""
        parts = (region, probability, probability * region, region | (probability > _POSSIBLE))
        return cls(*(each.sum(axis=(-2, -1), dtype=np.float32) for each in parts))

    @property
    def by_slice(self) -> np.ndarray:
        """Each slice's confidence, from 0 to 1."""
        return 2 * self.agreed / np.maximum(self.area + self.expected, 1)

    @property
    def error(self) -> np.ndarray:
        """How many pixels of each slice are expected to be wrong."""
        return self.area + self.expected - 2 * self.agreed

    @property
    def by_frame(self) -> np.ndarray:
        """Each frame's confidence."""
        return Support(*(each.sum(axis=-1) for each in self)).by_slice


@dataclass(frozen=True)
class Segmentation:
    """`mask` is uint8 (frames, slices, rows, columns). With no heart found it is empty.

    `support` has each chamber's, by frame and slice.
    """

    mask: np.ndarray
    support: Mapping[Structure, Support] = field(default_factory=dict)
    touches_crop_edge: bool = False
