"""From probabilities to a mask, by each structure's clean-up rule."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from cc3d import connected_components
from scipy import ndimage

from fedlv.anatomy import CAVITY, Structure
from fedlv.data.images.image import box_around

_IN_PLANE = ndimage.generate_binary_structure(2, 1)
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
    box, rim = box_around(region, 1), np.zeros_like(region)
    rim[box] = ndimage.binary_dilation(region[box], _IN_PLANE, axes=(-2, -1)) & ~region[box]
    return rim


def _chamber(region: np.ndarray, crumb: float) -> np.ndarray:
    box, tidy = box_around(region, 0), np.zeros_like(region)
    tidy[box] = _without_holes(_without_crumbs(_largest_component(region[box]), crumb))
    return tidy


def _wall_of(pool: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """What lies on the cavity in each slice, with small gaps closed, and a cap past either end of it."""
    rim = rim_of(pool)
    closed = (rim & wall).sum(axis=(1, 2)) >= _NEARLY_CLOSED * rim.sum(axis=(1, 2))
    pieces, count = _pieces(wall | pool | (rim & closed[:, None, None]))
    filled, is_on_pool = np.any(pool, axis=(1, 2)), np.bincount(pieces[pool], minlength=count + 1) > 0
    kept = _without_crumbs(is_on_pool.take(pieces), 1)
    for index in np.flatnonzero(~filled):
        beside = kept[max(index - 1, 0) : index + 2][filled[max(index - 1, 0) : index + 2]].any(axis=0)
        touching = np.bincount(pieces[index][beside], minlength=2)[1:]
        kept[index] = (pieces[index] == 1 + touching.argmax()) & touching.any()
    return kept


def _without_crumbs(region: np.ndarray, share: float) -> np.ndarray:
    """Only the pieces of each slice that have at least this `share` of its largest piece's area."""
    pieces, count = _pieces(region)
    if count <= np.count_nonzero(region.any(axis=(1, 2))):
        return region
    areas = (np.bincount(pieces.ravel()) + np.linspace(0, 0.5, count + 1))[pieces] * region  # so none tie
    return region & (areas >= share * areas.max(axis=(1, 2), keepdims=True))


def _without_holes(region: np.ndarray) -> np.ndarray:
    around = np.ones(np.add(region.shape, (0, 2, 2)), bool)
    around[:, 1:-1, 1:-1] = ~region
    outside, _ = _pieces(around)
    return (outside != outside[:, :1, :1])[:, 1:-1, 1:-1]


def _largest_component(region: np.ndarray) -> np.ndarray:
    """Components reach across empty slices, so that spoilt slices do not halve a heart."""
    filled, kept = region.any(axis=(1, 2)), np.zeros_like(region)
    if filled.any():
        pieces, count = _components(region[filled], 26)
        kept[filled] = pieces == 1 + (np.bincount(pieces.ravel())[1:].argmax() if count > 1 else 0)
    return kept


def _pieces(region: np.ndarray) -> tuple[np.ndarray, int]:
    """The connected pieces of each slice, numbered from 1 through the stack, and their count."""
    slices, rows, columns = region.shape
    tall = np.zeros((slices, rows + 1, columns), bool)  # one picture, with an empty row after each slice
    tall[:, :rows] = region
    pieces, count = _components(tall.reshape(-1, columns), 4)
    return pieces.reshape(tall.shape)[:, :rows], count


def _components(region: np.ndarray, neighbours: Literal[4, 26]) -> tuple[np.ndarray, int]:
    """As bytes, because cc3d's path for booleans fails on some small, scattered regions."""
    return connected_components(
        np.ascontiguousarray(region, np.uint8), connectivity=neighbours, return_N=True
    )
