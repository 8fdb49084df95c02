"""Runs that release 0.1.0 really made, with its own code, continue and predict under this one."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedlv.errors import UserError
from fedlv.hospital.evaluation import dice
from fedlv.learning.package import Model
from fedlv.prediction import predict
from fedlv.report.pages import write_reports
from in_process import run_study
from support import ROOT, load_json, release_environment, sets, voxels

SETTINGS = {"rounds": 6, "fine_tune_epochs": 1, "crop_size": 48, "spacing_mm": 3.2, "channels": "16,16,32"}
SCAN = "sites/site-1/images/phantom0001_ES.nii.gz"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """`finished`, a copy of it from after round 4 in `half-done`, and what it `predicted`. Read only."""
    folder = tmp_path_factory.mktemp("stored")
    command = [sys.executable, ROOT / "tests/stored/make_run.py", folder, SCAN, *sets(SETTINGS)[1::2]]
    subprocess.run(command, env=release_environment(), check=True)
    return folder


def test_a_finished_run_reports_and_predicts_as_before(stored, tmp_path):
    run = shutil.copytree(stored / "finished", tmp_path / "run")
    before = load_json(run / "results.json")
    assert run_study(stored / "sites", run, **SETTINGS) == before
    page, *site_pages = write_reports(run)
    assert f"{before['overall']['personalized']['lv']['dice']:.3f}" in page.read_text()
    assert len(site_pages) == 2
    for package in ("global", "sites/site-1/model"):
        old, new = stored / "predicted" / package, tmp_path / "predicted" / package
        predict(run / package, [stored / SCAN], new)
        masks = [voxels(out / Path(SCAN).name.replace(".nii", "_seg.nii")) for out in (old, new)]
        assert np.unique(masks[0]).tolist() == [0, 1, 2]
        assert np.unique(masks[1]).tolist() == [0, 1, 2]
        truth = voxels(stored / SCAN.replace("images", "labels")) == 1
        assert dice(masks[0] == 1, masks[1] == 1) > 0.9  # today's views and clean-up apply to it too
        assert dice(masks[1] == 1, truth) > dice(masks[0] == 1, truth) - 0.01


def test_a_half_done_run_resumes_with_its_own_settings(stored, tmp_path):
    run = shutil.copytree(stored / "half-done", tmp_path / "run")
    for other in ({"seed": 1}, {"structures": "lv,myocardium,rv"}):
        with pytest.raises(UserError, match="began with other settings"):
            run_study(stored / "sites", run, **SETTINGS, **other)
    with pytest.raises(UserError, match="method was fedavg and is now fedbn"):
        run_study(stored / "sites", run, "fedbn", **SETTINGS, study="personalized")
    results = run_study(stored / "sites", run, **SETTINGS)
    assert (results["resumed_from_round"], results["settings"]["structures"]) == (4, ["lv", "myocardium"])
    for package in ("global", "sites/site-2/model"):
        resumed, unbroken = (Model.load(each / package).weights for each in (run, stored / "finished"))
        assert all(np.array_equal(resumed[name], unbroken[name]) for name in unbroken)
