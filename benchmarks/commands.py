"""Seconds for whole commands, with the present code and with an earlier commit's. Run on an idle machine.

Each version predicts with a model of its own default job. The versions take turns, case by case.
"""

import argparse
import json
import os
import shutil
import sys
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fedlv.data.site import open_site, site_folders
from measuring import fedlv_command, hardware, watch
from versions import PRESENT, Version

ONE_ROUND = {"rounds": 1, "fine_tune_epochs": 0}
IN_PYTHON = """
import sys, time
from fedlv.prediction import Predictor
predictor, began = Predictor(sys.argv[1]), time.time()
for cine in sys.argv[2:]:
    predictor(cine)
print(time.time() - began)
"""


def cases(inputs, model, out):
    """Each case's command. `report` and `measure` work on what an earlier case wrote."""
    sites, (small, large), cines = inputs["sites"], inputs["by size"], inputs["cines"]
    return {
        "check small": ["check", small],
        "check large": ["check", large],
        "run": ["run", sites, "--out", out / "run", ONE_ROUND],
        "report": ["report", out / "run"],
        "poc": ["poc", inputs["phantoms"], "--out", out / "poc", ONE_ROUND],
        "predict 1 cine": ["predict", model, cines[0], "--out", out / "1"],
        "predict 3 cines": ["predict", model, *cines[:3], "--out", out / "3"],
        "predict 50 cines": ["predict", model, *cines, "--out", out / "50"],
        "predict 1 scan": ["predict", model, inputs["scans"][0], "--out", out / "scan"],
        "predict 200 scans": ["predict", model, *inputs["scans"], "--out", out / "scans"],
        "measure 200 scans": ["measure", out / "scans"],
        "evaluate small": ["evaluate", model, small, "--out", out / "small"],
        "evaluate large": ["evaluate", model, large, "--out", out / "large"],
        "personalize": ["personalize", model, small, "--out", out / "personalize"],
        "Predictor 3 cines": None,
    }


def prepared(sites, cines, scratch, oldest):
    """The inputs. The 50 cines are copies of those given, and the phantoms are the `oldest` version's."""
    opened = sorted(map(open_site, site_folders(sites).values()), key=lambda site: len(site.rows))
    originals = [shutil.copytree(cine, scratch / "originals" / cine.name) for cine in cines]
    watch(fedlv_command("phantoms", scratch / "phantoms"), scratch / "output.log", oldest.env)
    return {
        "sites": sites,
        "by size": (opened[0].folder, opened[-1].folder),
        "phantoms": scratch / "phantoms",
        "scans": [row.image for site in opened for row in site.rows][:200],
        "cines": [
            shutil.copytree(cine, scratch / "cines" / str(number), copy_function=os.link)
            for number, cine in enumerate(islice(cycle(originals), 50))
        ],
    }


def timed(case, version, model, inputs, out):
    """The seconds that a case takes, and for `run` also each of its phases."""
    log, words = out / "output.log", cases(inputs, model, out)[case]
    if not words:
        watch([sys.executable, "-c", IN_PYTHON, model, *inputs["cines"][:3]], log, version.env)
        return {case: float(log.read_text().split()[-1])}
    if not version.has(words[0]):
        return {}
    os.sync()  # or this command would wait for the last one's files
    watched = watch(fedlv_command(*words), log, version.env, run=out / "run" if case == "run" else None)
    return {case: watched.seconds} | {f"run: {phase}": seconds for phase, seconds in watched.phases.items()}


def main():
    def path(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=path)
    parser.add_argument("model", type=path, help="a global model of the default job")
    parser.add_argument("--cines", type=path, nargs=3, required=True, help="DICOM exports")
    parser.add_argument("--earlier", nargs=2, metavar=("COMMIT", "MODEL"), help="and a model of its own")
    parser.add_argument("--only", nargs="+", metavar="WORDS", default=[""], help="cases that begin so")
    parser.add_argument("--repeats", type=int, default=1)
    options, seconds = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    with TemporaryDirectory() as name:
        scratch, models = Path(name), {PRESENT: options.model}
        if options.earlier:
            models[Version.at(options.earlier[0], scratch)] = path(options.earlier[1])
        inputs = prepared(options.sites, options.cines, scratch, [*models][-1])
        chosen = [case for case in cases(inputs, None, scratch) if case.startswith(tuple(options.only))]
        for repeat in range(options.repeats):
            for case in chosen:
                for version, model in models.items():
                    (out := scratch / f"{version.name}-{repeat}").mkdir(exist_ok=True)
                    for part, taken in timed(case, version, model, inputs, out).items():
                        seconds[part][version.name].append(taken)
                        print(f"{part}, {version.name}: {taken:.1f}", file=sys.stderr, flush=True)
    medians = {
        part: {name: round(median(each), 1) for name, each in taken.items()}
        for part, taken in seconds.items()
    }
    print(json.dumps({"seconds": medians, "hardware": hardware()}, indent=1))


if __name__ == "__main__":
    main()
