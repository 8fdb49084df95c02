"""Clean-up, the base, smoothing and confidence on drawn stacks, and the whole segmenter on phantoms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fedlv.anatomy import structures_named
from fedlv.data.images.image import Volume
from fedlv.data.phantoms import save_nifti
from fedlv.data.site import open_site
from fedlv.files import read_json, write_json
from fedlv.hospital.evaluation import dice, score_beat
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box
from fedlv.learning.loss import with_unlabelled_from
from fedlv.learning.package import Model
from fedlv.learning.rules import Rules
from fedlv.measures.heartbeat import frame_differences
from fedlv.measures.quality import stack_flags
from fedlv.prediction import Predictor
from fedlv.segmentation.cleanup import rim_of, to_mask
from fedlv.segmentation.confidence import Support
from fedlv.segmentation.ends import trim_base
from fedlv.segmentation.probabilities import Probabilities
from fedlv.segmentation.search import find_cavity
from fedlv.segmentation.segmenter import Segmenter
from fedlv.segmentation.smoothing import Smoothing, keep_sides
from fedlv.segmentation.views import Looks
from fedlv.settings import Settings

ALL = structures_named(["lv", "myocardium", "rv"])
ROWS, COLUMNS = np.mgrid[-50:50, -50:50]


def ring(radius, *, closed=1.0, rv=0):
    """A slice whose wall surrounds the `closed` share of its cavity."""
    distance, turn = np.hypot(ROWS, COLUMNS), (np.arctan2(ROWS, COLUMNS) + np.pi) / (2 * np.pi)
    mask = 3 * (np.hypot(ROWS, COLUMNS - 35) < rv).astype(np.uint8)
    mask[(distance < radius + 7) & (turn <= closed) & (radius > 0)] = 2
    mask[distance < radius] = 1
    return mask


def shares_of(mask):
    return np.stack([mask == value for value in (1, 2, 3)], axis=-3).astype(np.float32)


def cleaned(mask):
    return to_mask(shares_of(mask), ALL, ALL)


def test_crumbs_go_and_a_small_gap_in_the_wall_closes_but_the_outflow_tract_stays_open():
    drawn = np.stack([ring(20, closed=0.5), ring(20, closed=0.95, rv=12), ring(20, rv=12), ring(10), ring(0)])
    drawn[3, 66:69, 49:52], drawn[2, 30:32, 84:86], drawn[1, 30:40, 84:86] = 1, 3, 3
    drawn[4, 45:55, 45:55] = drawn[4, :3, :3] = 2
    mask = cleaned(drawn)
    assert np.array_equal(mask[0], drawn[0])
    assert (mask[1][rim_of(mask == 1)[1]] == 2).all()
    assert np.array_equal(mask[2], ring(20, rv=12))
    assert np.array_equal(mask[3] == 1, ring(10) == 1)
    assert np.count_nonzero(mask[4]) == 100  # the apical cap


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5, 1), (1, 3, 5), (1, 9, 9)])
def test_of_voxels_as_scattered_as_can_be_one_is_kept(shape):
    drawn = np.zeros(shape, np.uint8)
    drawn[:, ::2, ::2] = 1
    assert np.count_nonzero(cleaned(drawn) == 1) == 1


@given(st.integers(0, 1000))
def test_each_slice_has_one_cavity_with_no_hole_and_no_wall_apart_from_it(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(4, 4, 24, 24)), (0, 0, 2, 2))
    for mask in to_mask(torch.tensor(30 * noise).softmax(dim=1)[:, 1:].numpy(), ALL, ALL):
        if (cavity := mask == 1).any():
            assert ndimage.label(cavity)[1] == ndimage.label(cavity | (mask == 2))[1] == 1
            assert np.array_equal(ndimage.binary_fill_holes(cavity), cavity)


def test_spoilt_slices_do_not_halve_a_heart():
    drawn = np.stack([ring(radius) for radius in (22, 21, 20, 0, 0, 14, 10)])
    assert np.array_equal(cleaned(drawn), drawn)


def trimmed(frames, direction):
    """Each frame is a list of slices from the apex, each a mask and its probability."""
    masks = np.array([[mask for mask, _ in frame[::direction]] for frame in frames])
    levels = np.array([[level for _, level in frame[::direction]] for frame in frames])
    rule = Preprocessing(crop_size=96, spacing_mm=1)
    description = Model.trained_with(Settings(), {}, rule, learnt=Settings().structures).description
    trim_base(masks, shares_of(masks) * levels[..., None, None, None], description)
    return masks[:, ::direction]


BODY = [(ring(radius, rv=6), 0.95) for radius in (4, 8, 11, 13, 14, 15)]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ((ring(15, rv=6), 0.9), [1, 2, 3]),
        ((ring(15, closed=0.5, rv=6), 0.6), [1, 2]),
        ((ring(20, rv=6), 0.9), [3]),  # it has taken in the atrium
    ],
)
def test_a_flaring_cavity_or_an_unsure_right_ventricle_is_past_the_base(last, kept, direction):
    (mask,) = trimmed([[*BODY, last]], direction)
    assert np.unique(mask[-1])[1:].tolist() == kept
    assert np.array_equal(mask[:-1], [each for each, _ in BODY])


def test_a_model_that_is_vague_everywhere_keeps_its_last_slice():
    assert trimmed([[(mask, 0.3) for mask, _ in BODY]], 1)[0, -1].max() == 3


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("level", "kept"), [(0.6, False), (0.9, True)])
def test_a_beat_ends_where_its_wall_is_open_and_unsure_in_diastole(level, kept, direction):
    smaller = [(ring(radius), 0.95) for radius in (2, 5, 8, 9, 10, 11)]
    aorta, outflow = (ring(7), 0.95), (ring(10, closed=0.4), level)
    masks = trimmed([[*BODY, outflow, aorta]] * 3 + [[*smaller, aorta, aorta]] * 9, direction)
    assert (masks == 1).any(axis=(2, 3)).tolist() == [[True] * 6 + [kept] * 2] * 12


def smoothed(masks):
    """One slice's frames."""
    differences = frame_differences(Volume(masks[:, None], (10, 1, 1)))
    smoothing = Smoothing(np.count_nonzero(masks == 1, axis=(1, 2)), differences, Rules())
    shares = smoothing.averaged(ndimage.gaussian_filter(shares_of(masks), (0, 0, 1, 1)))
    return smoothing.resized(to_mask(shares, ALL, ALL), shares, ALL)


@given(st.integers(20, 35), st.floats(0.15, 0.5), st.sampled_from([0.8, 1]))
def test_smoothing_keeps_the_volumes_at_ed_and_es(frames, shortening, covered):
    radii = 18 * (1 - shortening * np.sin(np.pi * covered * np.arange(frames) / frames) ** 2)
    masks = np.stack([ring(radius) for radius in radii])
    before, after = (np.count_nonzero(each == 1, axis=(1, 2)) for each in (masks, smoothed(masks)))
    assert np.abs(after - before).max() < 0.03 * before.max()


def test_neighbours_restore_a_lost_right_ventricle_and_ignore_a_failed_frame():
    masks = np.stack([ring(16, rv=10)] * 25)
    masks[5], masks[15] = ring(16), 0
    result = smoothed(masks)
    assert dice(result[5] == 3, masks[4] == 3) > 0.9
    assert not result[15].any() and dice(result[14] == 1, masks[14] == 1) > 0.99


@pytest.mark.parametrize(("threshold", "is_drawn"), [(0.4, True), (0.5, False)])
def test_a_cines_right_ventricle_is_drawn_from_its_own_threshold(segmenter, monkeypatch, threshold, is_drawn):
    masks = np.stack([[ring(16, rv=10)]] * 12)
    sums = shares_of(masks) * np.float32([1, 1, 0.45])[:, None, None]
    monkeypatch.setattr(segmenter, "rules", Rules(rv_threshold=threshold))
    drawn = np.zeros_like(masks)
    segmenter._draw(drawn, Looks((), sums, np.ones((12, 100, 100), np.float32)), Volume(masks, (10, 1, 1)))
    assert np.array_equal(drawn, masks * (is_drawn | (masks != 3)))


def test_ventricles_that_swap_in_a_few_frames_are_put_back():
    shares = shares_of(np.stack([ring(16, rv=10)] * 12))
    swapped = shares.copy()
    swapped[4:7] = shares[4:7, ::-1]
    keep_sides(swapped[:, 0], swapped[:, 2])
    assert np.array_equal(swapped, shares)


def test_confidence_is_the_expected_dice():
    regions = np.arange(100).reshape(10, 10) < np.reshape([90, 10], (1, 2, 1, 1))
    support = Support.of(np.reshape([1, 0.6], (2, 1, 1)) * regions, regions)
    assert support.by_slice[0] == pytest.approx([1, 0.75])
    assert support.by_frame == pytest.approx([2 * 96 / 196])


def test_a_short_ventricle_misses_its_base_unless_the_right_ventricle_descends_in_systole():
    fullest = np.stack([ring(radius, rv=14) for radius in (24, 24, 21, 17, 10)])
    emptiest = np.stack([ring(radius, rv=14) for radius in (18, 18, 15, 11, 4)])
    assert stack_flags(fullest, (10, 1, 1), emptiest) == ["misses_base"]
    emptiest[:2] = ring(14, closed=0.4), ring(18)
    assert stack_flags(fullest, (10, 1, 1), emptiest) == []


def test_a_teacher_shares_out_only_what_the_labels_leave():
    logits = torch.tensor([0.1, 0.5, 0.3, 0.1]).log().view(1, 4, 1, 1).expand(2, 4, 1, 1)
    targets = torch.tensor([[0.5, 0, 0], [0.5, 0.2, 0]]).view(2, 3, 1, 1)
    filled = with_unlabelled_from(logits, targets, torch.tensor([[True, False, False], [True] * 3]))
    assert filled.flatten().tolist() == pytest.approx([0.5, 0.3, 0.1, 0.5, 0.2, 0])


@given(st.floats(20, 76), st.floats(20, 76), st.floats(0.6, 1.3))
def test_a_view_that_is_moved_and_scaled_reads_the_same_from_its_own_part_of_the_image(row, column, scale):
    image = np.random.default_rng(0).random((1, 150, 170))
    crop = Preprocessing(crop_size=96, spacing_mm=1.4).window((60, 110), (8, 1.1, 1.7), content_box(image))
    view = crop.around((row, column), scale)
    assert view.to_image((47.5, 47.5)) == pytest.approx(crop.to_image((row, column)))
    part = view.reach()
    np.testing.assert_allclose(view.within(part).sample(image[(..., *part)]), view.sample(image), atol=1e-5)


@pytest.fixture(scope="module")
def segmenter(demo):
    return Segmenter(Model.load(demo / "global"), torch.device("cpu"))


def test_a_childs_heart_is_found_and_outlined(segmenter, heart):
    volume, masks = heart
    found = segmenter.segment(Volume(volume.voxels[:1], tuple(np.multiply(volume.spacing, 0.6))))
    assert dice(found.mask[0] == 1, masks[0] == 1) > 0.9


def test_an_infants_heart_is_found(segmenter, heart):
    volume, masks = heart
    infant = Volume(volume.voxels[4:5], tuple(np.multiply(volume.spacing, (0.7, 0.36, 0.36))))
    assert dice(segmenter.segment(infant).mask[0] == 1, masks[4] == 1) > 0.85


def test_one_noisy_frame_lowers_the_confidence(segmenter, heart):
    pair, spacing = heart[0].voxels[[0, 4]].astype(np.float32), heart[0].spacing
    assert segmenter.segment(Volume(pair, spacing)).support[ALL[0]].by_frame.min() > Rules().sure_lv
    pair[1] += np.random.default_rng(0).normal(0, 0.4 * pair.max(), pair[1].shape)
    assert segmenter.segment(Volume(pair, spacing)).support[ALL[0]].by_frame.min() < Rules().sure_lv


def test_one_noisy_frame_does_not_move_the_search(demo, heart):
    model, (volume, masks) = Model.load(demo / "global"), heart
    pair = volume.voxels[[0, 4]].astype(np.float32)
    pair[1] += np.random.default_rng(0).normal(0, 0.4 * pair.max(), pair[1].shape)
    network = Probabilities(model.description.network, model.weights, torch.device("cpu"))
    centre = find_cavity(model.description, network, Volume(pair, volume.spacing), content_box(pair))
    assert centre == pytest.approx(cavity_centre(masks[0]), abs=3)


def test_scoring_segments_the_cine_that_predict_does_and_a_mask_elsewhere_is_a_miss(
    demo, segmenter, heart, tmp_path
):
    volume, masks = heart
    save_nifti(volume.voxels, volume.spacing, tmp_path / "cine.nii")
    save_nifti(masks[0], volume.spacing, tmp_path / "ED.nii")
    save_nifti(np.roll(masks[4], 50, axis=1), volume.spacing, tmp_path / "ES.nii")
    rows = "subject,phase,image,label,frame\np,ED,cine.nii,ED.nii,0\np,ES,cine.nii,ES.nii,4\n"
    (tmp_path / "cases.csv").write_text(rows)
    (tmp_path / "site.yaml").write_text("labels: {lv: 1, myocardium: 2, rv: 3}\n")
    site = open_site(tmp_path)
    (beat,) = site.reader().beats(site.scans)
    (right, elsewhere), scored = score_beat("global", segmenter, beat, oracle_crop=False)
    assert np.array_equal(scored, Predictor(demo / "global")(tmp_path / "cine.nii").mask[[0, 4]])
    assert right["lv"].dice > 0.9
    assert (elsewhere["lv"].dice, elsewhere["lv"].hd95_mm, elsewhere["lv"].ml) == (0, None, None)


def test_a_package_of_format_2_opens_with_its_checksum_and_keeps_its_right_ventricles_size(demo, tmp_path):
    model = Model.load(demo / "global")
    Model(
        model.description, model.weights, {f"referee/{key}": each for key, each in model.weights.items()}
    ).save(tmp_path)
    stored = read_json(tmp_path / "model.json") | {"format_version": 2, "search": {"rival": 0.6}, "base": {}}
    del stored["rules"]
    write_json(tmp_path / "model.json", stored)
    opened = Model.load(tmp_path)
    assert (opened.checksum(), opened.description.rules) == (
        stored["weights_sha256"],
        Rules(rv_threshold=0.5),
    )
    assert opened.weights.keys() == model.weights.keys()
