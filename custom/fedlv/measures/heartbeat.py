"""Whether a series of frames is a heartbeat, with an end-diastole and an end-systole."""

import numpy as np

from fedlv.anatomy import CAVITY
from fedlv.data.images.image import Concern, Note, Volume, box_around
from fedlv.data.images.mixed_axes import thumbnails
from fedlv.measures.volumes import WHOLE_BEAT_FRAMES, failed_frames

_MIN_FRAMES = 3
_BLOOD_PERCENTILE = 95  # of the cavity, which in systole may be mostly papillary muscle
_STEADY_CONTRAST = 1.7  # the public cines reach 1.4
_MARGIN_MM = 25  # pictures are compared this far around the heart
_ALIKE = 0.4  # the public cines' frames correlate by 0.5 or more, and an inversion recovery's by under 0.3
_ONE_STEP = 1.3  # of the largest difference between neighbours; whole retrospective cines stay below 1
# The difference between the first and the last picture, as a share of the largest between any two.
_FAR_FROM_THE_START, _ONE_WAY = 0.65, 0.93
_TROUGH, _PEAK, _FULL = 0.05, 0.15, 0.7  # shares of the stroke volume
_STEEP = 0.7  # of the fastest emptying


def frame_differences(volume: Volume) -> np.ndarray:
    """One minus the correlation of every two frames. Each picture may be on a grey scale of its own."""
    frames = thumbnails(volume).reshape(len(volume.voxels), -1)
    frames /= np.maximum(np.linalg.norm(frames, axis=1, keepdims=True), 1e-9)
    return 1 - frames @ frames.T


def comes_full_circle(curve: np.ndarray, differences: np.ndarray) -> bool:
    """Whether the last frame leads to the first, as it does not under prospective gating.

    The volumes alone cannot tell, since each occurs once while emptying and once while filling.
    """
    return _ends_meet(curve) and bool(differences[0, -1] <= _ONE_STEP * np.diagonal(differences, 1).max())


def cine_notes(volume: Volume, mask: np.ndarray, *, is_timed: bool = False) -> list[Note]:
    """What the pictures say against taking them for one beat. `mask` is the model's, on the same grid.

    If the series `is_timed`, its trigger times have already shown how much of the beat it covers.
    """
    curve = np.count_nonzero((pools := mask == CAVITY.value).reshape(len(mask), -1), axis=1)
    if len(curve) < _MIN_FRAMES or not curve.any():
        return []
    # A long series may have a spoilt frame or two, which are reported as a jump.
    kept = ~failed_frames(curve) | (len(curve) < WHOLE_BEAT_FRAMES) & volume.voxels.any(axis=(1, 2, 3))
    if kept.sum() < _MIN_FRAMES:
        return []
    around = box_around(mask[curve.argmax()] > 0, round(_MARGIN_MM / volume.spacing[1]))
    heart = Volume(volume.voxels[around][kept][:, pools.any(axis=(0, 2, 3))], volume.spacing)
    differences = frame_differences(heart)
    if not (_has_steady_blood(volume.voxels, pools, curve) and _are_alike(differences)):
        cause = "the contrast changes from frame to frame, as in perfusion or mapping"
        return [Note(Concern.NOT_A_CINE, cause)]
    return [] if is_timed else start_notes(curve[kept], differences)


def start_notes(curve: np.ndarray, differences: np.ndarray) -> list[Note]:
    """A beat that does not come full circle must show ED, and must return most of the way to its start.

    Some sound cines fail one of the two, so one raises a flag, and only both refuse.
    """
    if comes_full_circle(curve, differences):
        return []
    noise = np.diagonal(differences, 1).min() / 2
    gap = (differences[0, -1] - noise) / max(differences.max() - noise, 1e-9)
    signs = int(not _shows_diastole(curve)) + (gap > _FAR_FROM_THE_START)
    if signs == 2 or gap > _ONE_WAY:
        return [Note(Concern.INCOMPLETE_BEAT, "the frames do not make up a whole heartbeat")]
    return [Note(Concern.PARTIAL_BEAT, "the frames may leave out end-diastole")] * signs


def trough_notes(curve: np.ndarray) -> list[Note]:
    """End-systole is known only if the volume, in ml, falls to it and rises again. This needs no pictures."""
    sound = curve[~failed_frames(curve)]
    if len(sound) < _MIN_FRAMES or _ends_meet(sound) or _depth(sound) >= _TROUGH * np.ptp(sound):
        return []
    cause = f"the cavity begins at {sound[0]:.0f} ml and ends at {sound[-1]:.0f} ml, with no end-systole"
    return [Note(Concern.INCOMPLETE_BEAT, cause)]


def _shows_diastole(curve: np.ndarray) -> bool:
    """The volume passes through a peak, or it starts full and empties slowly at first."""
    stroke, falls = np.ptp(curve), -np.diff(curve)
    starts_gently = curve[0] - curve.min() >= _FULL * stroke and falls[0] <= _STEEP * falls.max()
    return bool(starts_gently or _depth(-curve) >= _PEAK * stroke)


def _depth(curve: np.ndarray) -> float:
    """How far the curve rises on both sides of its lowest point."""
    lowest = curve.argmin()
    return float(min(curve[: lowest + 1].max(), curve[lowest:].max()) - curve[lowest])


def _ends_meet(curve: np.ndarray) -> bool:
    return len(curve) >= _MIN_FRAMES and bool(abs(curve[-1] - curve[0]) <= np.abs(np.diff(curve)).max())


def _has_steady_blood(voxels: np.ndarray, pools: np.ndarray, curve: np.ndarray) -> bool:
    """Against the rest of the picture, blood is as bright in one frame of a cine as in the next."""
    # Where the blood is too dark to be found, it still lies where it does in the other frames.
    failed, slices = failed_frames(curve), pools.any(axis=(0, 2, 3))
    stand_in = pools[np.where(failed, np.inf, curve).argmin()]
    contrasts = [
        (np.percentile(frame[stand_in if is_lost else pool], _BLOOD_PERCENTILE) - low)
        / (pictures.mean() - low)
        for frame, pool, is_lost in zip(voxels, pools, failed, strict=True)
        if (pictures := frame[slices]).max() > (low := float(pictures.min()))
    ]
    dim, bright = np.percentile(contrasts, (15, 85))  # these leave out a spoilt frame or two
    return bool(bright <= _STEADY_CONTRAST * dim)


def _are_alike(differences: np.ndarray) -> bool:
    """In a map all tissue changes. Noise lowers every correlation, so the highest is the yardstick."""
    correlations = 1 - differences[np.triu_indices(len(differences), 1)]
    return bool(correlations.min() >= _ALIKE * correlations.max())
