"""On which slices each structure is labelled. Where it is not, its absence teaches nothing."""

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES


def labelled_slices(mask: np.ndarray, *, sparse: bool = False) -> dict[str, np.ndarray]:
    """For each structure in a (slices, rows, columns) mask, whether each slice labels it.

    A slice beyond the ends of a structure labels it as absent. One that was skipped between its ends
    does not, nor does one that has the cavity but lacks its wall. If the site contoured only a
    sample of slices (`sparse`), a structure is labelled just where it is drawn. So is one that is
    drawn on under a third as many slices as the cavity.
    """
    drawn = {name: (mask == each.value).any(axis=(1, 2)) for name, each in STRUCTURES.items()}
    labelled = {}
    for name, slices in drawn.items():
        if slices.any():
            expected = slices | drawn[CAVITY.name] if STRUCTURES[name].clean_up == "wall" else slices
            sampled = sparse or 3 * slices.sum() < drawn[CAVITY.name].sum()
            labelled[name] = slices if sampled else slices | ~from_first_to_last(expected)
    return labelled


def from_first_to_last(slices: np.ndarray) -> np.ndarray:
    """True from the first true slice to the last."""
    return np.logical_or.accumulate(slices) & np.logical_or.accumulate(slices[::-1])[::-1]
