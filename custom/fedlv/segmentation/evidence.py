"""How well the network's probabilities and the anatomy support a cavity's outline."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, Structure
from fedlv.segmentation.cleanup import rim_of


class Evidence(NamedTuple):
    """What is known of the cavity in each slice. The arrays are (slices,), or (frames, slices) for a scan.

    `area` is in pixels, `expected` is the sum of the cavity's probabilities, and `agreed` is that sum inside
    the mask. `enclosure` is the share of the cavity's outline that has myocardium on it.
    """

    area: np.ndarray
    expected: np.ndarray
    agreed: np.ndarray
    enclosure: np.ndarray

    @classmethod
    def of(cls, probability: np.ndarray, mask: np.ndarray, chamber: Structure = CAVITY) -> "Evidence":
        """From the cavity's probability, or another `chamber`'s, and the mask: (slices, rows, columns)."""
        cavity = mask == chamber.value
        rim = rim_of(cavity)
        parts = (cavity, probability, probability * cavity, rim, rim & (mask == MYOCARDIUM.value))
        area, expected, agreed, outline, walled = (each.sum(axis=(1, 2)) for each in parts)
        return cls(area, expected, agreed, walled / np.maximum(outline, 1))

    @classmethod
    def stacked(cls, frames: Iterable["Evidence"]) -> "Evidence":
        """A scan's, from each frame's."""
        return cls(*np.swapaxes([*frames], 0, 1))

    def part(self, frame: int, slices: np.ndarray) -> "Evidence":
        """Some slices of one frame of a scan's."""
        return Evidence(*(each[frame, slices] for each in self))

    @property
    def certainty(self) -> np.ndarray:
        """The Dice that each slice's outline would have, if the probabilities were right."""
        return 2 * self.agreed / np.maximum(self.area + self.expected, 1)

    @property
    def likeness(self) -> float:
        """How like a left ventricle this is. A wall counts for more than size, which a child's lacks."""
        return float((np.sqrt(self.area) * self.certainty**2 * (0.25 + self.enclosure)).sum())

    def confidence(self, *, has_wall: bool) -> np.ndarray:
        """For each frame, the Dice that its cavity would have, lowered where its wall is open."""
        whole = Evidence(*(each.sum(axis=-1) for each in self))
        enclosure = (self.area * self.enclosure).sum(axis=-1) / np.maximum(whole.area, 1)
        return whole.certainty * (np.sqrt(enclosure) if has_wall else 1)
