"""poc/run.sh, and `fedlv run` beside it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from consortium import PATIENT, plant_name
from support import ROOT, TINY, fedlv, files_holding, in_background, sets, weights_of


def run_poc(federation, tmp_path, settings):
    sites, home, out = plant_name(federation, tmp_path), tmp_path / "home", tmp_path / "poc run"
    home.mkdir()
    env = os.environ | {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [ROOT / "poc/run.sh", sites, "--out", out, *sets(settings), "--no-code"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Submitted job" in (out / "poc/console.log").read_text()
    assert list(out.glob("server/workspace/*/log.txt"))
    assert not (home / ".nvflare").exists()
    assert (out / "report.html").exists()

    assert only_sites_hold_the_name(out)
    return sites, out


def only_sites_hold_the_name(run):
    named = [path.relative_to(run) for path in files_holding(run, PATIENT)]
    sites_own = ("sites", "poc/state/sites", "poc/kits")
    return named and all(any(map(path.is_relative_to, sites_own)) for path in named)


def test_the_script_runs_a_study_through_the_console_and_collects_no_name(federation, tmp_path):
    run_poc(federation, tmp_path, TINY | {"rounds": 1, "fine_tune_epochs": 0})


@pytest.mark.slow
def test_it_gives_the_simulators_weights(federation, tmp_path):
    (sites, out), simulated = run_poc(federation, tmp_path, TINY), tmp_path / "run"
    fedlv("run", sites, "--out", simulated, *sets(TINY))
    assert weights_of(out) == weights_of(simulated)
    assert only_sites_hold_the_name(simulated)


@pytest.mark.slow
def test_ctrl_c_stops_everything_that_was_started(federation, tmp_path):
    with in_background("poc", federation, "--out", tmp_path / "out", "--stay-up") as launcher:
        assert any("submit_job" in line for line in launcher.stdout)
        started = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGINT)
        launcher.wait(60)
    assert len(started) >= 6
    assert not [each for each in started if each.is_running() and each.status() != "zombie"]
