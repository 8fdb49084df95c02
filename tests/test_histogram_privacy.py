"""No fine histogram leaves a site, or is passed on from what an earlier release stored."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedlv.cli.exporting import export_model
from fedlv.histogram import BINS, coarse, histogram_from, quantiles_of
from fedlv.launch.bundle import job_settings, stage_job
from fedlv.learning.package import Model
from fedlv.weights import load_checkpoint
from in_process import BRIEF, run_study
from support import SECOND_RELEASE, load_json, release_environment

QUICK = BRIEF | {"rounds": 1, "fine_tune_epochs": 0}


def histograms_in(value):
    if isinstance(value, list) and len(value) == BINS:
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [each for part in parts for each in histograms_in(part)]


def fine_ones_in(*values):
    return [each for each in histograms_in(list(values)) if not np.allclose(each, coarse(each), atol=1e-12)]


def recorded(sites, out, **settings):
    """A study's results, and the fields of every order and answer."""
    passed = []

    def record(site, order, answer):
        passed.extend([order.fields, (message := answer()).fields])
        return message

    return run_study(sites, out, intercept=record, **settings), passed


@pytest.mark.parametrize("aggregation", ["masked", "plain"])
def test_the_server_gets_quantiles_at_most_and_their_mean_either_way(small_federation, tmp_path, aggregation):
    results, passed = recorded(small_federation, tmp_path, **QUICK, aggregation=aggregation)
    assert not fine_ones_in(results, passed, load_json(tmp_path / "global/model.json"))
    sent = [each["report"]["quantiles"] for each in passed if "quantiles" in each.get("report", {})]
    assert [bool(each) for each in sent] == [aggregation == "plain"] * 2
    assert len(results["histograms"]["before"]) == 2 * (aggregation == "plain")
    own = [load_json(path)["histogram"] for path in tmp_path.glob("sites/*/cache/summary.json")]
    mean = np.mean([histogram_from(quantiles_of(each)) for each in own], axis=0)
    assert np.abs(np.cumsum(results["histograms"]["global"]) - np.cumsum(mean)).max() < 0.05


def test_with_no_matching_nothing_of_the_grey_levels_leaves(small_federation, tmp_path):
    results, passed = recorded(small_federation, tmp_path, **QUICK, matching="none", aggregation="plain")
    assert not histograms_in([results, passed])
    assert not any(each.get("report", {}).get("quantiles") for each in passed)


@pytest.fixture(scope="module")
def stored(small_federation, tmp_path_factory):
    """A masked study that the second release `finished`, and one that it left `half-done`."""
    folder = tmp_path_factory.mktemp("second release")
    script = f"""
import pathlib, shutil
from in_process import run_study
folder = pathlib.Path({str(folder)!r})
def copy(site, order, answer):
    message = answer()
    if (site, order.fields["order"].get("round")) == ("site-1", 2):
        shutil.copytree(folder / "finished", folder / "half-done")
    return message
run_study(pathlib.Path({str(small_federation)!r}), folder / "finished", intercept=copy, **{BRIEF})
"""
    subprocess.run([sys.executable, "-c", script], env=release_environment(SECOND_RELEASE), check=True)
    return folder


def test_a_study_that_it_left_half_done_resumes_and_sends_none_again(stored, small_federation, tmp_path):
    run = shutil.copytree(stored / "half-done", tmp_path / "run")
    assert fine_ones_in(load_checkpoint(run / "server/checkpoint.safetensors")[1])
    results, passed = recorded(small_federation, run, **BRIEF)
    assert (results["resumed_from_round"], [len(each["sites"]) for each in results["rounds"]]) == (1, [2, 2])
    packages = [load_json(path) for path in run.rglob("model.json")]
    assert not fine_ones_in(
        results, passed, packages, load_checkpoint(run / "server/checkpoint.safetensors")[1]
    )
    unbroken = load_json(stored / "finished/results.json")["rounds"][1]["losses"]
    assert results["rounds"][1]["losses"] == pytest.approx(unbroken, rel=0.02)


def test_a_job_and_a_bundle_pass_on_none_of_its_packages(stored, tmp_path):
    package = stored / "finished/global"
    assert fine_ones_in(load_json(package / "model.json"))
    stage_job(
        "personalized",
        job_settings("personalized"),
        tmp_path / "job",
        with_code=False,
        start=Model.load(package),
    )
    export_model(package, tmp_path / "bundle")
    passed = [load_json(path) for path in tmp_path.rglob("model.json")]
    assert len(passed) == 2
    assert not fine_ones_in(passed)
    assert not any("cohorts" in each["provenance"] for each in passed)
