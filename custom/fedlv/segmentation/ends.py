"""Which slices belong to the ventricles. Past their base, the atria and the great arteries resemble them."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from fedlv.learning.package import BaseRules
from fedlv.measures.coverage import apex_comes_first
from fedlv.segmentation.evidence import Evidence

# Given a frame and some of its slices, how far another model agrees with each one's outline, from 0 to 1.
Referee = Callable[[int, np.ndarray], np.ndarray]
_FRAMES_OF_A_CINE = 10
_PINCHED = 0.25  # of the area of the slice beyond it


def beyond_the_ventricle(
    evidence: Evidence, rules: BaseRules, slice_mm: float, referee: Referee | None = None
) -> np.ndarray:
    """Bool (frames, slices): the slices whose outline is not the left ventricle's."""
    beyond = np.zeros(evidence.area.shape, bool)
    if not evidence.area.any():
        return beyond
    body, basal = _halves(evidence)
    diastole = evidence.area[:, body].sum(axis=1).argmax()
    for frame in range(len(beyond)):
        slices = evidence.part(frame, basal)
        reach = _reach(slices, rules, slice_mm)
        doubtful = np.flatnonzero((slices.area > 0) & (slices.certainty < rules.refereed_below))
        # Sites differ on the last slice in systole, which a lone frame may be. The site's way stands.
        last = reach if len(beyond) > 1 else min(reach, np.flatnonzero(slices.area).max(initial=0))
        doubtful = doubtful[(doubtful > 0) & (doubtful < last)]
        if referee and frame == diastole and doubtful.size:
            refused = doubtful[referee(frame, basal[doubtful]) < rules.referee_agrees]
            # A slice with a closed wall may only be spoilt, so it ends the ventricle only as its last.
            ending = (slices.enclosure[refused] < rules.closed) | (refused == reach - 1)
            reach = refused[ending].min(initial=reach)
        beyond[frame, basal[reach:]] = True
        beyond[frame, body[: _past_the_apex(evidence.part(frame, body), rules)]] = True
    # The base descends as the ventricle empties, so it is never higher than at end-diastole.
    beyond[:, basal] |= beyond[diastole, basal]
    return _steadied(beyond)


def beyond_a_chamber(chamber: Evidence, left_ventricle: Evidence, rules: BaseRules) -> np.ndarray:
    """Bool (frames, slices): another chamber's last basal slice in each frame, if that is in doubt."""
    beyond = np.zeros(chamber.area.shape, bool)
    if not left_ventricle.area.any():
        return beyond
    _, basal = _halves(left_ventricle)
    for frame, (area, certainty) in enumerate(zip(chamber.area, chamber.certainty, strict=True)):
        if len(drawn := basal[area[basal] > 0]) > 1:
            needed = _within_reach(rules.sure_of_a_chamber, certainty[drawn[:-1]].max())
            beyond[frame, drawn[-1]] = certainty[drawn[-1]] < needed
    return _steadied(beyond)


def _halves(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The slices from the apex to the middle of the blood, and from that same slice to the base."""
    areas = evidence.area.sum(axis=0)
    to_the_base = np.arange(len(areas))[:: 1 if apex_comes_first(areas) else -1]
    middle = int(np.searchsorted(np.cumsum(areas[to_the_base]), areas.sum() / 2))
    return to_the_base[: middle + 1], to_the_base[middle:]


def _steadied(beyond: np.ndarray) -> np.ndarray:
    return ndimage.median_filter(beyond, (3, 1), mode="wrap") if len(beyond) >= _FRAMES_OF_A_CINE else beyond


def _within_reach(needed: float, at_mid_ventricle: float) -> float:
    """A model that is vague everywhere gives no sign of the base by being vague there."""
    return min(needed, 1 - 2 * (1 - at_mid_ventricle))


def _is_open(slices: Evidence, middle: int, rules: BaseRules) -> np.ndarray:
    """Judged against the `middle` slice, because a model may draw little wall. A blank slice is not open."""
    return (slices.enclosure < rules.closed * slices.enclosure[middle]) & (slices.expected > 0)


def _past_the_apex(slices: Evidence, rules: BaseRules) -> int:
    """How many of the slices, from the stack's apical end to mid-ventricle, are not the ventricle's.

    An outline with an open wall, beyond a slice in which the cavity has all but ended, is something else.
    """
    tip = int(np.argmax(slices.area > 0))
    if tip + 2 >= len(slices.area) or not slices.expected[tip + 1]:
        return 0
    is_cut_off = slices.area[tip + 1] < _PINCHED * slices.area[tip]
    return tip + 1 if is_cut_off and _is_open(slices, -1, rules)[tip] else 0


def _reach(slices: Evidence, rules: BaseRules, slice_mm: float) -> int:
    """How many of the slices, from mid-ventricle to the stack's basal end, are the ventricle's."""
    area, certainty = slices.area, slices.certainty
    if not area[0]:
        return len(area)
    sure, is_open = _within_reach(rules.sure, certainty[0]), _is_open(slices, 0, rules)
    valve = max(1, round(rules.valve_mm / slice_mm))
    for index in range(len(area) - 1, 0, -1):
        smaller = area[index] < rules.partial_area * area[index - 1]
        if (
            is_open[: max(0, index + 1 - valve)].any()
            or area[index] > rules.flaring_area * area[:index].max()
        ):
            needed = rules.sure_past_the_valve
        elif area[index] > rules.wider_area * area[max(0, index - 2) : index].max() > 0:
            needed = _within_reach(rules.sure_if_wider, certainty[0])
        elif not is_open[index] or (smaller and slices.enclosure[index] >= rules.partly_closed):
            needed = min(rules.plausible, sure)
        else:
            needed = sure
        if area[index] and certainty[index] >= needed:
            return index + 1
    return 1
