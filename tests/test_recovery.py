"""A study that is killed, and started again with the same command, ends with the very same weights."""

import os
import subprocess
import time

import psutil
import pytest

from consortium import approved, edited, ending, provision, running, staged, submit
from fedlv.launch.kit import configure_kit
from fedlv.study.record import Progress
from support import TINY, descendants, fedlv, in_background, load_json, sets, wait_until, weights_of

PHASES = ("histogram", "match", "train", "fine_tune", "test")
# Words in the victim's command line, and what the message must then name.
VICTIMS = {
    ("run", "client"): (("simulator_worker", "--client site-2 "), "site-2"),
    ("run", "server"): (("app.simulator.simulator ",), "simulator"),
    ("poc", "client"): (("client_train", "uid=site-2 "), "site-2"),
    ("poc", "client job"): (("worker_process", "-c site-2 "), "site-2"),
    ("poc", "server"): (("server_train",), "server"),
}


def progress_file(command, out):
    return (out if command == "run" else out / "poc/state/server/personalized") / "server/progress.json"


def kill_during(phase, command, victim, arguments, out):
    progress = progress_file(command, out)
    progress.unlink(missing_ok=True)
    with in_background(command, *arguments) as launcher:

        def reached():
            assert launcher.poll() is None, launcher.stdout.read()
            now = Progress.read(progress)
            # A short phase can pass between two looks.
            return now.phase in PHASES[PHASES.index(phase) :] and (now.phase != "train" or now.round >= 3)

        wait_until(reached)
        words, named = VICTIMS.get((command, victim), ((), None))
        targets = wait_until(lambda: descendants(launcher.pid, *words)) if named else [launcher]
        everyone = psutil.Process(launcher.pid).children(recursive=True)
        for process in targets:
            process.kill()
        output, _ = launcher.communicate(timeout=200)
    assert launcher.returncode != 0, output
    assert not named or named in output.partition("Error:")[2], output
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in everyone), 20)


@pytest.mark.parametrize(
    ("command", "kills"),
    [
        pytest.param("run", [("train", "client")], id="a client in training"),
        pytest.param(
            "run",
            [("match", "client"), ("train", "launcher"), ("test", "server")],
            id="the simulator's processes",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "poc",
            [("histogram", "client"), ("train", "client job"), ("fine_tune", "server")],
            id="a deployment's processes",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_kills_change_no_weight(federation, unbroken, tmp_path, command, kills):
    out = tmp_path / "out"
    arguments = [federation, "--out", out, *sets(TINY)]
    for phase, victim in kills:
        kill_during(phase, command, victim, arguments, out)
    assert "Device at site-1, site-2: " in fedlv(command, *arguments)
    results = load_json(out / "results.json")
    assert results["resumed_from_round"] >= 2
    assert weights_of(out) == weights_of(unbroken)
    assert results["overall"] == load_json(unbroken / "results.json")["overall"]


@pytest.mark.slow
def test_a_slow_site_is_waited_for_and_a_silent_one_is_named(federation, tmp_path):
    out, settings = tmp_path / "out", TINY | {"rounds": 1, "site_timeout": 10, "fine_tune_epochs": 1000}
    with in_background("run", federation, "--out", out, *sets(settings | {"crop_size": 64})) as launcher:
        wait_until(lambda: Progress.read(progress_file("run", out)).phase == "fine_tune")
        with pytest.raises(subprocess.TimeoutExpired):
            launcher.wait(1.5 * settings["site_timeout"])
        assert Progress.read(progress_file("run", out)).phase == "fine_tune"
        (client,) = descendants(launcher.pid, *VICTIMS["run", "client"][0])
        client.suspend()
        output, _ = launcher.communicate(timeout=100)
    assert launcher.returncode == 1
    assert "site-2 gave no sign of life" in output


@pytest.mark.slow
def test_a_quorum_outlives_a_vanished_site(federation, tmp_path, monkeypatch):
    monkeypatch.setenv("NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT", "5")
    out = tmp_path / "out"
    settings = TINY | {"rounds": 20, "quorum": 1, "aggregation": "plain", "site_timeout": 10}
    with in_background("poc", federation, "--out", out, *sets(settings)) as launcher:
        wait_until(lambda: Progress.read(progress_file("poc", out)).round >= 3)
        for process in descendants(launcher.pid, "site-2 "):
            process.kill()
        output, _ = launcher.communicate(timeout=300)
    assert launcher.returncode == 0, output
    rounds = load_json(out / "results.json")["rounds"]
    assert (rounds[0]["sites"], rounds[-1]["sites"]) == (["site-1", "site-2"], ["site-1"])


@pytest.mark.slow
def test_nvflare_gives_a_site_up_no_sooner_than_site_timeout(federation, tmp_path):
    """NVFlare misses a site after heart_beat_timeout, here cut from 600 s, and by default waits 60 s more."""
    parties = provision(tmp_path, ["site-1"])
    configure_kit(parties.kits["server"], state=tmp_path / "server", data=None, allow_code=False)
    configure_kit(
        parties.kits["site-1"], state=tmp_path / "site", data=federation / "site-1", allow_code=False
    )
    with edited(parties.kits["server"] / "local/resources.json") as resources:
        resources["servers"][0]["heart_beat_timeout"] = 12
    job = staged(parties, "patient", sites="site-1", site_timeout=900, rounds=10)
    with running(parties, "site-1"):
        job_id = submit(parties, approved(parties, job))
        wait_until(lambda: Progress.read(tmp_path / "server/patient/server/progress.json").phase == "train")
        site = descendants(os.getpid(), str(parties.kits["site-1"]))
        for process in site:
            process.suspend()
        wait_until(lambda: "dead job report" in (parties.kits["server"] / job_id / "log.txt").read_text())
        time.sleep(65)
        for process in site:
            process.resume()
        assert ending(parties, job_id) == "FINISHED:COMPLETED"
