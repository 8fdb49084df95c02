"""Wall thickness on ventricles of known shape, laid out in a patient."""

from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from fedlv.measures.thickness import SEGMENT_COLUMNS, SEGMENTS, wall_columns
from fedlv.report.bullseye import bullseye

# In LPS: the apex points left, forward and down, the right ventricle lies right and forward, and the
# anterior wall is uppermost.
APEX, SEPTUM = np.array([2, -2, -1]) / 3, np.array([-1, -1, 0]) / np.sqrt(2)
ANTERIOR = np.array([1, -1, 4]) / np.sqrt(18)
SIX, FOUR = [6, 11, 9, 8, 5, 7], [4, 9, 7, 5]  # in the order of the segments' numbers
TRUTH = [*(each + 2 for each in SIX), *SIX, *FOUR]


def wall_thickness(mask, affine):
    return tuple(map(wall_columns(mask, affine).get, SEGMENT_COLUMNS))


def ventricle(pixel=(1.4, 1.4), turn=0.0, inferior_insertion=150):
    """Six slices that narrow towards the apex, with the wall thickness `TRUTH`, and their affine.

    The right ventricle begins 30 degrees from the middle of the anterior wall.
    """
    anterior, septal = np.cos(turn), np.sin(turn)
    affine = np.eye(4)
    in_plane = (anterior * ANTERIOR + septal * SEPTUM, anterior * SEPTUM - septal * ANTERIOR)
    affine[:3, :3] = np.column_stack([APEX, *in_plane]) * (10, *pixel)
    offsets = np.stack(np.mgrid[-50:50, -50:50], axis=-1) @ affine[:3, 1:3].T
    up, left = offsets @ ANTERIOR, offsets @ SEPTUM
    planes = []
    for radius, walls in zip((26, 26, 24, 22, 18, 14), [TRUTH[:6]] * 2 + [SIX] * 2 + [FOUR] * 2, strict=True):
        sector = np.rint(np.arctan2(left, up) / (2 * np.pi) * len(walls)).astype(int)
        distance, outer = np.hypot(up, left), radius + np.array(walls)[sector]
        degrees = np.degrees(np.arctan2(left, up)) % 360
        right = (degrees > 30) & (degrees < inferior_insertion) & (distance < outer + 12)
        planes.append(np.select([distance < radius, distance < outer, right], [1, 2, 3]))
    return np.array(planes, np.uint8), affine


@settings(max_examples=8)
@given(st.tuples(st.floats(1.1, 1.9), st.floats(1.1, 1.9)), st.floats(0, 6.3))
def test_each_segment_is_within_half_a_millimetre(pixel, turn):
    assert wall_thickness(*ventricle(pixel, turn)) == pytest.approx(TRUTH, abs=0.5)


@pytest.mark.parametrize("inferior_insertion", [110, 200])
def test_the_sectors_begin_at_the_anterior_insertion_however_wide_the_right_ventricle(inferior_insertion):
    assert wall_thickness(*ventricle(inferior_insertion=inferior_insertion)) == pytest.approx(TRUTH, abs=0.5)


def test_the_maximum_and_the_levels_need_no_orientation_and_no_right_ventricle():
    mask, _ = ventricle()
    unoriented = np.diag([10, 1.4, 1.4, 1])
    expected = {"wall_max_mm": 13, "wall_basal_mm": 58 / 6, "wall_mid_mm": 46 / 6, "wall_apical_mm": 25 / 4}
    assert wall_columns(mask[::-1] * (mask[::-1] != 3), unoriented) == pytest.approx(expected, abs=0.8)
    assert wall_columns(mask[2:3], unoriented) == pytest.approx({"wall_max_mm": 11}, abs=0.8)


def test_segments_keep_their_names_however_the_scan_is_stored():
    mask, affine = ventricle(turn=0.4)
    expected = wall_thickness(mask, affine)
    for signs, order in product([(-1, 1, 1), (1, -1, 1), (-1, -1, -1)], [(0, 1, 2), (0, 2, 1)]):
        stored = mask[tuple(slice(None, None, sign) for sign in signs)].transpose(order)
        assert wall_thickness(stored, (affine * (*signs, 1))[:, [*order, 3]]) == pytest.approx(
            expected, abs=0.1
        )


def test_an_oval_wall_is_measured_across_and_not_along_the_rays():
    rows, columns = np.mgrid[-100:100, -100:100] * 0.5
    cavity = np.hypot(rows / 32, columns / 18) < 1
    outside = ndimage.distance_transform_edt(~cavity, sampling=0.5)
    plane = np.select([cavity, outside <= 12.1, (outside < 20) & (columns > 15)], [1, 2, 3])
    measured = wall_thickness(np.array([plane] * 3), ventricle((0.5, 0.5))[1])
    assert measured == pytest.approx([12] * 16, abs=0.4)


def test_what_cannot_be_known_stays_empty():
    mask, affine = ventricle()
    unoriented = dict(zip(SEGMENTS, wall_thickness(mask, np.diag([10, 1.4, 1.4, 1])), strict=True))
    known = {name: value for name, value in unoriented.items() if value}
    assert known == pytest.approx({"apical septal": 9, "apical lateral": 5}, abs=0.5)
    for lacking in (mask * (mask != 3), mask * (mask != 2), mask[:2], mask * 0):
        assert set(wall_thickness(lacking, affine)) == {None}


def test_a_basal_slice_whose_wall_is_open_is_left_out():
    mask, affine = ventricle()
    outflow = mask[:1].copy()
    outflow[0, 50:][outflow[0, 50:] == 2] = 0
    assert wall_thickness(np.concatenate([outflow, mask]), affine) == wall_thickness(mask, affine)


def test_the_bullseye_has_anterior_up_and_the_septum_on_the_left():
    places = {
        text.text: [float(each) for each in text.get("transform")[10:-1].split(",")]
        for text in ElementTree.fromstring(bullseye([*range(1, 16), None])).findall("{*}text")
    }
    assert (places["1.0"], places["14.0"], places["-"]) == ([0, -86], [-28, 0], [28, 0])
