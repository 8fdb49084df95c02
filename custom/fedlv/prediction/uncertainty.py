"""What the network is unsure of, as doubts in a row."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedlv.anatomy import CAVITY, Structure
from fedlv.data.images.image import Spacing
from fedlv.learning.rules import Rules
from fedlv.measures.quality import Doubt, Flag, Places
from fedlv.measures.volumes import failed_frames
from fedlv.prediction.measurement import Measurement
from fedlv.segmentation.confidence import Segmentation, Support


def with_uncertainty(
    row: Measurement, found: Segmentation, spacing: Spacing, rules: Rules, *, base_first: bool
) -> Measurement:
    """The row of the model's mask, with each chamber's confidence in its least sure frame, and its doubts."""
    if row.failed:
        return row
    places = Places(len(found.mask), found.mask.shape[1], base_first, row.cycles)
    others, doubts = dict(row.others), list[Doubt]()
    # A failed frame is flagged for itself, and is never ED or ES.
    failed = failed_frames(found.support[CAVITY].area.sum(axis=1))
    for chamber, support in found.support.items():
        if support.area.any():
            confidence = np.where(failed, 1, support.by_frame)
            column = "confidence" if chamber is CAVITY else f"{chamber.name}_confidence"
            others[column] = round(float(confidence.min()), 2)
            doubts += _doubts(chamber, support, confidence, math.prod(spacing) / 1000, places, rules)
    flags = (*row.flags, *[Flag.AT_CROP_EDGE] * found.touches_crop_edge)
    return replace(row, others=others, flags=flags).doubting(doubts)


def _doubts(
    chamber: Structure,
    support: Support,
    confidence: np.ndarray,
    voxel_ml: float,
    places: Places,
    rules: Rules,
) -> Iterator[Doubt]:
    """An unsure frame, and the unsure slices at the base of the frames that are measured."""
    frame = int(confidence.argmin())
    if confidence[frame] < (rules.sure_lv if chamber is CAVITY else rules.sure_rv):
        error = support.error[frame] * voxel_ml
        says = "has an unclear outline, most in {place}, and {ml} of that frame may be wrong"
        yield places.doubt(Flag.UNCERTAIN, chamber, frame, error.argmax(), error.sum(), says)
    cycle, fullest = (
        places.cycles.get(chamber.name) or places.cycles.get(CAVITY.name),
        support.area.sum(axis=1).max(),
    )
    base_to_apex = np.arange(places.slices)[:: 1 if places.base_first else -1]
    for frame in (cycle.ed_frame, cycle.es_frame) if cycle else (0,):
        for index in base_to_apex:
            share, is_drawn = support.possible[frame, index] / fullest, support.area[frame, index] > 0
            if support.by_slice[frame, index] < rules.sure_slice and share >= rules.noted_share:
                is_grave = chamber is CAVITY and share >= rules.flagged_share
                says = "may end below {place}" if is_drawn else "may reach up into {place}"
                ml, flag = support.possible[frame, index] * voxel_ml, Flag.UNCERTAIN if is_grave else ""
                yield places.doubt(
                    flag, chamber, frame, index, ml, says + ", and {ml} hang on that basal slice"
                )
            if is_drawn:
                break
