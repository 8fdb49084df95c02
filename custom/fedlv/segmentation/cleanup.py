"""From probabilities to a mask, by each structure's clean-up rule."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy import ndimage
from skimage.measure import label as label_components

from fedlv.anatomy import CAVITY, Structure
from fedlv.data.images.image import box_around

_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
_CRUMB = 0.2  # of the largest piece in its slice; the right ventricle's base can truly be two pieces
_NEARLY_CLOSED = 0.75  # a basal wall is open towards the outflow tract, by more than this leaves


def to_mask(shares: np.ndarray, outputs: Sequence[Structure], learnt: Collection[Structure]) -> np.ndarray:
    """The likeliest class of each voxel, tidied: uint8 (slices, rows, columns). No cavity means no heart.

    `shares` is (slices, outputs, rows, columns). An output that is not `learnt` counts as background.
    """
    likeliest, highest = np.zeros(shares[:, 0].shape, np.uint8), 1 - shares.sum(axis=1)
    for number, structure in enumerate(outputs):
        likeliest[shares[:, number] > highest] = structure.value
        highest = np.maximum(highest, shares[:, number])
    return tidied(likeliest, [each for each in outputs if each in learnt])


def tidied(drawn: np.ndarray, structures: Sequence[Structure]) -> np.ndarray:
    """These structures of a (slices, rows, columns) mask, each after its clean-up rule."""
    mask, pool = np.zeros_like(drawn), _chamber(drawn == CAVITY.value, 1)
    if not pool.any():
        return mask
    # The cavity comes last, so that nothing is left inside it.
    for structure in reversed(structures):
        region = drawn == structure.value
        if structure is CAVITY:
            region = pool
        elif structure.clean_up == "chamber":
            region = _chamber(region, _CRUMB)
        elif structure.clean_up == "wall":
            box = box_around(region | pool, 1)
            region[box] = _wall_of(pool[box], region[box])
        mask[region] = structure.value
    return mask


def rim_of(region: np.ndarray) -> np.ndarray:
    """The pixels just outside a boolean (slices, rows, columns) region, within each slice."""
    return ndimage.binary_dilation(region, _IN_PLANE) & ~region


def _chamber(region: np.ndarray, crumb: float) -> np.ndarray:
    box, tidy = box_around(region, 0), np.zeros_like(region)
    tidy[box] = _without_holes(_without_crumbs(_largest_component(region[box]), crumb))
    return tidy


def _wall_of(pool: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """What lies on the cavity in each slice, with small gaps closed, and a cap past either end of it."""
    rim = rim_of(pool)
    closed = (rim & wall).sum(axis=(1, 2)) >= _NEARLY_CLOSED * rim.sum(axis=(1, 2))
    pieces, _ = ndimage.label(wall | pool | (rim & closed[:, None, None]), _IN_PLANE)
    filled = np.count_nonzero(pool, axis=(1, 2)) > 0
    kept = _without_crumbs(np.isin(pieces, np.unique(pieces[pool])), 1)
    for index in np.flatnonzero(~filled):
        beside = kept[max(index - 1, 0) : index + 2][filled[max(index - 1, 0) : index + 2]].any(axis=0)
        touching = np.bincount(pieces[index][beside], minlength=2)[1:]
        kept[index] = (pieces[index] == 1 + touching.argmax()) & touching.any()
    return kept


def _without_crumbs(region: np.ndarray, share: float) -> np.ndarray:
    """Only the pieces of each slice that have at least this `share` of its largest piece's area."""
    pieces, count = ndimage.label(region, _IN_PLANE)
    if count <= np.count_nonzero(region.any(axis=(1, 2))):
        return region
    areas = (np.bincount(pieces.ravel()) + np.linspace(0, 0.5, count + 1))[pieces] * region  # so none tie
    return region & (areas >= share * areas.max(axis=(1, 2), keepdims=True))


def _without_holes(region: np.ndarray) -> np.ndarray:
    outside, _ = ndimage.label(np.pad(~region, ((0, 0), (1, 1), (1, 1)), constant_values=True), _IN_PLANE)
    return (outside != outside[:, :1, :1])[:, 1:-1, 1:-1]


def _largest_component(region: np.ndarray) -> np.ndarray:
    """Components reach across empty slices, so that spoilt slices do not halve a heart."""
    filled, kept = region.any(axis=(1, 2)), np.zeros_like(region)
    if filled.any():
        pieces = label_components(region[filled])
        kept[filled] = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    return kept
