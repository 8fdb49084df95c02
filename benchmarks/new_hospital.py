"""What matching gives at a hospital that took no part: the global model's cavity Dice on all its scans.

Each hospital is left out in turn, and the others train with each scan matched, and with no matching.
"""

import argparse
import csv
import subprocess
from pathlib import Path
from statistics import mean

from fedlv.settings import parse_assignments
from measuring import fedlv_command


def add_hospitals(parser):
    parser.add_argument("sites", type=Path)
    parser.add_argument("out", type=Path, help="finished runs in it are skipped")
    parser.add_argument("hospitals", nargs="+", type=lambda text: text.split(","), help="each as SITE,SITE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")


def trained(sites, names, run, settings):
    """The `run` of the sites with these names."""
    command = fedlv_command("run", sites, "--out", run, settings | {"sites": ",".join(names)})
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return run


def dice_at(hospital, others, sites, out, settings):
    """The Dice of each of the hospital's scans."""
    run = trained(sites, others, out / "run", settings)
    for site in hospital:
        scoring = fedlv_command("evaluate", run / "global", sites / site, "--out", out / site)
        subprocess.run(scoring, check=True, stdout=subprocess.DEVNULL)
        with (out / site / "scores.csv").open(newline="") as scores:
            yield from (float(row["lv_dice"]) for row in csv.DictReader(scores))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_hospitals(parser)
    options = parser.parse_args()
    for hospital in options.hospitals:
        others = [site for each in options.hospitals if each != hospital for site in each]
        for matching in ("scan", "none"):
            settings = parse_assignments(options.set) | {"matching": matching, "fine_tune_epochs": 0}
            out = options.out / f"{hospital[0]}-{matching}"
            dice = list(dice_at(hospital, others, options.sites, out, settings))
            print(f"{hospital}, matching={matching}: {mean(dice):.3f} over {len(dice)} scans", flush=True)


if __name__ == "__main__":
    main()
