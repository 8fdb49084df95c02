"""From masks to the scores of a scan, and from those to the means that leave a site."""

import json
import math
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from monai.metrics import compute_hausdorff_distance
from pydantic import ValidationError

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from fedlv.hospital.evaluation import dice, hd95_mm, score_structure
from fedlv.measures.intervals import agreement
from fedlv.measures.model_means import ModelMeans, pool_models
from fedlv.measures.scores import Index, Reading, ScanScore, StructureScore
from fedlv.measures.summaries import summarise, summarise_models
from scored import beat

SPACING = (8.0, 1.5, 1.5)
BLOCK = np.zeros((5, 20, 20), np.uint8)
BLOCK[1:3, 5:15, 5:15] = 1  # 3.6 ml


def beats(subjects, **options):
    return [score for subject in subjects for score in beat(subject, **options)]


def test_dice_and_distance_by_hand():
    reference = BLOCK == 1
    shifted = np.roll(reference, 1, axis=0)
    assert (dice(shifted, reference), hd95_mm(shifted, reference, SPACING)) == (0.5, 8)
    assert (dice(reference & False, reference), hd95_mm(reference & False, reference, SPACING)) == (0, None)


@given(st.data(), array_shapes(min_dims=3, max_dims=3, max_side=6), st.tuples(*[st.floats(0.5, 12)] * 3))
def test_hd95_is_monais(data, shape, spacing):
    # Enlarged, so that the masks have an inside as well as a surface.
    masks = [data.draw(arrays(bool, shape)).repeat(2, 0).repeat(3, 1).repeat(3, 2) for _ in range(2)]
    assume(all(mask.any() for mask in masks))
    pair = (torch.from_numpy(np.pad(mask, 1))[None, None] for mask in masks)
    expected = compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing)
    assert hd95_mm(*masks, spacing) == pytest.approx(float(expected), abs=1e-3)


def test_a_structure_is_scored_only_where_it_is_labelled():
    def score(structure, slices=range(5), ignored=None, label=BLOCK):
        labelled = {"lv": np.isin(range(5), slices)}
        scan = SimpleNamespace(mask=label, spacing=SPACING, labelled=labelled, ignored=ignored)
        found = score_structure(structure, scan, BLOCK)
        return found.dice, found.hd95_mm, found.ml, found.reference_ml

    assert score(CAVITY) == (1, 0, 3.6, 3.6)
    assert score(RIGHT_VENTRICLE) == (None, None, 0, None)
    hidden, corner = np.zeros((2, *BLOCK.shape), bool)
    hidden[2] = corner[:, 0, 0] = True
    half = BLOCK * ~hidden
    assert score(CAVITY, label=half)[0] == pytest.approx(2 / 3)
    assert score(CAVITY, label=half, slices=[0, 1, 3, 4]) == (1, 0, 3.6, None)
    assert score(CAVITY, label=half, ignored=hidden) == (1, 0, 3.6, None)
    assert score(CAVITY, ignored=corner) == (1, 0, 3.6, 3.6)


def test_errors_by_hand_and_a_miss_scores_dice_zero():
    scores = beats("abc", edv=110, esv=44, rv=True, also=["myocardium"]) + beat("d", esv=0)
    sent = summarise(scores, 3).model_dump()
    assert sent["lv"]["dice"] == pytest.approx(0.9 * 7 / 8)
    assert [sent["lv"][key] for key in ("hd95_mm", "hd95_scans", "scans", "failures")] == [2, 7, 8, 1]
    assert [sent["ef"][key] for key in ("error_points", "averaged", "subjects", "failures")] == [10, 3, 4, 1]
    assert [sent[key]["error_ml"] for key in ("edv", "esv", "rv_edv", "rv_esv")] == [7.5, 6, 10, 6]
    assert (sent["mass"]["error_g"], sent["rv_ef"]["error_points"]) == pytest.approx((10.5, 10))


def test_unnamed_phases_are_told_by_the_labels_and_one_phase_gives_what_it_can():
    ed, es = beat("a", edv=40, esv=60)
    frames = [replace(es, phase="frame01"), replace(ed, phase="frame09")]
    assert Index(CAVITY, "EF").readings(frames)["a", ""].model == -50
    only_ed = beat("a", also=["myocardium"])[:1]
    assert not Index(CAVITY, "EF").readings(only_ed)
    assert Index(MYOCARDIUM, "mass").readings(only_ed)["a", ""].reference == 105


def test_each_visit_is_a_reading_but_a_subject_counts_once_towards_the_floor():
    visits = [
        replace(score, phase=f"{score.phase} {year}")
        for year in range(2020, 2026)
        for score in beat("a", esv=year - 1970)
    ]
    assert [each.model for each in Index(CAVITY, "EF").readings(visits).values()] == [50, 49, 48, 47, 46, 45]
    sent = summarise(visits, 3).errors["ef"]
    assert (sent.error, sent.signed, sent.failures, sent.withheld) == (None, None, None, True)


def test_a_right_ventricle_contoured_on_its_own_frame_is_read_there():
    ed, es = beat("a", rv=True)
    own = ScanScore("personalized", "a", "RV_ES", {"rv": StructureScore(dice=0.8, ml=30, reference_ml=40)})
    assert Index(RIGHT_VENTRICLE, "EF").readings([ed, es, own])["a", ""] == Reading(70, 60)
    assert Index(CAVITY, "EF").readings([ed, es, own])["a", ""] == Reading(50, 50)
    assert own.lv_dice == 0.8


def paired(gains, missed=(), also=()):
    shared = [
        each
        for at in range(len(gains))
        for each in beat(str(at), model="global", dice=0.8, esv=50 * (at not in missed))
    ]
    own = [
        each for at, gain in enumerate(gains) for each in beat(str(at), dice=0.8 + gain / 100, edv=100 + gain)
    ]
    return summarise_models([*shared, *own, *also], 3)["personalized"]


def test_the_models_difference_is_paired_and_its_sd_is_rounded_up():
    sent = paired([1, 2, 3, 4, 5])
    assert sent["lv"].dice_minus_global.model_dump() == pytest.approx(
        {"subjects": 5, "mean": 0.03, "sd": 0.016}
    )
    assert sent.errors["edv"].minus_global.model_dump() == pytest.approx(
        {"subjects": 5, "mean": 3, "sd": 1.6}
    )
    assert paired([0] * 5)["lv"].dice_minus_global.sd == 0


def test_the_models_difference_is_withheld_where_few_subjects_make_it():
    for sent in (paired([1, 2, 3, 4]), paired([0, 0, 0, 0, 0, 0, 7]), paired([0, 0, 1, 2, 3, 4])):
        assert (sent["lv"].dice_minus_global, sent.errors["edv"].minus_global) == (None, None)
    assert paired([1, 2, 3, 4, 5, 6], missed=[0])["lv"].dice_minus_global is None
    missed_by_both = beat("x", model="global", edv=0, esv=0) + beat("x", edv=0, esv=0)
    assert paired([1, 2, 3, 4, 5], also=missed_by_both)["lv"].dice_minus_global.subjects == 6


def test_a_model_gains_nothing_by_missing_a_hard_case_and_the_case_stays_private():
    def sent(hard_esv):
        scores = beats("abc", model="global", esv=53) + beat("hard", model="global", esv=0)
        return summarise_models(scores + beats("abc", esv=52) + beat("hard", esv=hard_esv), 3)

    shared, own = (sent(90)[model].errors["ef"] for model in ("global", "personalized"))
    assert (shared.error, shared.averaged, shared.subjects, shared.failures) == (3, 3, 4, 1)
    assert (own.error, own.averaged, own.subjects, own.failures) == (2, 3, 4, 0)
    assert sent(90)["personalized"]["lv"].hd95_scans == 7
    assert sent(90) == sent(70)  # so no arithmetic on the message can give that patient's error


def test_each_mean_is_withheld_by_its_own_count_of_subjects():
    few = summarise(beats("ab"), 3)
    assert (few["lv"].dice, few["lv"].failures, few.errors["ef"].error, few.oracle_crop["lv"].dice) == (
        None,
    ) * 4
    partly = summarise(beats("ab", rv=True) + beat("c", edv=0, esv=0), 3)
    assert (partly["lv"].dice, partly["lv"].hd95_mm, partly["rv"].dice) == (pytest.approx(0.6), None, None)
    assert pool_models([few, partly])["lv"] == partly["lv"]
    why = [(part.withheld, part.learnt) for part in (few["lv"], few["rv"], few["myocardium"])]
    assert why == [(True, True), (False, True), (False, False)]


def test_misses_are_not_counted_where_that_would_give_one_patients_dice():
    lone = summarise(beat("a", dice=0.87) + beats("bc", edv=0, esv=0), 3)
    assert lone["lv"].dice == pytest.approx(0.29)
    assert {part.failures for part in (lone["lv"], *lone.errors.values())} == {None}
    assert pool_models([lone, summarise(beats("abc"), 3)])["lv"].failures is None  # not a false 0
    assert summarise(beats("abc", edv=0, esv=0), 3)["lv"].failures == 6


@given(st.lists(st.lists(st.integers(0, 90), min_size=3, max_size=6), min_size=1, max_size=4))
def test_overall_is_the_mean_over_all_sites_and_survives_the_wire(sites):
    scores = [
        [
            score
            for name, esv in enumerate([*esvs, 1, 2, 3, 4, 5])
            for score in beat(f"{site}/{name}", esv=esv)
        ]
        for site, esvs in enumerate(sites)
    ]
    sent = [ModelMeans.model_validate(json.loads(summarise(each, 3).model_dump_json())) for each in scores]
    pooled, whole = pool_models(sent).model_dump(), summarise([*chain(*scores)], 3).model_dump()
    for key in ("lv", "ef", "edv", "esv"):
        # Each site rounds its bias, and a missed scan gives a subject's HD95 less weight.
        for part in whole[key].keys() - {"signed", "hd95_spread"}:
            assert pooled[key][part] == pytest.approx(whole[key][part], abs=1e-9)


@pytest.mark.parametrize(
    "addition",
    [
        {"Smith": {"dice": 0.5}},
        {"ef": {"error_ml": 1}},
        {"edv": {"error_ml": 1e300}},
        {"lv": {"hd95_mm": math.nan}},
        {"lv": {"scans": 2, "failures": 3}},
        {"ef": {"subjects": 10**12}},
        {"ef": "Smith"},
    ],
)
def test_the_message_holds_only_bounded_numbers_under_known_names(addition):
    with pytest.raises(ValidationError):
        ModelMeans.model_validate(summarise(beats("abc"), 3).model_dump() | addition)


def test_a_stored_row_opens_with_or_without_the_later_columns():
    score = beat("a", rv=True)[0]
    assert ScanScore.from_row(json.loads(json.dumps(score.row()))) == score
    first = {
        "model": "global",
        "subject": "a",
        "phase": "ED",
        "lv_dice": 0.9,
        "lv_ml": 90,
        "reference_ml": 100,
    }
    assert ScanScore.from_row(first).structures == {"lv": StructureScore(dice=0.9, ml=90, reference_ml=100)}


def test_limits_of_agreement_by_hand():
    found = agreement([1, 2, 3, 4, 5])  # the SD is 1.581, and t with 4 degrees of freedom is 2.776
    assert (found.bias.low, found.bias.value, found.bias.high) == pytest.approx((1.037, 3, 4.963), abs=1e-3)
    assert (found.upper.value, found.upper.high) == pytest.approx((6.099, 9.720), abs=2e-3)
    assert (agreement([4]).bias.low, agreement([4]).lower) == (None, None)
