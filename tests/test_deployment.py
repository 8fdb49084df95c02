"""The provisioned deployment, through the admin console, and what its server gets to see."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import psutil
import pytest

from fedlv.launch import deployment as deployment_module
from fedlv.launch.bundle import job_settings
from fedlv.launch.deployment import Deployment
from fedlv.launch.kit import job_store
from fedlv.study.progress import Progress, StudyFailed
from support import (
    ROOT,
    TINY,
    fedlv,
    files_holding,
    in_background,
    load_csv,
    load_json,
    sets,
    wait_until,
    weights_of,
)

PATIENT = "Canarypatient"


@pytest.fixture
def named_sites(federation, tmp_path):
    """The federation with a patient's name in its folder, subjects, file names and headers."""
    sites = shutil.copytree(federation, tmp_path / f"{PATIENT} scans")
    for path in list(sites.rglob("*.nii.gz")):
        image = nib.load(path)
        image.header["descrip"] = PATIENT.encode()
        nib.save(image, path.with_name(PATIENT + path.name))
        path.unlink()
    for table in sites.glob("*/cases.csv"):
        table.write_text(table.read_text().replace("phantom", f"{PATIENT}phantom"))
    return sites


def server_side(out):
    return [out / "server", out / "poc/state/server"]


def test_the_script_gives_the_simulators_weights_and_leaves_home_alone(federation, unbroken, tmp_path):
    home, out = tmp_path / "home", tmp_path / "poc run"
    home.mkdir()
    env = os.environ | {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        [ROOT / "poc/run.sh", federation, "--out", out, *sets(TINY)],
        env=env,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert weights_of(out) == weights_of(unbroken)
    assert "Submitted job" in (out / "poc/console.log").read_text()
    assert not (home / ".nvflare").exists()
    assert (out / "report.html").exists()


def test_no_name_reaches_the_server_from_a_failing_job_or_a_good_one(named_sites, tmp_path, monkeypatch):
    configure_kit = deployment_module.configure_kit

    def with_stock_log_streaming(kit, **options):
        configure_kit(kit, **options)
        resources = kit / "local/resources.json"
        resources.write_text(json.dumps(load_json(resources) | {"allow_log_streaming": True}))

    monkeypatch.setattr(deployment_module, "configure_kit", with_stock_log_streaming)
    scan = next(named_sites.glob("site-2/images/*"))
    sound = scan.read_bytes()
    scan.write_bytes(f"{PATIENT}, born 1950".encode())
    out = tmp_path / "out"
    with Deployment.started(
        named_sites, "personalized", job_settings("personalized", TINY), out, with_code=False
    ) as deployment:
        listening = [
            link.laddr.ip
            for each in psutil.Process().children(recursive=True)
            for link in each.net_connections()
            if link.status == "LISTEN"
        ]
        assert listening
        assert set(listening) <= {"127.0.0.1", "::1"}
        assert not list(deployment.console.transfer.rglob("*.py"))
        with pytest.raises(StudyFailed, match="site-2 reported bad_data"):
            deployment.run_job(lambda progress: None)
        scan.write_bytes(sound)
        deployment.run_job(lambda progress: None)
        assert "not authorized" in deployment.console.type("cat site-1 log.txt").lower()

    assert PATIENT in (out / "sites/site-2/errors.log").read_text()
    assert files_holding(out / "server", "site-2 reported bad_data")
    for folder in (*server_side(out), out / "global"):
        assert files_holding(folder, PATIENT) == []
    assert PATIENT not in (out / "results.json").read_text()


def test_no_name_reaches_the_simulators_server_side(named_sites, tmp_path):
    fedlv("run", named_sites, "--out", tmp_path / "out", *sets(TINY | {"rounds": 1}))
    found = {path.relative_to(tmp_path / "out").parts[0] for path in files_holding(tmp_path / "out", PATIENT)}
    assert found == {"sites"}


@pytest.mark.slow
def test_a_sites_kit_refuses_code_and_abort_job_stops_training(federation, tmp_path, monkeypatch):
    configure_kit = deployment_module.configure_kit

    def with_a_server_that_takes_code(kit, *, state, data, allow_code):
        configure_kit(kit, state=state, data=data, allow_code=data is None)

    monkeypatch.setattr(deployment_module, "configure_kit", with_a_server_that_takes_code)
    out = tmp_path / "out"
    settings = job_settings("personalized", TINY | {"rounds": 1, "fine_tune_epochs": 1000})
    with Deployment.started(federation, "personalized", settings, out, with_code=False) as deployment:
        fedlv("build", "personalized", "--out", deployment.console.transfer / "with-code")
        meta = job_store(out / "poc/state/server") / deployment.console.submit("with-code") / "meta"
        wait_until(lambda: "FAILED_TO_RUN" in meta.read_text())
        assert "site-1: NVFLARE_ERROR: BYOC not permitted" in meta.read_text()
        job_id = deployment.console.submit("fedlv-job")
        wait_until(
            lambda: (
                Progress.read(out / "poc/state/server/personalized/server/progress.json").phase == "fine_tune"
            )
        )
        deployment.console.type(f"abort_job {job_id}\ny")
        ledger = out / "poc/state/sites/site-1/personalized/ledger.csv"
        wait_until(lambda: load_csv(ledger)[-1]["kind"] == "fault:aborted", 20)


@pytest.mark.slow
def test_ctrl_c_stops_everything_that_was_started(federation, tmp_path):
    with in_background("poc", federation, "--out", tmp_path / "out", "--stay-up") as launcher:
        assert any("submit_job" in line for line in launcher.stdout)
        started = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGINT)
        launcher.wait(60)
    assert len(started) >= 6
    assert not [each for each in started if each.is_running() and each.status() != "zombie"]
