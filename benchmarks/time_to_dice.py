"""Seconds from the command to the final validation Dice of a job built from documented defaults.

Both jobs score the cavity on the same crops of the same validation scans. Run on an idle machine.
"""

import argparse
import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from contenders import stock_rounds
from fedlv.files import read_json
from measuring import fedlv_command, hardware, watch


def documented(sites, folder, rounds):
    """The seconds and Dice after each round."""
    began = time.time()
    logged = (np.array(lines).T for lines in stock_rounds(sites, folder, rounds + 1, "documented")[1:])
    return [(at.min() - began, np.average(dice, weights=scans)) for at, dice, scans in logged]


def fedlv(sites, out, rounds):
    """The same, after each round that was validated."""
    began = watch(
        fedlv_command("run", sites, "--out", out, {"rounds": rounds}), out.with_suffix(".log")
    ).began
    validated = (each for each in read_json(out / "results.json")["rounds"] if each["overall"])
    return [(each["finished"] - began, each["overall"]["lv"]["dice"]) for each in validated]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=lambda text: Path(text).resolve())
    parser.add_argument("--documented-rounds", type=int, default=50)
    parser.add_argument("--rounds", type=int, nargs="+", default=[90], help="of each of fedlv's runs")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        os.environ["TMPDIR"] = name  # the stock job is killed, and cannot tidy up
        curve = documented(options.sites, Path(name, "documented"), options.documented_rounds)
        print(json.dumps({"documented": np.round(curve, 3).tolist(), "hardware": hardware()}), flush=True)
        for rounds in options.rounds:
            ours = fedlv(options.sites, Path(name, str(rounds)), rounds)
            seconds = next((at for at, dice in ours if dice >= curve[-1][1]), None)
            figures = {"rounds": rounds, "seconds": seconds, "curve": np.round(ours, 3).tolist()}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
