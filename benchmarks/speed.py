"""Seconds a round: a stock NVFlare and MONAI job, fedlv, and the bare arithmetic. Run on an idle machine."""

import argparse
import json
import os
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import bootstrap

import contenders
from measuring import hardware

RATIOS = [("stock", "fedlv"), ("fedlv", "compute_only"), ("fedlv", "fedlv_plain")]


def race(sites, rounds, repeats):
    """Each job's seconds a round. They run in alternation, so that the host's load touches all alike."""
    seconds = defaultdict(list)
    for _ in range(repeats):
        with TemporaryDirectory() as name:
            scratch, os.environ["TMPDIR"] = Path(name), name  # the jobs are killed, and cannot tidy up
            seconds["stock"] += contenders.stock(sites, scratch / "stock", rounds)
            seconds["fedlv"] += contenders.fedlv(sites, scratch / "masked", rounds)
            seconds["fedlv_plain"] += contenders.fedlv(sites, scratch / "plain", rounds, "plain")
            seconds["compute_only"] += contenders.compute_only(scratch / "plain/run", rounds)
    return seconds


def ratio(slower, faster):
    """The ratio of medians, with a 95 % interval from a bootstrap over rounds."""

    def of_medians(first, second, axis=-1):
        return np.median(first, axis) / np.median(second, axis)

    interval = bootstrap(
        (slower, faster), of_medians, method="percentile", random_state=0
    ).confidence_interval
    return {"ratio": of_medians(slower, faster), "low": interval.low, "high": interval.high}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=lambda text: Path(text).resolve())
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5, help="how many to time in each run")
    parser.add_argument("--repeats", type=int, default=2, help="how many runs of each job")
    options = parser.parse_args()
    seconds = race(options.sites, options.rounds, options.repeats)
    report = {
        "round_seconds": {name: median(values) for name, values in seconds.items()},
        **{f"{one}_over_{other}": ratio(seconds[one], seconds[other]) for one, other in RATIOS},
        "hardware": hardware(),
    }
    options.json.write_text(json.dumps(report | {"rounds": seconds}, indent=1))
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
