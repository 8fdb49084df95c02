"""Seconds a round: a stock NVFlare and MONAI job, fedlv, and the bare arithmetic. Run on an idle machine."""

import argparse
import json
import os
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contenders import ComputeOnly, Fedlv, Stock
from measuring import hardware


def race(sites, rounds):
    with TemporaryDirectory() as scratch, ExitStack() as running:
        os.environ["TMPDIR"] = scratch  # the jobs are killed, and cannot tidy up
        starters = {
            "stock": lambda folder: Stock(sites, folder, mixed_precision=False),
            "stock_bfloat16": lambda folder: Stock(sites, folder, mixed_precision=True),
            # Late, because a server that stands still for minutes takes its sites for dead.
            "fedlv": lambda folder: Fedlv(sites, folder),
            "compute_only": lambda folder: ComputeOnly(jobs["fedlv"].study.root, folder),
        }
        jobs = {}
        for name, start in starters.items():
            jobs[name] = running.enter_context(closing(start(Path(scratch, name))))
            jobs[name].warm_up()
        while any(len(job.round_seconds()) < rounds for job in jobs.values()):
            for job in jobs.values():
                job.take_turn()
        return {
            "round_seconds": {name: median(job.round_seconds()) for name, job in jobs.items()},
            "startup_seconds": {name: job.startup_seconds for name, job in jobs.items()},
            "peak_memory_mb": {name: job.peak_memory_mb() for name, job in jobs.items()},
            "rounds": {name: job.round_seconds() for name, job in jobs.items()},
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=lambda text: Path(text).resolve())
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=10, help="how many to time of the slowest job")
    options = parser.parse_args()
    report = race(options.sites, options.rounds)
    seconds = report["round_seconds"]
    report |= {
        "stock_over_fedlv": seconds["stock"] / seconds["fedlv"],
        "fedlv_over_compute_only": seconds["fedlv"] / seconds["compute_only"],
        "hardware": hardware(),
    }
    options.json.write_text(json.dumps(report, indent=1))
    print(json.dumps({key: value for key, value in report.items() if key != "rounds"}, indent=1))


if __name__ == "__main__":
    main()
