"""Which slices belong to the ventricles. Past their base, the atria and the great arteries resemble them."""

from collections.abc import Iterable

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, Structure
from fedlv.learning.package import Description
from fedlv.learning.rules import Rules
from fedlv.measures.volumes import WHOLE_BEAT_FRAMES, apex_comes_first
from fedlv.segmentation.cleanup import rim_of
from fedlv.segmentation.confidence import Support


def trim_base(masks: np.ndarray, shares: np.ndarray, description: Description) -> None:
    """Erase from (frames, slices, rows, columns) what lies past the base. `shares` are the probabilities."""
    areas, rules = np.count_nonzero(masks == CAVITY.value, axis=(2, 3)), description.rules
    if not areas.any():
        return
    order = 1 if apex_comes_first(areas.sum(axis=0)) else -1
    masks, shares, areas = masks[:, ::order], shares[:, ::order], areas[:, ::order]
    basal = int(np.searchsorted(np.cumsum(areas.sum(axis=0)), areas.sum() / 2)) + 1
    if len(masks) >= WHOLE_BEAT_FRAMES:
        # The base descends as the ventricle empties, so it is never higher than in late diastole.
        fullest = np.argsort(-areas.sum(axis=1))[: len(masks) // 4]
        valve = _valve(masks[fullest], shares[fullest, :, 0], basal, rules)
        _erase(masks[:, valve:], description.left_ventricle)
        return
    for mask, area in zip(masks, areas, strict=True):
        if (last := _last(area, basal)) and area[last] > rules.max_base_widening * area[:last].max():
            _erase(mask[last], description.left_ventricle)
    if RIGHT_VENTRICLE in description.learnt:
        probability = shares[:, :, description.outputs.index(RIGHT_VENTRICLE)]
        support = Support.of(probability, masks == RIGHT_VENTRICLE.value)
        for mask, area, confidence in zip(masks, support.area, support.by_slice, strict=True):
            # A model that is vague everywhere gives no sign of the base by being vague there.
            if (last := _last(area, basal)) and confidence[
                last
            ] < rules.rv_base_confidence <= confidence.max():
                _erase(mask[last], [RIGHT_VENTRICLE])


def _last(areas: np.ndarray, basal: int) -> int | None:
    """The last of a chamber's several slices, if that lies from `basal` on."""
    drawn = np.flatnonzero(areas)
    return int(drawn[-1]) if len(drawn) > 1 and drawn[-1] >= basal else None


def _valve(masks: np.ndarray, probability: np.ndarray, basal: int, rules: Rules) -> int:
    """The first slice from `basal` on whose wall is open and outline unsure, or else the number of slices."""
    rims = np.array([rim_of(mask == CAVITY.value) for mask in masks])
    walled, outline = (each.sum(axis=(0, 2, 3)) for each in (rims & (masks == MYOCARDIUM.value), rims))
    pooled = Support(*(each.sum(axis=0) for each in Support.of(probability, masks == CAVITY.value)))
    is_past = (walled < rules.valve_wall * outline) & (pooled.by_slice < rules.sure_slice)
    if is_past[basal - 1] or not walled.any():  # even mid-ventricle is no sound guide
        return len(is_past)
    return basal + int(np.argmax([*is_past[basal:], True]))


def _erase(mask: np.ndarray, structures: Iterable[Structure]) -> None:
    mask[np.isin(mask, [each.value for each in structures])] = 0
