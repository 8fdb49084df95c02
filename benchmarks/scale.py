"""How time and memory grow with subjects, sites and rounds, on phantoms. Run on an idle machine."""

import argparse
import json
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fedlv.data.phantoms import write_federation
from measuring import hardware, run_fedlv

# Sites, subjects at each, and rounds.
CASES = {
    "100-subjects": (1, 100, 3),
    "1000-subjects": (1, 1000, 3),
    "6-sites": (6, 10, 4),
    "20-sites": (20, 10, 4),
    "200-rounds": (2, 10, 200),
}


def measure(sites, subjects, rounds):
    with TemporaryDirectory() as name:
        write_federation(Path(name, "sites"), sites=sites, subjects=subjects)
        figures, trace = run_fedlv(
            Path(name, "sites"), Path(name, "run"), {"rounds": rounds, "fine_tune_epochs": 0}
        )
    series = {"round_seconds": figures.pop("rounds")} | {f"{role}_mb": sizes for role, sizes in trace.items()}
    if rounds >= 100:
        for name, values in series.items():
            tenth = len(values) // 10
            figures[f"{name}_second_and_last_tenth"] = [
                median(values[tenth : 2 * tenth]),
                median(values[-tenth:]),
            ]
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    report = {"hardware": hardware()}
    for case in options.only:
        report[case] = measure(*CASES[case])
        print(case, json.dumps(report[case]), flush=True)
        options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
