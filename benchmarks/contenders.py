"""The jobs that speed.py and time_to_dice.py time. Each runs alone and uninterrupted."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from fedlv.data.site import site_folders
from fedlv.launch.simulation import shared_machine_environment
from fedlv.settings import Settings
from fedlv.study.record import Progress, StudyFolder
from fedlv.weights import load_checkpoint
from measuring import cores, fedlv_command

HERE = Path(__file__).resolve().parent
ENDLESS = 10_000


def run_until(done, command, folder, env=None):
    """Start `command`, and end all its processes once `done()`."""
    folder.mkdir(exist_ok=True)
    with (folder / "output.log").open("w") as output:
        root = psutil.Popen([str(word) for word in command], env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        while not done():
            if root.poll() is not None:
                sys.exit(f"A job ended early:\n{(folder / 'output.log').read_text()[-3000:]}")
            time.sleep(1)
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*root.children(recursive=True), root]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        root.wait()


def intervals(times):
    return [later - earlier for earlier, later in pairwise(times)]


def fedlv(sites, folder, rounds, aggregation="masked"):
    """The default job. With `patience` it validates every round, as the other contenders do."""
    study = StudyFolder(folder / "run")
    settings = {"rounds": ENDLESS, "patience": ENDLESS, "aggregation": aggregation}
    command = fedlv_command("run", sites, "--out", study.root, settings)
    run_until(lambda: Progress.read(study.progress).round > rounds + 2, command, folder)
    # The first round validates nothing, and the second prepares the validation slices.
    return intervals(each["finished"] for each in load_checkpoint(study.checkpoint)[1]["rounds"][1:])[:rounds]


def stock(sites, folder, rounds):
    """NVFlare's FedAvg and MONAI's data pipeline, at fedlv's precision and with its allocator settings."""
    return intervals(min(line[0] for line in lines) for lines in stock_rounds(sites, folder, rounds + 2)[1:])


def stock_rounds(sites, folder, rounds, script="client"):
    """For each round, the numbers that each site logged, of which the first is when it got the weights."""
    names, log = list(site_folders(sites)), folder / "rounds.log"
    export = [sys.executable, HERE / "stock/job.py", folder, str(len(names)), str(ENDLESS), script]
    subprocess.run(export, check=True, capture_output=True)
    env = shared_machine_environment(Settings(sites=names))
    env |= {"FL_LOG_LEVEL": "WARNING", "FEDLV_SITES": str(sites), "ROUND_LOG": str(log)}
    env["PYTHONPATH"] = os.pathsep.join([str(HERE / "stock"), *filter(None, [env.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "nvflare.private.fed.app.simulator.simulator", folder / "stock"]
    command += ["-w", folder / "workspace", "-c", ",".join(names), "-t", len(names)]

    def logged():
        lines = [list(map(float, line.split())) for line in log.read_text().splitlines()]
        return [[line[1:] for line in lines if line[0] == number] for number in range(rounds)]

    run_until(lambda: log.exists() and len(logged()[-1]) == len(names), command, folder, env)
    return logged()


def compute_only(run, rounds, kind="clock", shares=None):
    """One single-threaded process a core, which beats one process with many threads."""
    env = shared_machine_environment(Settings(sites=["one"])) | {"OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen(
            [sys.executable, HERE / "compute_only.py", run, *map(str, (core, shares or cores(), rounds))],
            env=env,
            stdout=subprocess.PIPE,
        )
        for core in range(1 if shares else cores())
    ]
    by_core = [json.loads(worker.communicate()[0])[kind] for worker in workers]
    return [sum(seconds) / len(seconds) for seconds in zip(*by_core, strict=True)]
