"""The spreads and cohorts that sites send, and the tables, figures and text that are made of them."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dicom_exports
from drafts import check_every_statement
from fedlv.data.cohort_summary import Equipment
from fedlv.data.images.image import Volume
from fedlv.data.site import open_site
from fedlv.hospital.description import _scanner_of, describe_cohort
from fedlv.launch.bundle import job_names, job_settings
from fedlv.measures.intervals import agreement
from fedlv.measures.model_means import pool_models
from fedlv.measures.summaries import summarise, summarise_models
from fedlv.methods import method_for
from fedlv.migrations.study_results import stored_means
from fedlv.protocol.secure_aggregation import is_masked
from fedlv.report.figures import learning_curves
from fedlv.report.methods_text import aggregation_note
from fedlv.report.pages import write_reports
from fedlv.report.paper import agreements
from scored import beat
from support import ROOT, load_csv, load_json


def site_with(edvs, floor=3, **options):
    return summarise(
        [score for name, edv in enumerate(edvs) for score in beat(str(name), edv=edv, **options)], floor
    )


@given(st.lists(st.lists(st.integers(60, 140), min_size=5, max_size=8), min_size=1, max_size=3))
def test_pooled_intervals_hold_those_of_all_the_subjects_whatever_the_sites_rounding(sites):
    def pooled(floor):
        return next(iter(agreements(pool_models([site_with(each, floor) for each in sites])).values()))

    (bias, exact), (sent, rounded), whole = pooled(1), pooled(3), agreement(np.concatenate(sites) - 100)
    assert bias.subjects == sum(map(len, sites))
    assert (exact.bias.low, exact.upper.high) == pytest.approx((whole.bias.low, whole.upper.high), abs=1e-5)
    allowed = sum(2 * np.std(np.abs(np.subtract(each, 100)), ddof=1) for each in sites) / sent.subjects
    assert abs(rounded.bias.value - whole.bias.value) - 1e-9 <= sent.rounding <= allowed + 1e-9
    for widened, true in zip(vars(rounded).values(), vars(whole).values(), strict=True):
        assert widened.low - 1e-5 <= true.low <= true.high <= widened.high + 1e-5


def test_a_small_bias_is_not_sent_as_zero_and_a_stored_one_gets_its_rounding():
    sent = site_with([101, 99, 102, 98, 112, 88.5]).model_dump()
    assert sent["edv"]["signed"]["mean"] >= sent["edv"]["signed"]["rounding"] > 0
    for errors in (
        [101, 102, 103, 104, 105],
        [99, 98, 97, 96, 95],
    ):  # fedlv 0.2.0 sent these biases as they are
        today = site_with(errors)
        stored = today.model_dump()
        stored["edv"]["signed"] = {"subjects": 5, "mean": np.mean(errors) - 100, "sd": np.std(errors, ddof=1)}
        assert stored_means(stored) == today


def test_the_one_error_of_the_other_sign_cannot_be_worked_out():
    sizes = [3, 5, 2, 8, 1, 6, 4, 7]
    sent = [
        site_with([100 + (-each if each == odd else each) for each in sizes]).errors["edv"] for odd in sizes
    ]
    assert sent[0] == sent[1] == sent[5] == sent[6] == sent[7]  # whether it is -3, -5, -6, -4 or -7


def test_a_spread_needs_two_subjects_more_than_the_floor_and_a_miss_is_not_one():
    # The mean, the absolute mean and the SD of three subjects would give all three values.
    four, five = site_with([90, 95, 104, 120]), site_with([90, 95, 104, 120, 101])
    assert four.errors["edv"].error == 9.75
    assert "sd" not in json.dumps(four.model_dump())
    assert (five.errors["edv"].signed.subjects, five["lv"].dice_spread.subjects) == (5, 5)
    missed = [score for name in "abcd" for score in beat(name)] + beat("e", edv=0, esv=0)
    assert "sd" not in json.dumps(summarise(missed, 3).model_dump())


def test_a_scanner_is_named_in_fixed_words_only(tmp_path):
    files = dicom_exports.classic(Volume(np.ones((1, 1, 8, 8), np.int16), (10, 2, 2)))
    for written, vendor in (("GE MEDICAL SYSTEMS", "GE"), ("Dr Page's magnet", "other")):
        changed = dicom_exports.changed(files, Manufacturer=written, MagneticFieldStrength="2.89362")
        dicom_exports.export(changed, tmp_path / vendor)
        assert _scanner_of(tmp_path / vendor).model_dump() == {"vendor": vendor, "tesla": 3}
    assert [Equipment(tesla=each).tesla for each in ("1,5 T", 15000, 1.494, 0.55)] == [1.5, 1.5, 1.5, 0.55]


def test_a_cohort_is_described_under_the_sites_floor(site):
    with (site / "site.yaml").open("a") as config:
        config.write("scanner: {vendor: siemens healthineers, tesla: 1.5}\n")
    described, strict = (describe_cohort(open_site(site), floor) for floor in (3, 13))
    assert (described.subjects, described.vendors, described.tesla) == (12, ("Siemens",), (1.5,))
    assert (described.pixel_mm.mean, described.slice_mm.mean, described.slice_mm.sd) == (1.6, 10, 0)
    assert (strict.vendors, strict.tesla, strict.pixel_mm) == ((), (), None)


def test_a_study_gives_tables_figures_and_a_draft_and_keeps_an_edited_one(tmp_path):
    results = load_json(ROOT / "tests/stored/phantom-results-1.json")
    cohort = {"subjects": 20, "scans": 40, "vendors": ["GE"], "tesla": [3.0], "slice_mm": None}
    for site in results["sites"].values():
        site["global"] = site["personalized"] = site_with([101, 102, 103, 104, 105]).model_dump()
        site["cohort"] = cohort | {"pixel_mm": {"mean": 1.4, "sd": 0.1}}
    results["rounds"][1] |= {"sites": [], "losses": {}, "validation": {}, "overall": {}}
    (tmp_path / "results.json").write_text(json.dumps(results))
    page, paper = write_reports(tmp_path)[0].read_text(), tmp_path / "paper"
    assert all(words in page for words in ("1.4 ± 0.1", "No update counted in round 2", "had no masking"))
    row = next(row for row in load_csv(paper / "scores.csv") if row["score"] == "edv_error_ml")
    numbers = [float(row[column]) for column in ("subjects", "mean", "sd", "mean_low", "mean_high")]
    assert numbers == pytest.approx([5, 3, 1.581, 1.037, 4.963], abs=1e-3)
    pooled = next(row for row in load_csv(paper / "agreement.csv") if row["site"] == "all scans")
    assert int(pooled["subjects"]) == 5 * len(results["sites"])
    assert float(pooled["bias"]) + float(pooled["rounding"]) == pytest.approx(3)
    assert (
        page.count("<figcaption")
        == page.count("<img")
        == (paper / "captions.txt").read_text().count(".svg: ")
    )
    assert load_csv(paper / "cohorts.csv")[0]["Vendor"] == "GE"
    assert "EDV, ml" in ElementTree.parse(paper / "agreement.svg").getroot().itertext()
    draft = (paper / "methods.txt").read_text()
    assert all(words in draft for words in ("96 x 96", "McMahan", "synthetic phantoms"))
    (paper / "methods.txt").write_text("Our own words.")
    write_reports(tmp_path)
    assert (paper / "earlier-1/methods.txt").read_text() == "Our own words."
    assert (paper / "earlier-1/agreement.svg").read_bytes() == (paper / "agreement.svg").read_bytes()


def test_a_total_names_the_sites_that_it_leaves_out_and_the_models_are_paired(tmp_path):
    results = load_json(ROOT / "tests/stored/phantom-results-1.json")
    about = next(iter(results["sites"].values()))

    def site(subjects):
        scores = [each for at in range(subjects) for each in beat(str(at), model="global", edv=110)]
        scores += [each for at in range(subjects) for each in beat(str(at), edv=109 - at)]
        return about | {model: each.model_dump() for model, each in summarise_models(scores, 3).items()}

    results["sites"] = {
        "large": site(5),
        "small": site(3),
        "tiny": site(2),
        "untested": site(0) | {"global": None},
    }
    results["histograms"] |= {"before": {}, "after": {}}  # as in a masked study
    results["sites"]["tiny"]["test_may_be_seen"] = True
    results["settings"]["sites"] = list(results["sites"])
    results["sites"]["small"]["papillary_muscles"] = "myocardium"
    (tmp_path / "results.json").write_text(json.dumps(results))
    page = write_reports(tmp_path)[0].read_text()
    means, limits, paired = (
        next(
            row
            for row in load_csv(tmp_path / "paper" / name)
            if row["site"] == "all scans" and "edv" in str(row)
        )
        for name in ("scores.csv", "agreement.csv", "differences.csv")
    )
    assert (means["subjects"], means["sites_left_out"], means["sd_sites_left_out"]) == (
        "8",
        "tiny",
        "small, tiny",
    )
    assert limits["sites_left_out"] == paired["sites_left_out"] == "small, tiny"
    assert "-3.00 (-4.99 to -1.01)" in page  # the SD is 1.6, and t with 4 degrees of freedom is 2.776
    for words in (
        "<td>small, tiny</td>",
        "no test subjects",
        "In the labels of small, papillary muscles count as myo",
    ):
        assert words in page
    assert "The row of all scans leaves out small, tiny." in page
    assert "the agreement leave out small, tiny" in page
    assert page.count("Test subjects of tiny may have trained") == 2
    assert "privacy floor is the fewest subjects" in page


@pytest.mark.parametrize(
    ("aggregation", "settings", "words"),
    [
        ("masked", {}, "only their sum"),
        ("plain", {"aggregation": "plain"}, "aggregation=plain"),
        ("plain", {"method": "cyclic"}, "one site trains at a time"),
        ("plain", {"sites": ["a"]}, "a single site"),
        ("plain", {"method": "alone"}, "No update was sent"),
    ],
)
def test_the_report_says_whether_updates_were_masked_and_why_not(aggregation, settings, words):
    stored = {"sites": ["a", "b"], "method": "fedavg"} | settings
    assert words in aggregation_note({"aggregation": aggregation, "settings": stored})


@pytest.mark.parametrize("job", job_names())
def test_every_statement_of_the_drafted_methods_follows_from_the_jobs_own_settings(job):
    settings = job_settings(job, {"sites": ["a", "b"]})
    scores = site_with([101, 102, 103, 104, 105]).model_dump()
    models = {"personalized": scores, "global": scores if method_for(settings).has_global_model else None}
    site = models | {"training_subjects": 7, "structures": settings.structures}
    results = {
        "phantom": True,
        "aggregation": "masked" if is_masked(settings) else "plain",
        "overall": models,
        "sites": {"a": site, "b": site},
        "settings": settings.model_dump(mode="json"),
        "rounds": [{}] * method_for(settings).rounds(),
        "best_round": 2,
        "dropped": {},
        "histograms": {"mean_level": 0.3 if job == "harmofl" else None},
        "versions": {"fedlv": "1.0"},
    }
    check_every_statement(results, trained=14, tested=10)


def test_a_dice_curve_is_a_line_although_only_some_rounds_are_validated():
    scores = {1: {"lv": {"dice": 0.6}}, 2: {}, 3: {"lv": {"dice": 0.9}}}
    rounds = [
        {"number": number, "overall": each, "validation": {}, "losses": {}} for number, each in scores.items()
    ]
    svg = learning_curves(rounds, []).decode()
    assert re.search(r'<path d="M [\d.\s]+L [\d.\s]+" clip-path="[^"]+" style="[^"]*stroke: #000000', svg)
