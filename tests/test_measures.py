import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlv.measures.accuracy import dice, hd95_mm
from fedlv.measures.pooling import pool_models
from fedlv.measures.quality import curve_flags, stack_flags, value_flags
from fedlv.measures.scores import ScanScore, summarise
from fedlv.measures.volumes import Cycle, find_cycle, volume_ml

CURVE = 110 + 40 * np.cos(2 * np.pi * np.arange(20) / 20)


def score(subject, phase="ED", lv_dice=0.9, hd95=2.0, myocardium=None, ml=100.0, reference_ml=100.0):
    return ScanScore(
        "global", subject, phase, lv_dice, hd95, lv_dice, myocardium, myocardium, myocardium, ml, reference_ml
    )


def test_dice_distance_and_volume_by_hand():
    reference = np.zeros((5, 20, 20), bool)
    reference[1:3, 5:15, 5:15] = True
    shifted, spacing = np.roll(reference, 1, axis=0), (8.0, 1.5, 1.5)
    assert dice(shifted, reference) == 0.5
    assert hd95_mm(shifted, reference, spacing) == 8
    assert volume_ml(reference, spacing) == pytest.approx(3.6)
    assert (dice(reference & False, reference), hd95_mm(reference & False, reference, spacing)) == (0, None)


def test_a_miss_counts_as_a_failure_and_as_dice_zero():
    scores = [score(name) for name in "abcd"] + [score(name, "ES", ml=40, reference_ml=50) for name in "abc"]
    summary = summarise([*scores, score("d", "ES", lv_dice=0, hd95=None, ml=0, reference_ml=50)], 3)
    assert (summary.lv.dice, summary.lv.hd95_mm, summary.lv.failures) == (pytest.approx(0.9 * 7 / 8), 2, 1)
    assert (summary.ef.error_points, summary.ef.failures) == (10, 1)


def test_each_mean_is_withheld_by_its_own_count_of_subjects():
    few = [score(name, phase, myocardium=0.8) for name in "ab" for phase in ("ED", "ES")]
    withheld = summarise(few, 3)
    assert (
        withheld.lv.dice,
        withheld.lv.failures,
        withheld.ef.error_points,
        withheld.oracle_crop["lv"].dice,
    ) == (None,) * 4
    partly = summarise([*few, score("c", lv_dice=0, hd95=None)], 3)
    assert (partly.lv.dice, partly.lv.hd95_mm, partly.myocardium.dice) == (pytest.approx(0.72), None, None)
    assert pool_models([withheld, partly]).lv == partly.lv


@given(st.lists(st.lists(st.floats(0, 1), min_size=3, max_size=9), min_size=1, max_size=4))
def test_overall_is_the_mean_over_all_scans(sites):
    summaries = [
        summarise([score(str(n), lv_dice=value) for n, value in enumerate(site)], 3) for site in sites
    ]
    assert pool_models(summaries).lv.dice == pytest.approx(np.mean(np.concatenate(sites)))


@pytest.mark.parametrize("wrong", [0, 2, 60, 400])
def test_a_failed_frame_is_flagged_and_not_chosen(wrong):
    assert curve_flags(CURVE) == []
    curve = CURVE.copy()
    curve[4] = wrong
    assert find_cycle(curve) == Cycle(ed_frame=0, es_frame=10)
    assert curve_flags(curve) == ["volume_jump"]


def test_mostly_failed_frames_give_no_cycle():
    assert find_cycle(np.array([120.0, 0])) is None
    assert find_cycle(np.where(np.arange(20) % 2, CURVE, 0)) is None


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("radii", "flags"),
    [
        ([27, 28, 27, 25, 23, 20, 16, 9], []),  # a cavity on both end slices is normal
        ([0, 27, 28, 27, 25, 23, 20, 16, 9, 0], []),
        ([0, 27, 28, 27, 25, 24], ["misses_apex"]),
        ([25, 21, 16, 9, 0], ["misses_base"]),
        ([27, 28, 0, 25, 23, 20, 16, 9], ["slice_gap"]),
    ],
)
def test_coverage_flags(radii, flags, direction):
    distance = np.hypot(*np.mgrid[-40:40, -40:40])
    cavity = np.array([distance < radius for radius in radii[::direction]])
    assert stack_flags(cavity, (10, 1, 1), np.ones(len(radii))) == flags


def test_implausible_values():
    assert value_flags({"edv_ml": 230, "ef_percent": 22}) == []
    assert value_flags({"edv_ml": 230, "ef_percent": 97}) == ["implausible_value"]
