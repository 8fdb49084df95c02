"""Seconds for each command, and for the Python API, on small and large inputs. Run on an idle machine.

Processor seconds follow in brackets. With an earlier commit, the two versions take turns, case by case.
"""

import argparse
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fedlv.data.site import open_site, site_folders
from measuring import fedlv_command, hardware, watch
from versions import add_versions, versions

SCANS = 20
IN_PYTHON = "import sys; from fedlv.prediction import Predictor; Predictor(sys.argv[1])(sys.argv[2])"
MONAI = """
import time, torch
began = time.process_time()
import monai
print(f"Importing MONAI after torch takes {time.process_time() - began:.1f} s.")
"""
# The editor is ready when it prints its address.
UNTIL_READY = """
import subprocess, sys
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as editor:
    is_ready = b"http" in editor.stdout.readline()
    editor.terminate()
sys.exit(not is_ready)
"""


def cases(sites, cine, model, out):
    """Each case's command. `sites` are in order of size. Later cases work on what earlier ones wrote."""
    small, large = sites[0].folder, sites[-1].folder
    scans = list(dict.fromkeys(row.image for row in sites[-1].rows))[:SCANS]
    predict_many = ["predict", model, *scans, "--out", out / "scans"]
    personalize = ["personalize", model, small, "--out", out / "own"]
    one_round = {"rounds": 1, "fine_tune_epochs": 0}
    words = {
        "--help": ["--help"],
        "build": ["build", "personalized", "--out", out / "job"],
        "phantoms, 2 sites": ["phantoms", out / "phantoms", "--sites", 2],
        "run, one round on those": ["run", out / "phantoms", "--out", out / "short", one_round],
        f"check, {len(sites[0].rows)} scans": ["check", small],
        f"check, {len(sites[-1].rows)} scans": ["check", large],
        f"check, {len(sites[0].rows)} scans with overlays": ["check", small, "--out", out / "overlays"],
        "predict, 1 scan": ["predict", model, scans[0], "--out", out / "scan"],
        "predict, 1 cine": ["predict", model, cine, "--out", out / "cine"],
        f"predict, {len(scans)} scans": predict_many,
        "predict, the same again": predict_many,
        "measure, those unchanged": ["measure", out / "scans"],
        "accept, the cine": ["accept", out / "cine", cine.name],
        "review, until ready": ["review", out / "scans", "--no-browser"],
        f"evaluate, {len(sites[0].rows)} scans": ["evaluate", model, small, "--out", out / "small"],
        f"personalize, {len(sites[0].rows)} scans, one epoch": [*personalize, {"fine_tune_epochs": 1}],
        "report, the given run": ["report", out / "run"],
    }
    commands = {case: fedlv_command(*each) for case, each in words.items()}
    commands["review, until ready"][:0] = [sys.executable, "-c", UNTIL_READY]
    return commands | {"Python, 1 cine": [sys.executable, "-c", IN_PYTHON, model, cine]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_versions(parser)
    parser.add_argument("--sites", type=Path, required=True)
    parser.add_argument("--cine", type=Path, required=True, help="a DICOM folder")
    parser.add_argument("--only", nargs="+", metavar="WORDS", default=[""], help="the cases that begin so")
    options = parser.parse_args()
    sites = sorted(map(open_site, site_folders(options.sites).values()), key=lambda site: len(site.rows))
    print(hardware())
    with TemporaryDirectory() as name:
        scratch, commands = Path(name), {}
        watch([sys.executable, "-c", MONAI], log := scratch / "output.log")
        print(log.read_text().strip())
        for version in versions(options, scratch):
            out = scratch / f"by-{version.name}"
            shutil.copytree(version.run, out / "run")
            commands[version] = cases(sites, options.cine, version.model, out)
        for case in (each for each in next(iter(commands.values())) if each.startswith(tuple(options.only))):
            cells = []
            for version, own in commands.items():
                if case.partition(",")[0] in ("Python", "--help", *version.commands):
                    watched = watch(own[case], log, version.env)
                    cells.append(f"{version.name} {watched.seconds:5.1f} ({watched.processor_seconds:5.1f})")
            print(f"{case:32}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
