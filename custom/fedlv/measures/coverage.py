"""Whether a stack holds the whole left ventricle, judged from its masks alone."""

from typing import NamedTuple

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from fedlv.data.images.volume import Spacing

# In the ventricle's outer widths: how far its blood's centre must lie from the stack's basal end, and how
# long it must be. The more an end slice looks like mid-ventricle, the more is asked. Fitted to training and
# validation stacks that were cut short.
_AT_THE_BASE, _FOR_ITS_WALL, _FOR_ITS_RIGHT_VENTRICLE = -0.2, 0.67, 0.2
_LEAST_GROWTH = -0.3  # a right ventricle that vanishes at once may only have been left out as doubtful
_AT_THE_APEX, _FOR_ITS_CAVITY = 0.68, 0.43
_TIP, _OPEN = 0.3, 0.75  # an apical slice's share of the largest cavity area
# For a mask with no wall: its outer area, and its wall's share on the end slice, against the cavity's.
_OUTER_AREA, _WALL_SHARE = 1.6, 0.9


class Coverage(NamedTuple):
    """Which ends of the ventricle lie beyond the stack."""

    misses_base: bool
    misses_apex: bool


def apex_comes_first(areas: np.ndarray) -> bool:
    """The cavity tapers towards the apex, so its wider half is the base. Some slice must have an area."""
    filled = np.flatnonzero(areas)
    return bool(np.average(np.arange(len(areas)), weights=areas) > (filled[0] + filled[-1]) / 2)


def coverage_of(fullest: np.ndarray, emptiest: np.ndarray, spacing: Spacing) -> Coverage:
    """From the (slices, rows, columns) masks at ED and ES. For a single frame, give it twice.

    In systole the base descends, so a whole stack then ends on slices with little wall or right ventricle.
    """
    if apex_comes_first(_areas(fullest, CAVITY.value)):
        fullest, emptiest = fullest[::-1], emptiest[::-1]
    cavity, wall = (_areas(fullest, each.value) for each in (CAVITY, MYOCARDIUM))
    filled = np.flatnonzero(cavity)
    outer_mm2 = (
        ((cavity + wall).max() if wall.any() else _OUTER_AREA * cavity.max()) * spacing[1] * spacing[2]
    )
    slice_in_widths = spacing[0] / (2 * np.sqrt(outer_mm2 / np.pi))
    length = (np.ptp(filled) + 1) * slice_in_widths
    depth = (np.average(np.arange(len(cavity)), weights=cavity) + 0.5) * slice_in_widths
    tip = cavity[-1] / cavity.max()
    return Coverage(
        misses_base=bool(cavity[0] and depth < _depth_needed(emptiest, spacing[0])),
        misses_apex=bool(tip > _OPEN or (tip > _TIP and length < _AT_THE_APEX + _FOR_ITS_CAVITY * tip)),
    )


def _depth_needed(emptiest: np.ndarray, slice_mm: float) -> float:
    """Towards the true base the wall thins out and the right ventricle shrinks. Further down it grows."""
    cavity, wall, right = (_areas(emptiest, each.value) for each in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE))
    cavity, wall, right = (areas / max(areas.max(), 1) for areas in (cavity, wall, right))
    end_wall = wall[0] if wall.any() else _WALL_SHARE * cavity[0]
    growth_in_a_centimetre = max((right[0] - right[:2][-1]) * 10 / slice_mm, _LEAST_GROWTH)
    return float(_AT_THE_BASE + _FOR_ITS_WALL * end_wall + _FOR_ITS_RIGHT_VENTRICLE * growth_in_a_centimetre)


def _areas(mask: np.ndarray, value: int) -> np.ndarray:
    return np.count_nonzero(mask == value, axis=(1, 2))
