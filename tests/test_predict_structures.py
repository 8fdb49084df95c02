"""A row follows the table of structures, and gives no number that its frames are no ground for."""

from dataclasses import replace

import numpy as np
import pytest

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, STRUCTURES
from fedlv.data.images import Image
from fedlv.data.images.image import Concern, Note, Volume
from fedlv.learning.rules import Rules
from fedlv.measures.volumes import Cycle
from fedlv.prediction.measurement import further_columns, measure_mask
from fedlv.prediction.studies import Acquisition
from fedlv.prediction.uncertainty import with_uncertainty
from fedlv.segmentation.confidence import Segmentation, Support

ALL = (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE)


def row(millilitres, structures=ALL, notes=(), **chosen):
    """Measure frames that hold so many voxels of 1 ml of each mask value."""
    mask = np.array(
        [np.repeat([*frame, 0], [*frame.values(), 1000 - sum(frame.values())]) for frame in millilitres],
        np.uint8,
    ).reshape(-1, 10, 10, 10)
    image = Image(Volume(mask, (10, 10, 10)), np.eye(4), None, notes)
    return measure_mask("scan", mask, image, structures, Acquisition(), cycles=chosen)[0].row()


def test_in_a_pair_the_right_ventricle_is_measured_at_the_left_ones_phases():
    cine = row([{1: 60, 2: 90, 3: 80}, {1: 150, 2: 100, 3: 160}])
    assert (cine["ef_percent"], cine["mass_g"], cine["ed_frame"]) == (60, 105, 1)
    assert (cine["rv_edv_ml"], cine["rv_esv_ml"], cine["rv_ef_percent"]) == (160, 80, 50)
    assert row([{1: 150, 2: 100, 3: 160}])["rv_ml"] == 160


def test_in_a_cine_each_ventricle_has_its_own_frames_unless_a_reader_chooses():
    frames = [
        {1: left, 3: right} for left, right in ((150, 150), (100, 160), (60, 100), (90, 70), (140, 130))
    ]
    columns = ("ed_frame", "es_frame", "sv_ml", "rv_ed_frame", "rv_es_frame", "rv_sv_ml")
    assert [row(frames)[each] for each in columns] == [0, 2, 90, 1, 3, 90]
    assert [row(frames, rv=Cycle(0, 2))[each] for each in columns] == [0, 2, 90, 0, 2, 50]


@pytest.mark.parametrize(("voxels", "flagged"), [(12, False), (45, True)])
def test_an_unsure_basal_slice_says_what_hangs_on_it(voxels, flagged):
    mask = np.uint8(np.arange(100).reshape(10, 10) < np.reshape([0, voxels, 60, 50, 30, 10], (1, 6, 1, 1)))
    probability = mask * np.reshape([1, 0.6, 1, 1, 1, 1], (6, 1, 1))
    image = Image(Volume(mask, (10, 10, 10)), np.eye(4), None)
    found = Segmentation(mask, {CAVITY: Support.of(probability, mask == 1)})
    plain, _ = measure_mask("scan", mask, image, (CAVITY,), Acquisition())
    cells = with_uncertainty(plain, found, (10, 10, 10), Rules(), base_first=True).row()
    assert (
        cells["doubts"]
        == f"The left ventricle may end below slice 2, and {voxels} ml hang on that basal slice."
    )
    assert ("uncertain" in cells["flags"]) == flagged


@pytest.mark.parametrize(("structures", "flagged"), [(ALL[:2], False), (ALL, True)])
def test_a_structure_that_is_unknown_or_not_found_has_no_numbers(structures, flagged):
    cells = row([{1: 150, 2: 100, 3: 160}, {1: 60, 2: 90}], structures)
    assert cells["edv_ml"] == 150 and not any(column.startswith("rv_") for column in cells)
    assert ("not_found: right ventricle" in cells["flags"]) == flagged


def test_a_further_structure_gets_its_columns(monkeypatch):
    wall = replace(MYOCARDIUM, name="rv_wall", title="right wall", value=7)
    monkeypatch.setitem(STRUCTURES._entries, wall.name, wall)
    assert "rv_wall_mass_g" in further_columns()
    assert row([{1: 150, 7: 40}], (CAVITY, wall))["rv_wall_mass_g"] == 42


@pytest.mark.parametrize(
    ("curve", "notes", "flag"),
    [
        ([150, 120, 80, 60, 75, 100, 120, 125], (), None),  # prospective gating misses the atrial kick
        ([150, 60], (), None),
        (
            [140, 150, 170],
            (),
            "incomplete_beat: the cavity begins at 140 ml and ends at 170 ml, with no end-systole",
        ),
        (
            [150, 140, 120, 100, 85, 75],
            (),
            "incomplete_beat: the cavity begins at 150 ml and ends at 75 ml, with no end-systole",
        ),
        ([150, 60], (Note(Concern.FRAME_ORDER, "why"),), "frames_out_of_order: why"),
    ],
)
def test_only_a_whole_beat_gives_an_ejection_fraction(curve, notes, flag):
    cells = row([{1: volume} for volume in curve], (CAVITY,), notes)
    if flag:
        assert (cells["edv_ml"], cells["ef_percent"], cells["flags"]) == (None, None, flag)
    else:
        assert cells["ef_percent"] == 60
