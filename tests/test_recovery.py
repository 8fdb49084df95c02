"""A study that is killed, and started again with the same command, ends with the very same weights."""

from datetime import datetime

import psutil
import pytest

from fedlv.study.progress import Progress
from support import TINY, descendants, fedlv, in_background, load_csv, load_json, sets, wait_until, weights_of

EVERY_PHASE = ("histogram", "match", "train", "fine_tune", "test")
# Words in the victim's command line, and what the message must then name.
VICTIMS = {
    ("run", "client"): (("simulator_worker", "--client site-2 "), "site-2"),
    ("run", "server"): (("simulator.simulator ",), "simulator"),
    ("poc", "client"): (("client_train", "uid=site-2 "), "site-2"),
    ("poc", "client job"): (("worker_process", "-c site-2 "), "site-2"),
    ("poc", "server"): (("server_train",), "server"),
    ("poc", "server job"): (("runner_process",), "job"),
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
            return now.phase == phase and (phase != "train" or now.round >= 3)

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


def resume_after(phases, command, victim, federation, unbroken, out):
    arguments = [federation, "--out", out, *sets(TINY)]
    for phase in phases:
        kill_during(phase, command, victim, arguments, out)
    fedlv(command, *arguments)
    results = load_json(out / "results.json")
    assert results["resumed_from_round"] >= 2
    assert weights_of(out) == weights_of(unbroken)
    assert results["overall"] == load_json(unbroken / "results.json")["overall"]


@pytest.mark.parametrize("victim", ["client", pytest.param("launcher", marks=pytest.mark.slow)])
def test_a_kill_during_training(federation, unbroken, tmp_path, victim):
    resume_after(["train"], "run", victim, federation, unbroken, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "victim"), VICTIMS)
def test_a_kill_of_each_process(federation, unbroken, tmp_path, command, victim):
    phases = ["train"] if victim.endswith("job") else EVERY_PHASE
    resume_after(phases, command, victim, federation, unbroken, tmp_path / "out")


def test_a_silent_site_ends_the_study_by_name(federation, tmp_path):
    out = tmp_path / "out"
    with in_background(
        "run", federation, "--out", out, *sets(TINY | {"rounds": 500, "site_timeout": 8})
    ) as launcher:
        wait_until(lambda: Progress.read(progress_file("run", out)).round >= 2)
        (client,) = descendants(launcher.pid, *VICTIMS["run", "client"][0])
        client.suspend()
        output, _ = launcher.communicate(timeout=100)
    assert launcher.returncode == 1
    assert "site-2 gave no sign of life" in output


@pytest.mark.slow
def test_a_slow_site_is_waited_for(federation, tmp_path):
    settings = {"rounds": 1, "fine_tune_epochs": 40, "site_timeout": 5}
    fedlv("run", federation, "--out", tmp_path / "out", *sets(settings))
    sent = {
        row["kind"]: datetime.fromisoformat(row["time"])
        for row in load_csv(tmp_path / "out/sites/site-2/ledger.csv")
    }
    assert (sent["fine_tune"] - sent["validate"]).total_seconds() > 5


@pytest.mark.slow
def test_a_quorum_outlives_a_vanished_site(federation, tmp_path):
    out = tmp_path / "out"
    settings = TINY | {"rounds": 40, "quorum": 1, "site_timeout": 10}
    with in_background("poc", federation, "--out", out, *sets(settings)) as launcher:
        wait_until(lambda: Progress.read(progress_file("poc", out)).round >= 3)
        for process in descendants(launcher.pid, "site-2 "):
            process.kill()
        output, _ = launcher.communicate(timeout=300)
    assert launcher.returncode == 0, output
    rounds = load_json(out / "results.json")["rounds"]
    assert (rounds[0]["sites"], rounds[-1]["sites"]) == (["site-1", "site-2"], ["site-1"])
