"""Clean-up, the ventricle's base, the confidence and the flags on drawn stacks, and the views on phantoms."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fedlv.anatomy import structures_named
from fedlv.data.images.volume import Volume
from fedlv.data.phantoms import Scanner, beating_heart
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box
from fedlv.learning.loss import with_unlabelled_from
from fedlv.learning.network import build_network, get_weights
from fedlv.learning.package import BaseRules, Model, SearchRules
from fedlv.measures.accuracy import dice
from fedlv.measures.quality import SURE, contrast_flags, stack_flags
from fedlv.segmentation.cleanup import rim_of, to_mask
from fedlv.segmentation.ends import beyond_a_chamber, beyond_the_ventricle
from fedlv.segmentation.evidence import Evidence
from fedlv.segmentation.search import HeartSearch
from fedlv.segmentation.segmenter import Segmentation, Segmenter
from fedlv.segmentation.views import Views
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


def cleaned(mask):
    return to_mask(np.stack([mask == value for value in (1, 2, 3)], axis=1).astype(np.float32), ALL, ALL)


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


@given(st.integers(0, 1000))
def test_each_slice_has_one_cavity_with_no_hole_and_no_wall_apart_from_it(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(4, 4, 24, 24)), (0, 0, 2, 2))
    for mask in to_mask(torch.tensor(30 * noise).softmax(dim=1)[:, 1:].numpy(), ALL, ALL):
        if (cavity := mask == 1).any():
            assert ndimage.label(cavity)[1] == ndimage.label(cavity | (mask == 2))[1] == 1
            assert np.array_equal(ndimage.binary_fill_holes(cavity), cavity)


def evidence_of(*frames):
    """Each frame is a list of slices, each a mask and the probability of its cavity."""
    masks = np.array([[mask for mask, _ in frame] for frame in frames])
    levels = np.array([[level for _, level in frame] for frame in frames])[..., None, None]
    return Evidence(*np.swapaxes(list(map(Evidence.of, (masks == 1) * levels, masks)), 0, 1))


BODY = [(ring(radius), 0.95) for radius in (6, 12, 17, 20, 22, 23)]
SOUND, ATRIUM, NOTHING = (ring(23), 0.95), (ring(23, closed=0.3), 0.6), (ring(0), 0)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("basal", "kept"),
    [
        ([SOUND, SOUND], 2),
        ([SOUND, ATRIUM], 1),
        ([(ring(23, closed=0.6), 0.9)], 1),  # open towards the aorta, but clear
        ([(ring(17, closed=0.5), 0.6)], 1),  # the base fills only part of its slice
        ([(ring(23, closed=0.6), 0.9), (ring(15), 0.75)], 1),  # past the valve
        ([NOTHING, (ring(23), 0.75)], 2),  # a missing slice is no valve
        ([ATRIUM, SOUND], 2),  # a spoilt slice does not end the ventricle
        ([(ring(25), 0.7)], 0),  # wider than the slice below, and not sure
        ([(ring(25), 0.8)], 1),
        ([(ring(33), 0.8)], 0),  # it has taken in the atria
    ],
)
def test_the_ventricle_ends_where_its_wall_opens_and_the_network_doubts(basal, kept, direction):
    beyond = beyond_the_ventricle(evidence_of((BODY + basal)[::direction]), BaseRules(), 10)[0, ::direction]
    assert beyond.tolist() == [False] * (len(BODY) + kept) + [True] * (len(basal) - kept)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("apical", "dropped"),
    [
        ([(ring(8, closed=0.2), 0.7), (ring(2), 0.5)], [0]),
        ([(ring(8), 0.7), (ring(2), 0.5)], []),  # it has a wall
        ([(ring(8, closed=0.2), 0.7), NOTHING], []),  # a missing slice is no apex
        ([NOTHING, (ring(4, closed=0.2), 0.7)], []),
    ],
)
def test_a_bare_outline_past_the_apex_is_dropped(apical, dropped, direction):
    beyond = beyond_the_ventricle(evidence_of((apical + BODY)[::direction]), BaseRules(), 10)[0, ::direction]
    assert np.flatnonzero(beyond).tolist() == dropped


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("levels", "dropped"),
    [
        ([0.5, 0.9, 0.9, 0.9, 0.9, 0.6], [5]),  # the base, and never the apex
        ([0.9, 0.9, 0.9, 0.9, 0.9, 0.7], []),
        ([0.6] * 6, []),  # vague everywhere
    ],
)
def test_the_right_ventricle_loses_a_doubtful_basal_slice(levels, dropped, direction):
    right = evidence_of([(ring(12), level) for level in levels][::direction])
    beyond = beyond_a_chamber(right, evidence_of(BODY[::direction]), BaseRules())[0, ::direction]
    assert np.flatnonzero(beyond).tolist() == dropped


def test_a_cine_is_measured_on_frames_that_had_every_view(demo, monkeypatch):
    volume, _ = beating_heart(Scanner(), [100, 0], np.arange(12) / 12)
    segmenter = Segmenter(Model.load(demo / "global"), torch.device("cpu"))
    found = segmenter.segment(volume).mask
    monkeypatch.setattr(Views, "first", Views.averaged)
    thorough = segmenter.segment(volume).mask
    curve = np.count_nonzero(found == 1, axis=(1, 2, 3))
    same = [np.array_equal(*pair) for pair in zip(found == 1, thorough == 1, strict=True)]
    assert same[curve.argmax()] and same[curve.argmin()] and not all(same)
    assert dice(found == 1, thorough == 1) > 0.97


def test_a_referee_ends_the_ventricle_at_an_open_slice_that_the_model_itself_is_sure_of():
    evidence = evidence_of([*BODY, (ring(22), 0.85), (ring(20, closed=0.6), 0.85), (ring(15), 0.85)])
    assert not beyond_the_ventricle(evidence, BaseRules(), 10).any()
    beyond = beyond_the_ventricle(
        evidence, BaseRules(), 10, lambda frame, slices: np.where(slices < 8, 0.3, 0.9)
    )
    assert np.flatnonzero(beyond).tolist() == [7, 8]


def test_a_referee_leaves_the_last_slice_in_systole_to_the_site():
    def refuses(frame, slices):
        return np.zeros(len(slices))

    outflow, smaller = (
        (ring(20, closed=0.6), 0.85),
        [(ring(radius), 0.95) for radius in (3, 8, 13, 16, 18, 19)],
    )
    for frames in ([[*smaller, outflow]], [[*BODY, SOUND], [*smaller, outflow]]):
        assert not beyond_the_ventricle(evidence_of(*frames), BaseRules(), 10, refuses).any()
    pair = evidence_of([*BODY, outflow], [*smaller, outflow])
    assert beyond_the_ventricle(pair, BaseRules(), 10, refuses)[:, -1].all()


def test_a_package_keeps_its_referee_and_its_segmenter_asks_it(demo, heart, tmp_path):
    model, volume = Model.load(demo / "global"), Volume(heart[0].voxels[[0, 4]], heart[0].spacing)
    strict = model.description.model_copy(update={"base": BaseRules(refereed_below=1)})
    blind = {name: values * ("output_block" not in name) for name, values in model.weights.items()}
    slices = []
    for referee in ({}, model.weights, blind):
        Model(strict, model.weights, referee).save(tmp_path)
        found = Segmenter(Model.load(tmp_path), torch.device("cpu")).segment(volume)
        slices.append((found.mask == 1).any(axis=(0, 2, 3)).sum())
    assert slices[0] == slices[1] > slices[2]


def test_the_base_neither_flickers_nor_rises_in_systole():
    smaller = [(ring(radius), 0.95) for radius in (3, 8, 13, 16, 18, 19)]
    frames = [[*BODY, SOUND, ATRIUM]] * 3 + [[*smaller, SOUND, SOUND]] * 9
    frames[6] = [*smaller, ATRIUM, NOTHING]
    beyond = beyond_the_ventricle(evidence_of(*frames), BaseRules(), 10)
    assert beyond[:, -1].all()
    assert not beyond[:, :-1].any()


def test_confidence_falls_with_the_probabilities_and_with_an_open_wall():
    evidence = evidence_of([(ring(20), 1)], [(ring(20), 0.6)], [(ring(20, closed=0.25), 1)])
    assert evidence.confidence(has_wall=True) == pytest.approx([1, 0.75, 0.5], abs=0.02)
    assert evidence.confidence(has_wall=False) == pytest.approx([1, 0.75, 1])


def test_a_small_walled_cavity_is_more_like_the_ventricle_than_a_large_bare_one():
    assert evidence_of([(ring(10), 0.9)]).likeness > evidence_of([(ring(25, closed=0.2), 0.9)]).likeness


@pytest.mark.parametrize(
    ("filled", "confidence", "accepted"), [(5, 0.85, True), (2, 0.85, False), (5, 0.6, False)]
)
def test_a_faint_cavity_on_half_the_slices_passes_if_it_is_convincing(
    segmenter, filled, confidence, accepted
):
    mask = np.array([[ring(12)] * filled + [ring(0)] * (10 - filled)])
    assert segmenter._search.accepts(mask, 0.68, confidence, (10, 1, 1)) == accepted


def test_a_short_ventricle_misses_its_base_only_if_the_stack_ends_on_a_mid_ventricular_slice():
    fullest = np.stack([ring(radius, rv=14) for radius in (24, 24, 21, 17, 10)])
    emptiest = np.stack([ring(radius, rv=14) for radius in (18, 18, 15, 11, 4)])
    assert stack_flags(fullest, (10, 1, 1), emptiest) == ["misses_base"]
    emptiest[0] = ring(14, closed=0.4)
    assert stack_flags(fullest, (10, 1, 1), emptiest) == []


def test_frames_whose_blood_changes_in_brightness_are_no_cine(heart):
    volume, masks = heart
    gains = np.linspace(0.3, 2, len(masks))[:, None, None, None]
    assert contrast_flags(volume.voxels * gains, masks) == []
    assert contrast_flags(volume.voxels * np.where(masks == 1, gains, 1), masks) == ["not_a_cine"]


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


def test_an_infants_heart_is_found_only_by_magnifying_it(demo, heart):
    model, (volume, masks) = Model.load(demo / "global"), heart
    infant = Volume(volume.voxels[4:5], tuple(np.multiply(volume.spacing, (0.7, 0.36, 0.36))))
    scores = []
    for rules in (SearchRules(), SearchRules(magnification=1)):
        package = Model(model.description.model_copy(update={"search": rules}), model.weights)
        found = Segmenter(package, torch.device("cpu")).segment(infant)
        scores.append(dice(found.mask[0] == 1, masks[4] == 1))
    assert scores[0] > max(0.85, scores[1] + 0.02)


@pytest.mark.parametrize(
    ("first", "radii", "confidence", "magnified"),
    [
        (14, [14] * 4, 0.95, True),
        (14, [14] * 4, 0.75, False),
        (18, [18] * 4, 0.95, False),  # 50 mm wide with its wall
        (0, [30] * 4, 0.7, True),
        (0, [9, 9, 0, 0], 0.8, False),  # a vessel
    ],
)
def test_a_magnified_result_replaces_only_a_small_heart_or_none(
    segmenter, monkeypatch, first, radii, confidence, magnified
):
    plain = Segmentation(np.array([[ring(first)] * 4]), confidence=0.8 * bool(first))
    enlarged = Segmentation(np.array([[*map(ring, radii)]]), confidence=confidence)
    monkeypatch.setattr(Segmenter, "_find", lambda self, volume, content, by=1: enlarged if by > 1 else plain)
    found = segmenter.segment(Volume(np.zeros((1, 4, 100, 100)), (10, 1, 1)))
    assert found is (enlarged if magnified else plain)


def test_only_a_network_that_sees_hearts_in_black_is_given_no_retries(demo, segmenter):
    trained = Model.load(demo / "global")
    fresh = Model(trained.description, get_weights(trained.description.network.build()))
    assert segmenter._description == trained.description
    assert Segmenter(fresh, torch.device("cpu"))._description.search.magnification == 1


def test_one_noisy_frame_lowers_the_confidence(segmenter, heart):
    volume = heart[0]
    pair = volume.voxels[[0, 4]].astype(np.float32)
    assert segmenter.segment(Volume(pair, volume.spacing)).confidence > SURE
    pair[1] += np.random.default_rng(0).normal(0, 0.4 * pair.max(), pair[1].shape)
    assert segmenter.segment(Volume(pair, volume.spacing)).confidence < SURE


def test_of_two_rivals_the_one_with_a_right_ventricle_is_the_heart(monkeypatch):
    settings = Settings(channels=(8, 8, 8))
    weights = get_weights(build_network(settings.network, settings.channels, 3))
    rule = Preprocessing(crop_size=96, spacing_mm=1)
    model = Model.trained_with(settings, weights, rule, learnt=settings.structures)
    stacks = {(30.0, 30.0): ring(16), (60.0, 60.0): ring(12, rv=12)}

    def drawn(description, network, volume, crop):
        mask = np.array([stacks[tuple(np.rint(crop.to_image([(crop.shape[0] - 1) / 2] * 2)))]] * 6)
        shares = np.float32(mask[:, None] == np.arange(1, 4)[:, None, None])
        seen = np.ones((100, 100), bool)
        return SimpleNamespace(box=np.s_[:, :], seen=seen, is_cine=False, averaged=lambda frame: shares)

    monkeypatch.setattr("fedlv.segmentation.segmenter.Views", drawn)
    monkeypatch.setattr(HeartSearch, "likely_centres", lambda self, volume, content: [[*stacks]])
    found = Segmenter(model, torch.device("cpu")).segment(Volume(np.zeros((1, 6, 100, 100)), (10, 1, 1)))
    assert np.array_equal(found.mask[0, 0], ring(12, rv=12))


def test_a_rejected_look_alike_does_not_hide_the_heart(segmenter, heart, monkeypatch):
    volume, masks = heart
    places = [[(3.0, 3.0)], [(3.0, 150.0), cavity_centre(masks[0])]]
    monkeypatch.setattr(HeartSearch, "likely_centres", lambda self, volume, content: places)
    found = segmenter.segment(Volume(volume.voxels[:1], volume.spacing)).mask[0]
    assert dice(found == 1, masks[0] == 1) > 0.85
