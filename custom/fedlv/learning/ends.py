"""Which slices belong to the left ventricle. Past its base, the atrium and the aorta resemble it."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from fedlv.learning.evidence import Evidence
from fedlv.learning.package import BaseRules
from fedlv.measures.coverage import apex_comes_first

# Given a frame and some of its slices, how far another model agrees with each one's outline, from 0 to 1.
Referee = Callable[[int, np.ndarray], np.ndarray]
_FRAMES_OF_A_CINE = 10


def beyond_the_base(
    evidence: Evidence, rules: BaseRules, slice_mm: float, referee: Referee | None = None
) -> np.ndarray:
    """Bool (frames, slices): the slices whose outline is not the ventricle's."""
    beyond = np.zeros(evidence.area.shape, bool)
    if not evidence.area.any():
        return beyond
    areas = evidence.area.sum(axis=0)
    to_the_base = np.arange(len(areas))[:: 1 if apex_comes_first(areas) else -1]
    # The slices that hold the apical half of the blood are never in doubt.
    middle = int(np.searchsorted(np.cumsum(areas[to_the_base]), areas.sum() / 2))
    body, basal = to_the_base[: middle + 1], to_the_base[middle:]
    diastole = evidence.area[:, body].sum(axis=1).argmax()
    for frame in range(len(beyond)):
        slices = Evidence(*(each[frame, basal] for each in evidence))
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
    # The base descends as the ventricle empties, so it is never higher than at end-diastole.
    beyond |= beyond[diastole].copy()
    return ndimage.median_filter(beyond, (3, 1), mode="wrap") if len(beyond) >= _FRAMES_OF_A_CINE else beyond


def _reach(slices: Evidence, rules: BaseRules, slice_mm: float) -> int:
    """How many of the slices, from mid-ventricle to the stack's basal end, are the ventricle's."""
    area, certainty = slices.area, slices.certainty
    if not area[0]:
        return len(area)
    # A model that is vague everywhere, or draws no wall, gives no sign of the base by that.
    sure = min(rules.sure, 1 - 2 * (1 - certainty[0]))
    is_open = (slices.enclosure < rules.closed * slices.enclosure[0]) & (slices.expected > 0)  # not blank
    valve = max(1, round(rules.valve_mm / slice_mm))
    for index in range(len(area) - 1, 0, -1):
        smaller = area[index] < rules.partial_area * area[index - 1]
        if is_open[: max(0, index + 1 - valve)].any():
            needed = rules.sure_past_the_valve
        elif not is_open[index] or (smaller and slices.enclosure[index] >= rules.partly_closed):
            needed = min(rules.plausible, sure)
        else:
            needed = sure
        if area[index] and certainty[index] >= needed:
            return index + 1
    return 1
