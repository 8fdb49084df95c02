"""Several looks at one heart, each at a size that suits it, averaged on the scan's own grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedlv.data.images.volume import Volume, box_around
from fedlv.learning.crops import Box, Window, cavity_centre
from fedlv.learning.package import Description
from fedlv.measures.volumes import widest
from fedlv.segmentation.cleanup import to_mask
from fedlv.segmentation.probabilities import Mirror, Probabilities

_FRAMES_FOR_FRAMING = 3  # a scan with more frames is a cine
_FADE = 1 / 8  # of a view's side, over which its weight falls: the network sees little context there
# The share of a view's side that its subject should fill, and its smallest pixel, as a share of the crop's.
_WHOLE, _NEAR, _CLOSE = (0.83, 0.85), (0.57, 0.7), (0.72, 0.55)


@dataclass(frozen=True)
class View:
    """A window, and how it is mirrored for the network."""

    window: Window
    mirror: Mirror = ()


class Views:
    """The `crop` shows how large the heart is. One view then holds all of it, and others its left ventricle.

    The network does best on a heart that fills its view, which a child's would not do in the crop.
    A cine has two views, and any other scan four.
    `box` is the part of the scan that the views cover, and `seen` says which of its pixels they do.
    """

    def __init__(
        self, description: Description, network: Probabilities, volume: Volume, crop: Window
    ) -> None:
        self._description, self._network = description, network
        frames, part = len(volume.voxels), crop.reach()
        self._in_crop = {
            frame: network(
                description.preprocessing.levels(volume.voxels[frame][(..., *part)], crop.within(part))
            )
            for frame in range(0, frames, -(-frames // _FRAMES_FOR_FRAMING))
        }
        self.is_cine = frames > _FRAMES_FOR_FRAMING
        views = self._framed(crop)
        reaches = [part, *(view.window.reach() for view in views)]
        rows, columns = (
            slice(min(each.start for each in parts), max(each.stop for each in parts))
            for parts in zip(*reaches, strict=True)
        )
        self.box: Box = (rows, columns)
        self._voxels, self._crop = volume.voxels[(..., *self.box)], crop.within(self.box)
        self._views = [View(view.window.within(self.box), view.mirror) for view in views]
        weights = np.stack([_fading(view.window, self._voxels.shape[2:]) for view in self._views])
        self.seen: np.ndarray = weights.sum(axis=0) > 0
        self._weights = weights / np.maximum(weights.sum(axis=0), 1e-9)

    def __len__(self) -> int:
        return len(self._views)

    def first(self, frame: int) -> np.ndarray:
        """A frame's probabilities, (slices, outputs, rows, columns) in `box`, from the widest view alone."""
        return self._answer(frame, self._views[0], self._grey_scale(frame))

    def averaged(self, frame: int) -> np.ndarray:
        """Likewise from all the views."""
        levels_in = self._grey_scale(frame)
        weighted = zip(self._views, self._weights, strict=True)
        return np.sum([self._answer(frame, view, levels_in) * weight for view, weight in weighted], axis=0)

    def _grey_scale(self, frame: int) -> Callable[[Window], np.ndarray]:
        return self._description.preprocessing.grey_scale(self._voxels[frame], self._crop)

    def _answer(self, frame: int, view: View, levels_in: Callable[[Window], np.ndarray]) -> np.ndarray:
        known = view == View(self._crop) and frame in self._in_crop
        answer = self._in_crop[frame] if known else self._network(levels_in(view.window), view.mirror)
        shares = view.window.restore(answer, self._voxels.shape[2:])
        shares[np.ptp(self._voxels[frame], axis=(1, 2)) == 0] = 0
        return shares

    def second_opinion(self, network: Probabilities, frame: int, slices: np.ndarray) -> np.ndarray:
        """Another network's probability of cavity in some slices of a frame, from the first view."""
        view = self._views[0]
        levels = self._grey_scale(frame)(view.window)[slices]
        return view.window.restore(network(levels, view.mirror)[:, 0], self._voxels.shape[2:])

    def _framed(self, crop: Window) -> list[View]:
        description, size = self._description, crop.shape[0]
        fullest = max(self._in_crop.values(), key=lambda shares: np.count_nonzero(shares[:, 0] > 0.5))
        mask = to_mask(fullest, description.outputs, description.learnt)
        if not mask.any():
            return [View(crop)]
        margin = description.preprocessing.crop_margin
        extent = np.array([(part.start, part.stop) for part in box_around(mask > 0, 0)[1:]])
        past_the_edge = (extent == (0, size)) * (-margin, margin)
        extent += past_the_edge
        row, column = extent.mean(axis=1) - 0.5
        largest = description.preprocessing.field_size / size
        whole = crop.around((row, column), _scale(np.ptp(extent, axis=1).max() / size, *_WHOLE, largest))
        if not description.network.test_time_flips:
            return [View(whole if past_the_edge.any() else crop)]
        ventricle = np.isin(mask, [each.value for each in description.left_ventricle])
        width = widest(ventricle) / size
        near, close = (crop.around(cavity_centre(mask), _scale(width, *each, 1)) for each in (_NEAR, _CLOSE))
        views = [View(whole, (-2, -1)), View(close, (-1,))]
        return views if self.is_cine else [*views, View(crop), View(near, (-2,))]


def _scale(width: float, fill: float, smallest: float, largest: float) -> float:
    return float(np.clip(width / fill, smallest, largest))


def _fading(window: Window, shape: tuple[int, ...]) -> np.ndarray:
    """A view's weight at each pixel of the image."""
    side = window.shape[0]
    ramp = np.clip((np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5) / (_FADE * side), 0, 1)
    return window.restore(np.outer(ramp, ramp), shape)
