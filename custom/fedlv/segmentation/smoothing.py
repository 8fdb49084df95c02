"""A heart moves smoothly, so each frame of a cine has a say in its neighbours' masks.

Averaged probabilities give steady shapes, but fill the cavity at end-systole, and still let a whole slice
come and go at once. So each outline's area follows a curve of its own, which keeps the peaks and troughs.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, Structure
from fedlv.learning.rules import Rules
from fedlv.measures.heartbeat import comes_full_circle

_MIN_SIGMA = 0.8  # frames; with less, neighbours would not share their views
_LOST = 1 / 3  # of the neighbours' volume; such a frame is spoilt, and not just short of a slice
_FIT = 1.5  # a parabola's window, in widths of the average's


def keep_sides(left: np.ndarray, right: np.ndarray) -> None:
    """Give each pixel's blood to the ventricle that has most of it over the beat, in place.

    Both are probabilities, frames first. Beside a very large right ventricle, single frames swap the two.
    """
    blood, is_left = left + right, left.sum(axis=0) > right.sum(axis=0)
    left[:], right[:] = blood * is_left, blood * ~is_left


class Smoothing:
    """Weights over the frames of a beat, from its cavity's volumes and its `frame_differences`.

    The `rules` give Gaussians' sigmas, as shares of the beat. A spoilt frame neither gives nor takes.
    """

    def __init__(self, curve: np.ndarray, differences: np.ndarray, rules: Rules) -> None:
        count, sound = len(curve), curve > _LOST * ndimage.median_filter(curve, 5, mode="wrap")
        apart = np.arange(count) - np.arange(count)[:, None]
        if comes_full_circle(curve[sound], differences[sound][:, sound]):
            apart = (apart + count // 2) % count - count // 2
        linked = np.outer(sound, sound) | (apart == 0)

        def gaussian(sigma: float) -> np.ndarray:
            return np.exp(-((apart / sigma) ** 2) / 2) * linked

        def parabola(sigma: float) -> np.ndarray:
            """From a curve to the value, at each frame, of a parabola fitted around that frame."""
            roots = np.sqrt(gaussian(sigma))
            return np.linalg.pinv(apart[..., None] ** np.arange(3) * roots[..., None])[:, 0] * roots

        sigma = max(rules.smoothing * count, _MIN_SIGMA)
        self._average = (gaussian(sigma) / gaussian(sigma).sum(axis=1, keepdims=True)).astype(np.float32)
        # The areas come from averages, so what averaging took off them is given back first.
        self._left_fit = parabola(_FIT * sigma) @ (2 * np.eye(count) - self._average)
        self._other_fit = parabola(max(rules.rv_smoothing * count, _FIT * sigma))

    def averaged(self, values: np.ndarray) -> np.ndarray:
        """Each frame of (frames, ...) averaged with its neighbours."""
        return np.tensordot(self._average, values, 1)

    def resized(self, masks: np.ndarray, shares: np.ndarray, outputs: Sequence[Structure]) -> np.ndarray:
        """One slice's masks (frames, rows, columns), grown or shrunk to a smooth area.

        `shares` is (frames, outputs, rows, columns), and the likeliest pixels are the ones taken.
        """
        result, pool = np.zeros_like(masks), masks == CAVITY.value
        # Inner structures are drawn last, and a wall by its outer edge.
        for number, structure in reversed([*enumerate(outputs)]):
            region, probability = masks == structure.value, shares[:, number]
            if not region.any():
                continue
            if structure.clean_up == "wall":
                region, probability = region | pool, probability + shares[:, 0]
            fit = self._left_fit if structure is CAVITY or structure.clean_up == "wall" else self._other_fit
            areas = np.rint(fit @ np.count_nonzero(region, axis=(1, 2))).astype(int)
            rows, columns = np.nonzero(ndimage.binary_dilation(region.any(axis=0)))
            for mask, chances, area in zip(result, probability[:, rows, columns], areas, strict=True):
                if area > 0:
                    taken = np.argpartition(-chances, min(area, len(chances)) - 1)[:area]
                    mask[rows[taken], columns[taken]] = structure.value
        return result
