"""Looks at one heart from near and far, brought back to the scan's own grid."""

from typing import NamedTuple

import numpy as np

from fedlv.data.images.image import Volume, box_around
from fedlv.learning.crops import Box, Window, cavity_centre
from fedlv.learning.package import Description
from fedlv.measures.volumes import WHOLE_BEAT_FRAMES
from fedlv.segmentation.cleanup import to_mask
from fedlv.segmentation.probabilities import Probabilities

_MIRRORS = ((-2, -1), (-1,), (), (-2,))
_CROP = 2  # the view that is the crop as it stands
_FADE = 1 / 8  # of a view's side, over which its weight falls: the network sees little context there


class Looks(NamedTuple):
    """`sums` is (frames, slices, outputs, rows, columns): the probabilities in `box`, times their weights.

    `weights` is (frames, rows, columns), and zero where no view reaches.
    """

    box: Box
    sums: np.ndarray
    weights: np.ndarray


def look_at(description: Description, network: Probabilities, volume: Volume, crop: Window) -> Looks:
    """The `crop` shows how large the heart is, and the views are framed to fit it.

    A lone frame or a pair gets four views. The frames of a whole beat get one each, far and near by turns,
    and borrow the others from their neighbours.
    """
    preprocessing, count, part = description.preprocessing, len(volume.voxels), crop.reach()
    in_crop = {
        frame: network(preprocessing.levels(volume.voxels[frame][(..., *part)], crop.within(part)))
        for frame in {0, count // 2}
    }
    fullest = max(in_crop.values(), key=lambda shares: np.count_nonzero(shares[:, 0] > 0.5))
    windows = _framed(description, crop, to_mask(fullest, description.outputs, description.learnt))
    rows, columns = (
        slice(min(each.start for each in parts), max(each.stop for each in parts))
        for parts in zip(part, *(window.reach() for window in windows), strict=True)
    )
    voxels, crop = volume.voxels[..., rows, columns], crop.within((rows, columns))
    windows, shape = [window.within((rows, columns)) for window in windows], voxels.shape[2:]
    sums = np.zeros((count, voxels.shape[1], len(description.outputs), *shape), np.float32)
    weights = np.zeros((count, *shape), np.float32)
    levels_in = [preprocessing.grey_scale(stack, crop) for stack in voxels]
    for view, turn, frames in _schedule(count) if len(windows) > 1 else [(0, _CROP, range(count))]:
        window, reach = windows[view], windows[view].reach()
        if window == crop and turn == _CROP and in_crop.keys() >= {*frames}:
            answers = np.array([in_crop[frame] for frame in frames])
        else:
            answers = network(np.array([levels_in[frame](window) for frame in frames]), _MIRRORS[turn])
        fading = _fading(window, shape)[reach]
        for frame, answer in zip(frames, answers, strict=True):
            sums[frame][(..., *reach)] += window.within(reach).restore(answer, fading.shape) * fading
            weights[frame][reach] += fading
    return Looks((rows, columns), sums, weights)


def _schedule(count: int) -> list[tuple[int, int, range]]:
    """Each view with a mirror, and the frames that get that look."""
    if count >= WHOLE_BEAT_FRAMES:
        return [(turn % 2, turn, range(turn, count, 4)) for turn in range(4)]
    return [(view, view, range(count)) for view in range(4 if count <= 2 else 2)]


def _framed(description: Description, crop: Window, mask: np.ndarray) -> list[Window]:
    """One view holds the whole heart, and the left ventricle fills the next, as a child's does not the crop.

    Then come the crop, and a view between that and the closest. An infant's heart, which even the closest
    view does not fill, is lost in the crop, and gets another close view instead.
    """
    rules, size, margin = description.rules, crop.shape[0], description.preprocessing.crop_margin
    middle, whole, closest = ((size - 1) / 2, (size - 1) / 2), crop, 1 / rules.max_zoom
    is_cut = False
    if mask.any():
        extent = np.array([(part.start, part.stop) for part in box_around(mask > 0, 0)[1:]])
        is_cut = bool((past_the_edge := (extent == (0, size)) * (-margin, margin)).any())
        extent += past_the_edge
        row, column = extent.mean(axis=1) - 0.5
        scale = np.ptp(extent, axis=1).max() / size / rules.heart_fill
        whole = crop.around((row, column), float(np.clip(scale, closest**0.25, 1 + 2 * margin / size)))
        ventricle = np.isin(mask, [each.value for each in description.left_ventricle])
        diameter = 2 * np.sqrt(np.count_nonzero(ventricle, axis=(1, 2)).max() / np.pi)
        middle, closest = (
            cavity_centre(mask),
            float(np.clip(diameter / size / rules.ventricle_fill, closest, 1)),
        )
    if not description.network.test_time_flips:
        return [whole if is_cut else crop]
    third = crop.around(middle, closest**0.75) if closest == 1 / rules.max_zoom else crop
    return [whole, crop.around(middle, closest), third, crop.around(middle, closest**0.5)]


def _fading(window: Window, shape: tuple[int, ...]) -> np.ndarray:
    """A view's weight at each pixel of the image."""
    side = window.shape[0]
    ramp = np.clip((np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5) / (_FADE * side), 0, 1)
    return window.restore(np.outer(ramp, ramp), shape)
