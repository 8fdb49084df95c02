"""Check a GPU against the CPU on phantoms: a short study, its resume, and `predict`. Prints the timings.

Exits with an error if the two disagree. Phantom scores say nothing about real accuracy.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedlv.data.phantoms import Scanner, beating_heart, save_nifti, write_federation
from fedlv.study.record import Progress, StudyFolder
from measuring import fedlv_command, watch

STUDY = {"rounds": 12, "fine_tune_epochs": 1}
INTERRUPTED_AT, CINES, FRAMES = 4, 6, 16
# A GPU rounds differently, and training amplifies that. One model's masks differ far less.
MIN_DICE, DICE_TOLERANCE, VOLUME_TOLERANCE = 0.85, 0.03, 0.02


def interrupt(command, run):
    """Stop the study once some of its rounds are done."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as study:
        while study.poll() is None and Progress.read(StudyFolder(run).progress).round < INTERRUPTED_AT:
            time.sleep(0.02)
        study.terminate()


def trained(work, name, device, *, interrupted=False):
    """The results of a study on `device`."""
    run = work / name
    command = fedlv_command("run", work / "sites", "--out", run, "--device", device, STUDY)
    if interrupted:
        interrupt(command, run)
    seconds = watch(command, work / "log.txt").seconds
    results = json.loads((run / "results.json").read_text())
    devices = {path.read_text().strip() for path in run.glob("sites/*/device.txt")}
    print(f"{name}: {seconds:.0f} s on {', '.join(devices)}, cavity Dice {dice_in(results):.3f}", flush=True)
    return results


def dice_in(results):
    return results["overall"]["personalized"]["lv"]["dice"]


def predicted(work, name, device):
    """Each cine's EDV and ESV, by the model that the CPU trained."""
    out, model = work / name, work / "study on the CPU/global"
    command = fedlv_command("predict", model, work / "cines", "--out", out, "--device", device)
    print(f"{name}: {watch(command, work / 'log.txt').seconds:.0f} s for {CINES} cines", flush=True)
    with (out / "measurements.csv").open(newline="", encoding="utf-8-sig") as table:
        return np.array([[float(row["edv_ml"]), float(row["esv_ml"])] for row in csv.DictReader(table)])


def write_inputs(work):
    write_federation(work / "sites", sites=3, subjects=12)
    (work / "cines").mkdir()
    for number in range(CINES):
        cine, _ = beating_heart(Scanner(), [100, number], np.arange(FRAMES) / FRAMES)
        save_nifti(cine.voxels, cine.spacing, work / f"cines/cine{number}.nii.gz")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    device = parser.parse_args().device
    with TemporaryDirectory() as scratch:
        write_inputs(work := Path(scratch))
        unbroken = trained(work, "study", device)
        resumed = trained(work, "study, resumed", device, interrupted=True)
        reference = dice_in(trained(work, "study on the CPU", "cpu"))
        volumes, expected = predicted(work, "predict", device), predicted(work, "predict on the CPU", "cpu")
    checks = {
        "the study learns": dice_in(unbroken) >= MIN_DICE,
        "it scores as on the CPU": abs(dice_in(unbroken) - reference) <= DICE_TOLERANCE,
        "it resumes midway": 0 < resumed["resumed_from_round"] < STUDY["rounds"],
        "resumed, it scores the same": abs(dice_in(resumed) - dice_in(unbroken)) <= DICE_TOLERANCE,
        "predict gives the CPU's volumes": np.allclose(volumes, expected, rtol=VOLUME_TOLERANCE),
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
