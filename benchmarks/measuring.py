"""Running a command while watching the memory of its processes."""

import os
import platform
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from fedlv.files import read_json
from fedlv.study.progress import Progress


@dataclass
class Watched:
    began: float
    seconds: float
    megabytes: dict  # by role, "server" or "client": (time, the largest such process's resident size)

    def peak(self, role):
        return round(max((size for _, size in self.megabytes[role]), default=0))


def role_of(process):
    return "client" if "--client" in process.cmdline() else "server"


def watch(command, log, on_tick):
    began, megabytes = time.time(), defaultdict(list)
    with log.open("w") as output:
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            sizes = defaultdict(int)
            with suppress(psutil.NoSuchProcess):
                for child in process.children(recursive=True):
                    role = role_of(child)
                    sizes[role] = max(sizes[role], child.memory_info().rss / 2**20)
            for role, size in sizes.items():
                megabytes[role].append((time.time(), size))
            on_tick()
            time.sleep(1)
    if process.returncode:
        sys.exit(f"{command} failed:\n{log.read_text()[-3000:]}")
    return Watched(began, time.time() - began, megabytes)


def run_fedlv(sites, out, settings):
    """Run the default job. Returns its figures, and the memory trace of the training rounds."""
    training = []

    def note_training():
        if Progress.read(out / "server" / "progress.json").phase == "train":
            training.append(time.time())

    command = [sys.executable, "-m", "fedlv", "run", sites, "--out", out]
    command += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    watched = watch(command, out.with_suffix(".log"), on_tick=note_training)
    results = read_json(out / "results.json")
    # The first round warms up and validates nothing.
    rounds = [later["finished"] - earlier["finished"] for earlier, later in pairwise(results["rounds"])]
    figures = {
        "rounds": rounds,
        "round_seconds": median(rounds),
        "startup_seconds": training[0] - watched.began,
        "total_seconds": watched.seconds,
        "peak_memory_mb": {role: watched.peak(role) for role in ("server", "client")},
        "validation_dice": results["rounds"][-1]["overall"]["lv"]["dice"],
    }
    trace = {
        role: [size for at, size in sizes if training[0] <= at <= training[-1]]
        for role, sizes in watched.megabytes.items()
    }
    return figures, trace


def cores():
    return len(os.sched_getaffinity(0))


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    return {"cpu": model, "cores": cores(), "bfloat16": any("avx512_bf16" in line for line in lines)}
