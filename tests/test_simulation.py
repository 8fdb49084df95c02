"""Whole studies in NVFlare's simulator."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedlv.launch.bundle import job_settings
from fedlv.learning.package import Model
from small_sites import write_small_sites
from support import ROOT, TINY, fedlv, load_csv, load_json, sets, weights_of


def stock_simulator(sites, job, workspace, clients):
    command = [
        sys.executable,
        "-m",
        "nvflare.cli",
        "simulator",
        job,
        "-w",
        workspace,
        "-c",
        clients,
        "-t",
        str(len(clients.split(","))),
    ]
    env = os.environ | {"FEDLV_SITES": str(sites), "HOME": str(workspace.parent)}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=400)


def test_the_demo_learns_and_leaves_what_the_contract_names(demo):
    results = load_json(demo / "results.json")
    assert results["phantom"]
    assert results["resumed_from_round"] == 0
    assert results["overall"]["personalized"]["lv"]["dice"] >= 0.85
    assert results["overall"]["global"]["lv"]["scans"] == 18
    assert results["sites"]["site-3"]["global"]["myocardium"]["dice"] is None
    assert all(each["sites"] == ["site-1", "site-2", "site-3"] for each in results["rounds"])
    assert len(weights_of(demo)) == 4
    kinds = [row["kind"] for row in load_csv(demo / "sites/site-1/ledger.csv")]
    assert kinds == [
        *("histogram", "train.key", "train.shares", "histogram.bands", "train.unmask"),
        *("match", "train.key", "train.shares"),
        *["weights", "train.unmask"] * 10,
        *("validate", "fine_tune", "test"),
    ]
    assert results["aggregation"] == "masked"
    assert "train | round 10/10" in (demo / "server/log.txt").read_text()
    curves = EventAccumulator(str(demo / "server/tensorboard/site-2")).Reload()
    assert [event.step for event in curves.Tensors("validation/lv_dice")] == list(range(1, 11))


def test_matching_brings_each_site_nearer_the_global_histogram(demo):
    target = load_json(demo / "results.json")["histograms"]["global"]
    for site in ("site-1", "site-2", "site-3"):
        own = load_json(demo / "sites" / site / "histograms.json")
        before, after = (
            np.abs(np.cumsum(own[when]) - np.cumsum(target)).mean() for when in ("before", "after")
        )
        assert after < before / 2


def test_a_built_job_runs_under_the_stock_simulator(federation, unbroken, tmp_path):
    fedlv("build", "personalized", "--out", tmp_path / "job", *sets(TINY))
    assert sorted(path.name for path in (tmp_path / "job").glob("[!.]*")) == ["app", "meta.json"]
    done = stock_simulator(federation, tmp_path / "job", tmp_path / "workspace", "site-1,site-2")
    assert done.returncode == 0, done.stdout
    assert weights_of(tmp_path / "workspace") == weights_of(unbroken)
    assert (
        load_json(tmp_path / "workspace/results.json")["overall"]
        == load_json(unbroken / "results.json")["overall"]
    )


@pytest.mark.slow
def test_a_waiting_site_asks_for_a_task_only_when_it_is_told_of_one(federation, tmp_path):
    fedlv("build", "cyclic", "--out", tmp_path / "job", *sets(TINY))
    shutil.copy(ROOT / "tests/poll_counter.py", tmp_path / "job/app/custom")
    config = load_json(tmp_path / "job/app/config/config_fed_client.json")
    config["components"] = [
        {"id": "polls", "path": "poll_counter.PollCounter", "args": {"folder": str(tmp_path)}}
    ]
    (tmp_path / "job/app/config/config_fed_client.json").write_text(json.dumps(config))
    done = stock_simulator(federation, tmp_path / "job", tmp_path / "workspace", "site-1,site-2")
    assert (tmp_path / "workspace/results.json").exists(), done.stdout
    for site in ("site-1", "site-2"):
        tasks = len(load_csv(tmp_path / f"workspace/sites/{site}/ledger.csv"))
        # One more may come before the first task, and one after the last.
        assert tasks <= len((tmp_path / f"{site}.polls").read_text()) <= tasks + 2


@pytest.mark.slow
def test_a_quorum_goes_on_without_a_site_that_refuses_and_filters_act_before_masking(tmp_path):
    sites = write_small_sites(tmp_path / "sites", 3)
    (sites / "site-2/site.yaml").write_text("max_subjects: 4")
    for site in ("site-1", "site-3"):
        (sites / site / "site.yaml").write_text("privacy: {min_scored_subjects: 4}")
    fedlv("build", "personalized", "--out", tmp_path / "job", *sets(TINY | {"quorum": 2}))
    config = load_json(tmp_path / "job/app/config/config_fed_client.json")
    clip = {
        "path": "nvflare.app_common.filters.percentile_privacy.PercentilePrivacy",
        "args": {"gamma": 1e-5},
    }
    config["task_result_filters"] = [{"tasks": config["executors"][0]["tasks"], "filters": [clip]}]
    (tmp_path / "job/app/config/config_fed_client.json").write_text(json.dumps(config))
    done = stock_simulator(sites, tmp_path / "job", tmp_path / "workspace", "site-1,site-2,site-3")
    assert done.returncode == 0, done.stdout

    results = load_json(tmp_path / "workspace/results.json")
    assert results["dropped"] == {"site-2": "site-2 reported too_few_subjects"}
    assert [each["sites"] for each in results["rounds"]] == [["site-1", "site-3"]] * 4
    assert results["aggregation"] == "masked"
    assert results["overall"]["personalized"]["lv"]["dice"] is None
    assert results["best_round"] == 4
    assert sum(results["histograms"]["global"]) == pytest.approx(1)
    statistics = [
        values
        for name, values in Model.load(tmp_path / "workspace/global").weights.items()
        if "running_mean" in name
    ]
    # They began at 0, and the filter allows 1e-5 for each of 4 steps in each of 4 rounds.
    assert np.abs(np.concatenate(statistics)).max() == pytest.approx(16e-5, rel=0.01)


def test_the_paper_job_has_the_papers_settings():
    paper = job_settings("paper")
    assert (paper.crop_size, paper.spacing_mm, paper.matching, paper.histogram_weighting) == (
        128,
        None,
        "scan",
        "sites",
    )
    assert (paper.learning_rate, paper.betas, paper.batch_size, paper.schedule) == (
        1e-4,
        (0.9, 0.99),
        16,
        "constant",
    )


@pytest.mark.slow
def test_a_finished_run_is_never_overwritten(federation, unbroken):
    before = (unbroken / "results.json").stat().st_mtime_ns, weights_of(unbroken)
    fedlv("run", federation, "--out", unbroken, *sets(TINY))
    assert "seed was 0 and is now 1" in fedlv(
        "run", federation, "--out", unbroken, *sets(TINY | {"seed": 1}), succeeds=False
    )
    assert ((unbroken / "results.json").stat().st_mtime_ns, weights_of(unbroken)) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "round=3"], "Did you mean 'rounds'"),
        (["--set", "rounds=0"], "rounds"),
        (["--set", "rounds"], "KEY=VALUE"),
        (["--set", "min_training_subjects=1"], "unknown key"),
        (["--set", "quorum=3"], "only 2 sites"),
        (["--job", "personalised"], "Did you mean 'personalized'"),
    ],
)
def test_a_bad_setting_is_reported_before_anything_is_made(federation, tmp_path, arguments, message):
    assert message in fedlv("run", federation, "--out", tmp_path / "run", *arguments, succeeds=False)
    assert not (tmp_path / "run").exists()


def test_bad_data_is_reported_before_anything_is_made(site, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "run"
    assert "no such folder" in fedlv("run", site / "absent", "--out", out, succeeds=False)
    (site / "images/phantom0002_ES.nii.gz").write_bytes(b"")
    assert "phantom0002_ES" in fedlv("run", site.parent, "--out", out, succeeds=False)
    assert not out.exists()


@pytest.mark.slow
def test_no_command_writes_into_a_folder_that_it_did_not_make(federation, demo, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    model, site = demo / "global", federation / "site-1"
    commands = (
        ["run", federation],
        ["poc", federation],
        ["compare", federation],
        ["demo"],
        ["build", "paper"],
        ["check", site],
        ["predict", model, "x.nii"],
        ["personalize", model, site],
    )
    for command in commands:
        assert "already exists" in fedlv(*command, "--out", tmp_path, succeeds=False)
    assert "already exists" in fedlv("phantoms", tmp_path, succeeds=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "inside the data folder" in fedlv("run", federation, "--out", site / "run", succeeds=False)
