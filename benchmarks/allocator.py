"""What each allocator variable does to the time of a round. Run on an idle machine."""

import argparse
import json
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from contenders import ComputeOnly
from fedlv.launch.cores import ALLOCATOR
from measuring import hardware


def variants():
    """Sets of variables, by name. One can matter only beside another, so each is also left out."""
    alone = {f"only {name}": {name: value} for name, value in ALLOCATOR.items()}
    without = {f"all but {name}": {k: v for k, v in ALLOCATOR.items() if k != name} for name in ALLOCATOR}
    return {"none": {}, "all": dict(ALLOCATOR)} | alone | (without if len(ALLOCATOR) > 2 else {})


def race(run, rounds):
    """Median seconds a round. The variants take turns with the machine."""
    with TemporaryDirectory() as scratch, ExitStack() as running:
        jobs = {}
        for name, variables in variants().items():
            with patch.dict(ALLOCATOR, variables, clear=True):
                jobs[name] = running.enter_context(closing(ComputeOnly(run, Path(scratch, name))))
            jobs[name].warm_up()
        while any(len(job.round_seconds()) < rounds for job in jobs.values()):
            for job in jobs.values():
                job.take_turn()
        return {name: median(job.round_seconds()) for name, job in jobs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=lambda text: Path(text).resolve(), help="a run of the default job")
    parser.add_argument("--rounds", type=int, default=10, help="how many to time, over all cores")
    options = parser.parse_args()
    print(json.dumps({"round_seconds": race(options.run, options.rounds), "hardware": hardware()}, indent=1))


if __name__ == "__main__":
    main()
