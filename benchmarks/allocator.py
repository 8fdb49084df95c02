"""What each allocator variable does to the time of a round. Run on an idle machine."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import median
from unittest.mock import patch

from contenders import compute_only
from fedlv.workers import ALLOCATOR
from measuring import hardware


def variants():
    """Sets of variables, by name. One can matter only beside another, so each is also left out."""
    alone = {f"only {name}": {name: value} for name, value in ALLOCATOR.items()}
    without = {f"all but {name}": {k: v for k, v in ALLOCATOR.items() if k != name} for name in ALLOCATOR}
    return {"none": {}, "all": dict(ALLOCATOR)} | alone | (without if len(ALLOCATOR) > 2 else {})


def race(run, rounds, repeats):
    """Median processor seconds for a quarter of a round's arithmetic, with the variants in alternation."""
    seconds = defaultdict(list)
    for name, variables in [*variants().items()] * repeats:
        with patch.dict(ALLOCATOR, variables, clear=True):
            seconds[name] += compute_only(run, rounds, "processor", shares=4)
    return {name: median(values) for name, values in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=lambda text: Path(text).resolve(), help="a run of the default job")
    parser.add_argument("--rounds", type=int, default=2, help="how many to time in each run")
    parser.add_argument("--repeats", type=int, default=2, help="how many runs of each variant")
    options = parser.parse_args()
    print(
        json.dumps(
            {"round_seconds": race(options.run, options.rounds, options.repeats), "hardware": hardware()},
            indent=1,
        )
    )


if __name__ == "__main__":
    main()
