"""Whether a stack holds the whole left ventricle, judged from its masks alone."""

from typing import NamedTuple

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from fedlv.data.images.volume import Spacing

# A ventricle's length must be at least this many of its outer widths. The more an end slice looks like
# mid-ventricle, the more is asked. Fitted to training and validation stacks that were cut short.
_AT_THE_BASE, _FOR_ITS_WALL, _FOR_ITS_RIGHT_VENTRICLE = 0.3, 0.5, 0.2
_AT_THE_APEX, _FOR_ITS_CAVITY = 0.68, 0.43
_TIP, _OPEN = 0.3, 0.75  # an apical slice's share of the largest cavity area
_OUTER_AREA = 1.6  # of the cavity's, for a mask with no wall


class Coverage(NamedTuple):
    """`has_gap`: a slice has no cavity, between two that do."""

    has_gap: bool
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
    cavity, wall = (_areas(fullest, each.value) for each in (CAVITY, MYOCARDIUM))
    filled = np.flatnonzero(cavity)
    outer_mm2 = (
        ((cavity + wall).max() if wall.any() else _OUTER_AREA * cavity.max()) * spacing[1] * spacing[2]
    )
    length = (np.ptp(filled) + 1) * spacing[0] / (2 * np.sqrt(outer_mm2 / np.pi))
    base, apex = (-1, 0) if apex_comes_first(cavity) else (0, -1)
    share = 0.0
    shares = []
    for structure in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE):  # one that is absent follows the one before
        areas = _areas(emptiest, structure.value)
        shares.append(share := areas[base] / areas.max() if areas.any() else share)
    needed = _AT_THE_BASE + _FOR_ITS_WALL * shares[1] + _FOR_ITS_RIGHT_VENTRICLE * shares[2]
    tip = cavity[apex] / cavity.max()
    return Coverage(
        has_gap=bool(len(filled) <= np.ptp(filled)),
        misses_base=bool(cavity[base] and length < needed),
        misses_apex=bool(tip > _OPEN or (tip > _TIP and length < _AT_THE_APEX + _FOR_ITS_CAVITY * tip)),
    )


def _areas(mask: np.ndarray, value: int) -> np.ndarray:
    return np.count_nonzero(mask == value, axis=(1, 2))
