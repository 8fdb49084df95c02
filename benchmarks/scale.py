"""How time and memory grow with sites, subjects and studies, on phantoms. Run on an idle machine."""

import argparse
import json
import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fedlv.data.phantoms import Scanner, beating_heart, save_nifti, write_federation
from fedlv.files import read_json
from measuring import fedlv_command, hardware, watch
from versions import ROOT

# A small network, so that the rest of the work, where growth could hide, is a larger share.
SMALL = {"crop_size": 64, "spacing_mm": 2, "channels": "16,24,32,48", "test_time_flips": False}
SITES, SUBJECTS, STUDIES = (6, 20), (100, 1000), (100, 1000)


def write_inputs(folder):
    sys.path.append(str(ROOT / "tests"))
    from labelled_dicom import write_dicom_site

    for count in SITES:
        write_federation(folder / f"{count} sites", sites=count, subjects=10)
    for count in SUBJECTS:
        for site in (1, 2):
            write_dicom_site(folder / f"{count} subjects/site-{site}", subjects=count // 2, seed=site)
    for count in STUDIES:
        for number in range(count):
            volume, _ = beating_heart(Scanner(spacing=(12.5, 3.0, 3.0)), [3, number], [0])
            save_nifti(volume.voxels[0], volume.spacing, folder / f"{count} studies/scan{number}.nii.gz")


def commands(inputs, out):
    """The cohorts are measured with the model of the run on most subjects."""
    runs = {f"{count} sites": {"rounds": 5} for count in SITES}
    runs |= {f"{count} subjects": SMALL | {"rounds": 2} for count in SUBJECTS}
    for case, settings in runs.items():
        yield case, ["run", inputs / case, "--out", out / case, settings | {"fine_tune_epochs": 0}]
    for case in (f"{count} studies" for count in STUDIES):
        yield case, ["predict", out / f"{SUBJECTS[-1]} subjects/global", inputs / case, "--out", out / case]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=lambda text: Path(text).resolve(), help="written if it does not exist")
    inputs = parser.parse_args().inputs
    if not inputs.exists():
        write_inputs(inputs)
    print(json.dumps(hardware()))
    with TemporaryDirectory() as name:
        out = Path(name)
        for case, words in commands(inputs, out):
            watched = watch(fedlv_command(*words), out / "output.log")
            figures = {"seconds": round(watched.seconds, 1), "megabytes": watched.megabytes}
            if words[0] == "run":
                ends = [each["finished"] for each in read_json(out / case / "results.json")["rounds"]]
                figures["round_seconds"] = round(median(later - end for end, later in pairwise(ends)), 2)
            print(case, json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
