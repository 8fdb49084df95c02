"""What the pictures themselves say about their axes, where a converter lost or mixed up the headers."""

import numpy as np

from fedlv.data.images.image import ASK_FOR_DICOM, Concern, Note, Volume
from fedlv.errors import UserError

_SIDE = 40  # pictures are compared at about this many pixels a side, which averages the noise away
_MAX_STACK_MM = 500
_MAX_COMPARED = 200
_MIN_TO_COMPARE = 6  # fewer frames may be just ED and ES, which differ most
_MIN_IN_A_BEAT = 8  # fewer pictures show no cycle
_MIN_TO_JUDGE_ONE_SLICE = 15
# In the public scans a slice's frames differ by up to 0.09, and its last and first by up to 0.31 of the most.
# A stack's slices differ by 0.24 or more, and its last and first by at least 0.77 of the most.
_STILL, _CLOSED = 0.3, 0.5
_FRAMES_LIKE_SLICES = 0.7  # their ratio is 0.02 in real cines, 0.4 at most in phantoms, and 0.8 if scrambled
_SHUFFLED = 0.55
_MIN_TO_ORDER = 5
_DETOUR = 1.2  # 338 real stacks gave up to 1.13, and 1.33 or more with their odd slices first
_UNLIKE = 0.8  # a spoilt slice differs this much from every other, and fits nowhere
_NO_APEX = 0.35  # the smallest cavity area, as a share of the largest
_TIME_AS_SLICES = "its slices are the frames of one slice, so time lies on the slice axis"


def check_axes(volume: Volume) -> None:
    """Refuse a grey image whose slices are really frames, or whose slices and frames are scrambled."""
    pictures = thumbnails(volume)
    frames, slices = pictures.shape[:2]
    if frames > 1 and slices == 1:
        cause = "it holds the frames of only one slice"
    elif (length := np.count_nonzero(pictures.any(axis=(0, 2))) * volume.spacing[0]) > _MAX_STACK_MM:
        cause = f"its {slices} slices would span {length:.0f} mm, so frames are stacked as slices"
    elif np.mean([_is_a_beat(_differences(stack)) for stack in pictures]) > 0.5:
        cause = _TIME_AS_SLICES
    elif _repeats_itself(_differences(pictures[0])):
        cause = "its slices come round again, so several phases are stacked as one"
    elif frames >= _MIN_TO_COMPARE and _frames_differ_like_slices(pictures):
        cause = "its frames differ as much as its slices do, so the two are scrambled"
    else:
        return
    raise _mixed_up(cause)


def check_taper(volume: Volume, cavity: np.ndarray) -> None:
    """Refuse part of one slice's beat stored as a stack: little moves, and its `cavity` has no apex."""
    areas = np.count_nonzero(cavity, axis=(1, 2))
    if len(areas) >= _MIN_IN_A_BEAT and areas.min() > _NO_APEX * areas.max():
        differences = _differences(thumbnails(Volume(volume.voxels[:1], volume.spacing))[0])
        if differences.max(initial=0) < _STILL / 2:
            raise _mixed_up(_TIME_AS_SLICES)


def order_notes(volume: Volume) -> list[Note]:
    """Notes if a cine's frames, or a stack's slices, are not stored beside those that are most like them."""
    pictures, notes = thumbnails(volume), []
    disorder = [_disorder(_differences(cine)) for cine in pictures.swapaxes(0, 1)]
    known = [each for each in disorder if each is not None]
    judge = np.max if len(volume.voxels) >= _MIN_TO_JUDGE_ONE_SLICE else np.median
    if known and judge(known) > _SHUFFLED:
        notes.append(Note(Concern.FRAME_ORDER, "the heart jumps from frame to frame instead of beating"))
    if max(_detour(_differences(pictures[end])) for end in (0, -1)) > _DETOUR:
        cause = "the slices do not run from one end to the other, as when odd ones come before even ones"
        notes.append(Note(Concern.SLICE_ORDER, cause))
    return notes


def _detour(differences: np.ndarray) -> float:
    """The differences along the stored order, over those along the best chain of nearest neighbours."""
    fits = np.count_nonzero(differences < _UNLIKE, axis=1) > 1
    differences, count = differences[fits][:, fits], int(fits.sum())
    if count < _MIN_TO_ORDER:
        return 1
    starts = at = np.arange(count)
    visited, lengths = np.eye(count, dtype=bool), np.zeros(count)
    for _ in range(count - 1):
        nearest = np.where(visited, np.inf, differences[at]).argmin(axis=1)
        lengths += differences[at, nearest]
        visited[starts, nearest], at = True, nearest
    return float(np.diagonal(differences, 1).sum() / max(lengths.min(), 1e-3))


def _mixed_up(cause: str) -> UserError:
    return UserError(f"the axes are mixed up: {cause}. {ASK_FOR_DICOM}")


def _repeats_itself(differences: np.ndarray) -> bool:
    """Whether slices some way apart are far more alike than neighbours are."""
    lags = range(4, len(differences) // 2 + 2) if len(differences) >= _MIN_IN_A_BEAT else ()
    return any(
        2 * np.median(np.diagonal(differences, lag)) < np.median(np.diagonal(differences, 1)) for lag in lags
    )


def thumbnails(volume: Volume) -> np.ndarray:
    """(frames, slices, pixels), each picture with a mean of 0 and a length of 1, or all 0 if it is blank."""
    slices, rows, columns = volume.voxels.shape[1:]
    down, across = max(1, rows // _SIDE), max(1, columns // _SIDE)
    whole = volume.voxels[..., : rows - rows % down, : columns - columns % across]
    bands = whole.reshape(len(whole), slices, -1, down, whole.shape[3]).sum(axis=3, dtype=float)
    # A product, because NumPy is slow to sum over a short last axis.
    pictures = (bands.reshape(-1, across) @ np.ones(across)).reshape(len(whole), slices, -1)
    pictures -= pictures.min(axis=2, keepdims=True)
    pictures -= pictures.mean(axis=2, keepdims=True)
    lengths = np.linalg.norm(pictures, axis=2, keepdims=True)
    return np.divide(pictures, lengths, out=pictures, where=lengths > 0)


def _differences(pictures: np.ndarray) -> np.ndarray:
    """One minus the correlation of every pair of those pictures that are not blank."""
    filled = pictures[pictures.any(axis=1)][:_MAX_COMPARED]
    return 1 - filled @ filled.T


def _frames_differ_like_slices(pictures: np.ndarray) -> bool:
    in_time, in_space = _typical_difference(pictures.swapaxes(0, 1)), _typical_difference(pictures)
    return in_time > _FRAMES_LIKE_SLICES * in_space > 0


def _typical_difference(rows_of_pictures: np.ndarray) -> float:
    pairs = [each[np.triu_indices(len(each), 1)] for each in map(_differences, rows_of_pictures)]
    return float(np.median(every)) if len(every := np.concatenate(pairs)) else 0


def _is_a_beat(differences: np.ndarray) -> bool:
    """Whether little moves, and the last picture leads back to the first. A stack ends far from its start."""
    if len(differences) < _MIN_IN_A_BEAT:
        return False
    return bool(differences.max() < _STILL and differences[0, -1] < _CLOSED * differences.max())


def _disorder(differences: np.ndarray) -> float | None:
    """0 if each frame's neighbour is its likest, and 1 if it is as any other. None where only noise moves."""
    if len(differences) < _MIN_IN_A_BEAT:
        return None
    others = differences[~np.eye(len(differences), dtype=bool)].reshape(len(differences), -1)
    likest, typical = np.median(others.min(axis=1)), np.median(others)
    if typical < 3 * likest + 1e-9:
        return None
    return float((np.median(np.diagonal(differences, 1)) - likest) / (typical - likest))
