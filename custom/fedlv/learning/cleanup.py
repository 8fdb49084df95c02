"""From probabilities to a mask, by each structure's clean-up rule."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy import ndimage
from skimage.measure import label as label_components

from fedlv.anatomy import CAVITY, Structure

_IN_PLANE = ndimage.generate_binary_structure(2, 1)[None]


def to_mask(shares: np.ndarray, outputs: Sequence[Structure], learnt: Collection[Structure]) -> np.ndarray:
    """The likeliest class of each voxel, tidied: uint8 (slices, rows, columns). No cavity means no heart.

    `shares` is (slices, outputs, rows, columns). An output that is not `learnt` counts as background.
    """
    mask = np.zeros(shares[:, 0].shape, np.uint8)
    found = shares.max(axis=1) > 1 - shares.sum(axis=1)
    if not found.any():
        return mask
    box = ndimage.find_objects(found.view(np.uint8))[0]
    likeliest = np.where(found[box], np.moveaxis(shares, 1, -1)[box].argmax(axis=-1), -1)
    regions = {structure: likeliest == number for number, structure in enumerate(outputs)}
    pool = _largest_component(regions[CAVITY])
    if not pool.any():
        return mask
    # The cavity comes last, so that nothing is left inside it.
    for structure in reversed([each for each in outputs if each in learnt]):
        region = regions[structure]
        if structure.clean_up == "chamber":
            region = _without_holes(pool if structure is CAVITY else _largest_component(region))
        elif structure.clean_up == "wall":
            pieces = _pieces(region | regions[CAVITY])
            region = np.isin(pieces, np.unique(pieces[pool]))
        mask[box][region] = structure.value
    return mask


def _without_holes(region: np.ndarray) -> np.ndarray:
    return ndimage.binary_fill_holes(region, _IN_PLANE)


def _largest_component(region: np.ndarray) -> np.ndarray:
    pieces = _pieces(region)
    return pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()


def _pieces(region: np.ndarray) -> np.ndarray:
    """Connected components that reach across one empty slice, so a spoilt slice does not halve a heart."""
    bridged = region.copy()
    for index in np.flatnonzero(~region[1:-1].any(axis=(1, 2))) + 1:
        bridged[index] = region[index - 1] & region[index + 1]
    return label_components(bridged) * region
