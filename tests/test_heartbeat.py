"""Which series count as one heartbeat."""

import numpy as np
import pytest
from scipy import ndimage

from fedlv.data.images.image import Volume
from fedlv.measures.heartbeat import cine_notes, comes_full_circle, start_notes, trough_notes

BEAT = np.array([98, 96, 91, 87, 83, 81, 80, 80, 80, 81, 81, 82, 84, 86, 88, 92, 97, 100, 100, 99]) * 2.3
EVEN = np.array([150, 146, 132, 112, 92, 76, 66, 62, 66, 78, 96, 112, 122, 126, 128, 130, 132, 136, 144, 149])


def differences_of(frames):
    """The pictures of a beat of 20 frames lie on a loop, so that each phase looks like no other."""
    turns = np.array(frames) * np.pi / 10
    return np.sin((turns[:, None] - turns) / 2) ** 2


def flags(volume, masks, **options):
    return [note.flag for note in cine_notes(volume, masks, **options)]


@pytest.mark.parametrize(
    ("frames", "is_refused"),
    [(range(20), False), (range(14), False), (range(-12, 8), False), (range(6), True), (range(10, 20), True)],
)
def test_a_beat_may_begin_anywhere_or_stop_in_diastole_but_needs_es(frames, is_refused):
    assert [note.cause.endswith("no end-systole") for note in trough_notes(BEAT[frames])] == [
        True
    ] * is_refused


@pytest.mark.parametrize(
    ("curve", "frames", "expected"),
    [
        (EVEN, range(20), []),
        (EVEN, range(-17, 3), []),  # a whole beat that begins in mid-ejection
        (EVEN, range(16), []),  # prospective gating
        (BEAT, range(16), []),
        (EVEN, range(-14, 4), []),  # triggered by the pulse, so ED comes late
        (EVEN, range(-15, 2), ["partial_beat"]),  # it barely passes its peak
        (EVEN, range(3, 19), ["partial_beat"]),
        (EVEN, range(13), ["partial_beat"]),
        (EVEN, range(3, 12), ["incomplete_beat"]),  # cut evenly around ES, so its volumes meet
        (BEAT, range(2, 12), ["incomplete_beat"]),
    ],
)
def test_a_part_of_a_beat_is_refused_and_a_doubtful_one_flagged(curve, frames, expected):
    assert [note.flag for note in start_notes(curve[frames], differences_of(frames))] == expected


def test_equal_volumes_at_its_ends_do_not_close_a_beat():
    assert comes_full_circle(EVEN, differences_of(range(20)))
    assert not comes_full_circle(EVEN[3:12], differences_of(range(3, 12)))


def test_a_still_heart_whose_tissue_fades_is_refused_unless_trigger_times_vouch_for_it(heart):
    volume, masks = heart
    decay = np.exp(-np.arange(4)[:, None, None, None] / np.where(masks[0] == 1, 30, 10))
    echoes, still = Volume(volume.voxels[0] * decay, volume.spacing), masks[[0] * 4]
    assert flags(echoes, still) == ["incomplete_beat"]
    assert flags(echoes, still, is_timed=True) == []


def test_frames_whose_blood_changes_in_brightness_are_no_cine(heart):
    volume, masks = heart
    gains = np.linspace(0.3, 2, len(masks))[:, None, None, None]
    assert flags(Volume(volume.voxels * gains, volume.spacing), masks) == []
    (note,) = cine_notes(Volume(volume.voxels * np.where(masks == 1, gains, 1), volume.spacing), masks)
    assert note.flag == "not_a_cine" and note.spoils_the_beat


def test_frames_whose_tissue_changes_in_contrast_are_no_cine(heart):
    volume, masks = heart
    voxels = volume.voxels.copy()
    voxels[:3] = np.where(masks[:3] == 1, voxels[:3], (700 - voxels[:3]).clip(0))
    assert flags(Volume(voxels, volume.spacing), masks) == ["not_a_cine"]


@pytest.mark.parametrize(("step", "expected"), [(1, []), (2, ["not_a_cine"])])
def test_one_inverted_frame_is_a_spoilt_one_in_a_cine_and_a_map_in_a_short_series(heart, step, expected):
    voxels, masks = heart[0].voxels.copy(), heart[1].copy()
    voxels[6], masks[6] = (700 - voxels[6]).clip(0), 0
    voxels[6][heart[1][4] == 1] = 700
    assert flags(Volume(voxels[::step], heart[0].spacing), masks[::step]) == expected


def test_a_cavity_that_papillary_muscles_fill_in_systole_is_still_a_cine(heart):
    volume, masks = heart
    voxels, core = volume.voxels.copy(), ndimage.binary_erosion(masks == 1, np.ones((1, 1, 5, 5)))
    voxels[2:7][core[2:7]] //= 4
    assert flags(Volume(voxels, volume.spacing), masks) == []
