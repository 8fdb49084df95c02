"""From a label's own values to fedlv's mask."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, MYOCARDIUM, STRUCTURES
from fedlv.data.labels.legend import EPICARDIUM, IGNORE, Legend

IN_PLANE = ndimage.generate_binary_structure(2, 1)[None]  # a voxel's neighbours within its slice
Moment = int | str | None  # a frame, the phase ED or ES, or unknown


@dataclass(frozen=True)
class Labels:
    """A scan's labels on its image's grid, whatever format they came in.

    `frames` has a (slices, rows, columns) array for each frame. If the files name no frame, it has one
    under None, or one for each phase that the segments' names give. `notes` name what was left out.
    """

    frames: Mapping[Moment, np.ndarray]
    legend: Legend
    notes: tuple[str, ...] = ()
    sparse: bool = False  # whether a slice with no contour may have had one


def mask_of(label: np.ndarray, legend: Legend) -> tuple[np.ndarray, np.ndarray | None]:
    """The mask, and any ignored voxels. Holes in the cavity are papillary muscles, which count as cavity."""
    mask, ignored = np.zeros(label.shape, np.uint8), np.zeros(label.shape, bool)
    values = {EPICARDIUM: MYOCARDIUM.value} | {name: each.value for name, each in STRUCTURES.items()}
    box = around(label)[1:]
    for plane, marked, unknown in zip(label[:, *box], mask[:, *box], ignored[:, *box], strict=True):
        if plane.any():
            for name in values.keys() & legend.keys():
                marked[np.isin(plane, legend[name])] = values[name]
            unknown[...] = np.isin(plane, legend.get(IGNORE, ()))
            marked[ndimage.binary_fill_holes(marked == CAVITY.value) & ~unknown] = CAVITY.value
    return mask, ignored if IGNORE in legend and ignored.any() else None


def around(label: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    """The index of every slice, cut down to the label's rows and columns and `margin` pixels more."""
    flat = np.asarray(label.any(axis=0))
    filled = (np.flatnonzero(flat.any(axis=axis)) for axis in (1, 0))
    return (
        slice(None),
        *(slice(max(0, at[0] - margin), at[-1] + 1 + margin) if at.size else slice(0) for at in filled),
    )
