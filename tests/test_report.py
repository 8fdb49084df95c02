import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from fedlv.anatomy import RIGHT_VENTRICLE, STRUCTURES
from fedlv.cli.display import show_scores
from fedlv.comparison.tables import write_tables
from fedlv.errors import UserError
from fedlv.measures.model_means import pool_models
from fedlv.measures.summaries import summarise_models
from fedlv.report.pages import write_reports
from fedlv.report.score_tables import ScoreSheet
from in_process import BRIEF, run_study
from scored import beat
from support import ROOT, fedlv, load_csv, load_json


def test_the_federations_page_needs_only_what_the_server_received(demo, tmp_path):
    shutil.copy(demo / "results.json", tmp_path)
    fedlv("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert f"{load_json(demo / 'results.json')['overall']['personalized']['lv']['dice']:.3f}" in page
    rounds = len(load_json(demo / "results.json")["rounds"])
    assert all(
        words in page for words in ("research use only", "synthetic phantoms", f"1-{rounds}", "nvflare 2.9")
    )
    assert {source[:10] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image"}


def test_a_sites_first_format_scores_report_and_a_name_like_html_stays_text(demo, tmp_path):
    site = shutil.copytree(demo / "sites/site-1", tmp_path / "site", ignore=shutil.ignore_patterns("cache"))
    first = {
        "phase": "ED",
        "lv_dice": 0.912,
        "lv_hd95_mm": 2.5,
        "lv_oracle_dice": 0.9,
        "lv_ml": 90,
        "reference_ml": 100,
    }
    first |= {"myocardium_dice": 0.834, "myocardium_hd95_mm": 3.0, "myocardium_oracle_dice": 0.8}
    rows = [first | {"model": model, "subject": "<script>$x^$"} for model in ("global", "personalized")]
    stored = {"format_version": 1, "phantom": True, "scans": rows, "reviewed": rows[1:]}
    (site / "scores.json").write_text(json.dumps(stored))
    np.savez(site / "review.npz", np.eye(32, dtype=np.uint8) * np.ones((4, 2, 1, 1), np.uint8))
    (path,) = write_reports(site)
    page = path.read_text()
    assert "<script>" not in page
    assert all(
        words in page for words in ("&lt;script&gt;", "0.912 → 0.912", "0.834 → 0.834", "10.0 (1 of 1)")
    )
    assert page.count("<img") == 3


def test_a_site_with_no_test_subjects_and_its_own_papillary_convention_is_reported(
    small_federation, tmp_path, capsys
):
    sites = shutil.copytree(small_federation, tmp_path / "sites")
    table = sites / "site-1/cases.csv"
    table.write_text(table.read_text().replace(",test", ",validation"))
    with (sites / "site-1/site.yaml").open("a") as config:
        config.write("papillary_muscles: Myocardium\n")
    show_scores(run_study(sites, tmp_path / "run", **BRIEF))
    assert re.search("site-1 +no test subjects", capsys.readouterr().out)
    study, untested, tested = (page.read_text() for page in write_reports(tmp_path / "run"))
    assert "There was no test subject at site-1" in study
    assert ("no test subjects" in untested, "no test subjects" in tested) == (True, False)
    assert "In the labels of site-1, papillary muscles count as myocardium" in study
    assert ("muscles count as myocardium" in untested, "muscles count as myocardium" in tested) == (
        True,
        False,
    )
    assert load_json(tmp_path / "run/global/model.json")["provenance"]["papillary_muscles"] == "mixed"


def test_a_folder_with_no_results_gets_a_message(tmp_path):
    with pytest.raises(UserError, match="finished run"):
        write_reports(tmp_path)


def results_of(sites):
    """The scores in results.json, from each site's scores of single scans."""
    sent = {name: summarise_models(scores, 3) for name, scores in sites.items()}
    sent["all"] = {model: pool_models([each[model] for each in sent.values()]) for model in sent["a"]}
    rows = {
        name: {"global": None} | {model: means.model_dump() for model, means in each.items()}
        for name, each in sent.items()
    }
    return {"overall": rows.pop("all"), "sites": rows, "phantom": False}


def both(subject, **options):
    return beat(subject, model="global", **options) + beat(subject, **options)


def test_a_mean_shows_its_count_and_a_missing_one_its_reason(capsys):
    easy = [score for subject in "pqr" for score in both(subject, esv=52)]
    missed = beat("hard", model="global", esv=0) + beat("hard", esv=90)
    results = results_of({"a": easy + missed, "small": both("p", rv=True)})
    cavity, right = (
        {row[0]: row[1:] for row in table.rows} for table in ScoreSheet.from_results(results).by_structure()
    )
    assert cavity["a"][1:6] == [
        "1 → 0",
        "2.0 → 2.0 (7 of 8)",
        "0.0 → 0.0 (4 of 4)",
        *["2.0 → 2.0 (3 of 4)"] * 2,
    ]
    assert [set(right[name]) for name in ("a", "small", "all scans")] == [
        {"not labelled"},
        *[{"withheld"}] * 2,
    ]
    show_scores(results)
    printed = capsys.readouterr().out
    assert re.search(r"cavity EF error, points +2.0 \(3 of 4\) +2.0 \(3 of 4\)", printed)
    assert "privacy floor" in printed
    show_scores(results_of({"a": [score for score in easy if score.model != "global"]}))
    assert "There is no global model" in capsys.readouterr().out


def test_the_first_formats_results_show_each_models_own_count():
    results = load_json(ROOT / "tests/stored/phantom-results-1.json")
    site, *_ = results["sites"].values()
    site["global"]["ef"] = {"error_points": 1.9, "subjects": 11, "failures": 1}
    site["personalized"]["ef"] = {"error_points": 6.5, "subjects": 11, "failures": 0}
    cavity, _ = ScoreSheet.from_results(results).by_structure()
    assert cavity.rows[0][cavity.header.index("EF error, points")] == "1.9 (10 of 11) → 6.5 (11 of 11)"
    assert "EDV error, ml" not in cavity.header
    for site in results["sites"].values():
        site["global"]["ef"] = site["personalized"]["ef"] = {
            "error_points": None,
            "subjects": 2,
            "failures": None,
        }
    assert "withheld" in ScoreSheet.from_results(results).by_structure()[0].rows[-1]


def test_a_fourth_structure_is_scored_and_shown_with_no_edit(monkeypatch, tmp_path):
    atrium = replace(RIGHT_VENTRICLE, name="la", title="left atrium", value=4)
    monkeypatch.setitem(STRUCTURES._entries, "la", atrium)
    scores = [score for subject in "pqr" for score in both(subject, edv=107, also=["la"])]
    results = results_of({"a": scores})
    assert results["overall"]["global"]["la_edv"]["error_ml"] == 7
    table = ScoreSheet.from_results(results).by_structure()[-1]
    assert (table.title, table.rows[0][4]) == ("Left atrium", "7.0 → 7.0 (3 of 3)")
    write_tables({"Ours": [{"a": scores[:2]}]}, tmp_path, passes=1, phantom=False)
    assert load_csv(tmp_path / "comparison.csv")[0]["la_edv_error"] == "7.0"
