"""From a label's own values to fedlv's mask, with the slices and the phases that it labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, STRUCTURES
from fedlv.data.images.image import listed
from fedlv.data.labels.legend import EPICARDIUM, IGNORE, Legend
from fedlv.data.scan import UNKNOWN_PHASE

IN_PLANE = ndimage.generate_binary_structure(2, 1)[None]  # a voxel's neighbours within its slice
Moment = int | str | None  # a frame, the phase ED or ES, or unknown

_FEW_FRAMES = 4
_RIGHT = "RV_"
_VISIT = re.compile(r"((?:RV_)?E[DS]|(?:RV_)?frame\d+|single) (.+)", re.IGNORECASE)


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


def phase_and_visit(phase: str) -> tuple[str, str]:
    """The two parts of 'ED 2024-01-31', by which a subject's studies are told apart. Most have no visit."""
    if not (named := _VISIT.fullmatch(phase)):
        return phase, ""
    return named[1].upper().replace("FRAME", "frame").replace("SINGLE", UNKNOWN_PHASE), named[2].casefold()


def is_right_ventricles(phase: str) -> bool:
    """Whether this is a frame on which the right ventricle alone is contoured."""
    return phase.upper().startswith(_RIGHT)


def name_frames(labels: Labels) -> tuple[dict[str, int], list[str]]:
    """The labelled frames by phase, and what is left out. The fullest is ED, and the emptiest ES.

    The right ventricle's own frames are RV_ED and RV_ES. Nothing is named if no frame has the cavity.
    """
    drawn = {at: label for at, label in labels.frames.items() if isinstance(at, int) and label.any()}
    left, right = (
        {at: np.isin(label, labels.legend.get(each.name, ())).sum(axis=(1, 2)) for at, label in drawn.items()}
        for each in (CAVITY, RIGHT_VENTRICLE)
    )
    if not (phases := _named(left)):
        return {}, []
    for phase, at in _named(right).items():
        if not left[at].any():
            phases[_RIGHT + (f"frame{at:02d}" if phase == UNKNOWN_PHASE else phase)] = at
    unused = sorted(drawn.keys() - phases.values())
    causes = {
        "with only a stray contour or a few slices": [at for at in unused if (left[at] + right[at]).any()],
        "with no cavity": [at for at in unused if not (left[at] + right[at]).any()],
    }
    return phases, [f"frames {cause} are left out: {listed(each)}." for cause, each in causes.items() if each]


def _named(areas: Mapping[int, np.ndarray]) -> dict[str, int]:
    """A frame that is contoured on far fewer slices than the others is no emptier heart."""
    slices = {at: np.count_nonzero(each) for at, each in sorted(areas.items()) if each.any()}
    most, second, *_ = [*sorted(slices.values(), reverse=True), 0, 0]
    # Where much of the beat is contoured, the frame with fewest slices is a true ES.
    fewest = second * (2 / 3 if len(slices) <= _FEW_FRAMES else 1 / 2)
    frames = [at for at, count in slices.items() if 3 * count > most and count > fewest]
    frames.sort(key=lambda at: areas[at].sum())
    if len(frames) < 2:
        return dict(zip([UNKNOWN_PHASE], frames, strict=False))
    return {"ED": frames[-1], "ES": frames[0]} | {f"frame{at:02d}": at for at in sorted(frames[1:-1])}
