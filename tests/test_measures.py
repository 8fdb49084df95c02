import numpy as np
import pytest

from fedlv.anatomy import CAVITY
from fedlv.measures.quality import Places, gap_doubts, jump_doubts, stack_flags, value_flags
from fedlv.measures.volumes import Cycle, find_cycle

CURVE = 110 + 40 * np.cos(2 * np.pi * np.arange(20) / 20)


@pytest.mark.parametrize("wrong", [0, 2, 60, 400])
def test_a_failed_frame_is_flagged_and_not_chosen(wrong):
    places = Places(20, 2, False, {})
    assert jump_doubts(CAVITY, np.outer(CURVE, [0.7, 0.3]), places) == []
    curve = CURVE.copy()
    curve[4] = wrong
    assert find_cycle(curve) == Cycle(ed_frame=0, es_frame=10)
    (doubt,) = jump_doubts(CAVITY, np.outer(curve, [0.7, 0.3]), places)
    assert (doubt.flag, doubt.frame, doubt.slice) == ("volume_jump", 4, 0)
    assert doubt.sentence.endswith("most in slice 2 in frame 4.")


def test_a_gap_says_where_and_how_much():
    (doubt,) = gap_doubts(np.array([[0, 30, 0, 20, 0]]), 0, Places(1, 5, True, {}))
    assert doubt.sentence == "The left ventricle is missing from slice 3, where about 25 ml would lie."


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
    ],
)
def test_coverage_flags(radii, flags, direction):
    distance = np.hypot(*np.mgrid[-40:40, -40:40])
    cavity = np.array([distance < radius for radius in radii[::direction]])
    assert stack_flags(cavity, (10, 1, 1)) == flags


def test_implausible_values():
    assert value_flags({"edv_ml": 230, "ef_percent": 22}) == []
    assert value_flags({"edv_ml": 230, "ef_percent": 97}) == ["implausible_value"]
