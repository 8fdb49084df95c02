"""Seconds a round: a stock NVFlare and MONAI job, fedlv, and the bare arithmetic. Run on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import numpy as np

from fedlv.data.site import site_folders
from fedlv.federation.cores import shared_machine_environment
from fedlv.settings import Settings
from measuring import cores, hardware, run_fedlv, watch

HERE = Path(__file__).resolve().parent


def stock(sites, scratch, rounds, *, mixed_precision):
    scratch.mkdir()
    names, log = list(site_folders(sites)), scratch / "rounds.jsonl"
    subprocess.run(
        [sys.executable, HERE / "stock/job.py", scratch, str(len(names)), str(rounds)],
        check=True,
        capture_output=True,
    )
    threads = {"OMP_NUM_THREADS": str(max(1, cores() // len(names))), "OPENBLAS_NUM_THREADS": "1"}
    env = os.environ | threads | {"FEDLV_SITES": str(sites), "ROUND_LOG": str(log)}
    env["MIXED_PRECISION"] = "1" if mixed_precision else ""
    command = [sys.executable, "-m", "nvflare.private.fed.app.simulator.simulator", scratch / "stock"]
    command += ["-w", scratch / "workspace", "-c", ",".join(names), "-t", len(names)]
    watched = watch(command, scratch / "stock.log", env)
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    starts = [min(entry["time"] for entry in entries if entry["round"] == number) for number in range(rounds)]
    return {
        "rounds": np.diff(starts)[1:].tolist(),
        "startup_seconds": max(entry["time"] for entry in entries if entry["round"] == 0) - watched.began,
        "peak_memory_mb": {role: watched.peak(role) for role in ("server", "client")},
    }


def compute_only(run, rounds):
    """One single-threaded process a core, which beats one process with many threads."""
    began, env = time.time(), shared_machine_environment(Settings(sites=["one"])) | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, HERE / "compute_only.py", run]
    workers = [
        subprocess.Popen([*command, str(core), str(cores()), str(rounds)], env=env, stdout=subprocess.PIPE)
        for core in range(cores())
    ]
    reports = [json.loads(worker.communicate()[0]) for worker in workers]
    return {
        "rounds": [
            fmean(each) for each in zip(*(np.diff(report["times"])[1:] for report in reports), strict=True)
        ],
        "startup_seconds": max(report["times"][0] for report in reports) - began,
        "peak_memory_mb": {"client": round(max(report["megabytes"] for report in reports))},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=lambda text: Path(text).resolve())
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=7, help="in each turn; at least 3")
    parser.add_argument("--turns", type=int, default=2, help="how often the jobs alternate")
    options = parser.parse_args()
    measured = {"fedlv": [], "stock": [], "stock_bfloat16": [], "compute_only": []}
    for _ in range(options.turns):
        with TemporaryDirectory() as name:
            scratch = Path(name)
            settings = {"rounds": options.rounds, "fine_tune_epochs": 0}
            measured["fedlv"].append(run_fedlv(options.sites, scratch / "run", settings)[0])
            measured["compute_only"].append(compute_only(scratch / "run", options.rounds))
            for job, mixed in (("stock", False), ("stock_bfloat16", True)):
                measured[job].append(
                    stock(options.sites, scratch / job, options.rounds, mixed_precision=mixed)
                )
    seconds = {
        name: median(each for turn in turns for each in turn["rounds"]) for name, turns in measured.items()
    }
    report = {
        "round_seconds": seconds,
        "stock_over_fedlv": seconds["stock"] / seconds["fedlv"],
        "fedlv_over_compute_only": seconds["fedlv"] / seconds["compute_only"],
        "startup_seconds": {
            name: median(turn["startup_seconds"] for turn in turns) for name, turns in measured.items()
        },
        "peak_memory_mb": {
            name: {
                role: max(turn["peak_memory_mb"][role] for turn in turns)
                for role in turns[0]["peak_memory_mb"]
            }
            for name, turns in measured.items()
        },
        "hardware": hardware(),
    }
    print(json.dumps(report, indent=1))
    options.json.write_text(json.dumps(report | {"turns": measured}, indent=1))


if __name__ == "__main__":
    main()
