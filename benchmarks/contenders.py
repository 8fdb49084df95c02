"""The jobs that speed.py times. Each runs until it is ended, and says when its rounds began and ended."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from fedlv.checkpoint import load_checkpoint
from fedlv.data.site import site_folders
from fedlv.launch.cores import shared_machine_environment
from fedlv.settings import Settings
from fedlv.study.progress import Progress
from fedlv.study.record import StudyFolder
from measuring import cores
from turns import Job

HERE = Path(__file__).resolve().parent
ENDLESS = 10_000


def logged(path):
    """A log's lines of a number and a time, as the times of each number."""
    times = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        number, time = line.split()
        times.setdefault(int(number), []).append(float(time))
    return times


class Fedlv(Job):
    def __init__(self, sites, folder):
        self.study = StudyFolder(folder / "run")
        command = [sys.executable, "-m", "fedlv", "run", sites, "--out", self.study.root]
        super().__init__(folder, [[*command, "--set", f"rounds={ENDLESS}"]])

    def training(self):
        return Progress.read(self.study.progress).phase == "train"

    def rounds(self):
        _, history = load_checkpoint(self.study.checkpoint)
        return list(pairwise(each["finished"] for each in history["rounds"]))


class Stock(Job):
    def __init__(self, sites, folder, *, mixed_precision):
        self.names, self.log = list(site_folders(sites)), folder / "rounds.log"
        export = [sys.executable, HERE / "stock/job.py", folder, str(len(self.names)), str(ENDLESS)]
        subprocess.run(export, check=True, capture_output=True)
        env = os.environ | {
            "OMP_NUM_THREADS": str(max(1, cores() // len(self.names))),
            "OPENBLAS_NUM_THREADS": "1",
            "FL_LOG_LEVEL": "WARNING",
            "FEDLV_SITES": str(sites),
            "ROUND_LOG": str(self.log),
            "MIXED_PRECISION": "1" if mixed_precision else "",
        }
        command = [sys.executable, "-m", "nvflare.private.fed.app.simulator.simulator", folder / "stock"]
        command += ["-w", folder / "workspace", "-c", ",".join(self.names), "-t", len(self.names)]
        super().__init__(folder, [command], env)

    def training(self):
        return len(logged(self.log).get(0, [])) == len(self.names)

    def rounds(self):
        return list(pairwise(min(times) for number, times in sorted(logged(self.log).items()) if number))


class ComputeOnly(Job):
    """One single-threaded process a core, which beats one process with many threads."""

    def __init__(self, run, folder):
        self.log = folder / "rounds.log"
        env = shared_machine_environment(Settings(sites=["one"])) | {"OMP_NUM_THREADS": "1"}
        command = [sys.executable, HERE / "compute_only.py", run, self.log]
        super().__init__(folder, [[*command, core, cores()] for core in range(cores())], env)

    def role(self, process):
        return "client"

    def training(self):
        return len(logged(self.log)) == cores()

    def rounds(self):
        return [span for times in logged(self.log).values() for span in pairwise(times[1:])]
