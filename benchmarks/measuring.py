"""Running a command while watching its time, its phases and the memory of its processes."""

import json
import os
import platform
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Watched:
    began: float
    seconds: float
    phases: Counter  # the seconds in each, for a run
    megabytes: int  # the most that any one process held


def fedlv_command(*words):
    """A mapping among the words stands for its --set options."""
    command = [sys.executable, "-m", "fedlv"]
    for word in words:
        is_settings = isinstance(word, dict)
        command += [f"--set={key}={value}" for key, value in word.items()] if is_settings else [word]
    return command


def phase_of(run):
    if (run / "results.json").exists():
        return "report"
    progress = run / "server" / "progress.json"
    return json.loads(progress.read_text())["phase"] if progress.exists() else "check and start"


def watch(command, log, env=None, run=None):
    """Run a command to its end. `run` is its --out, if it is a study."""
    began = last = time.time()
    phases, largest, ticks = Counter(), 0, 0
    with log.open("w") as output:
        words = [str(word) for word in command]
        process = psutil.Popen(words, env=env, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            time.sleep(0.05)
            if run:
                phases[phase_of(run)] += (now := time.time()) - last
                last = now
            if (ticks := ticks + 1) % 20 == 0:
                with suppress(psutil.NoSuchProcess):
                    family = [process, *process.children(recursive=True)]
                    largest = max(largest, *(each.memory_info().rss for each in family))
    if process.returncode:
        sys.exit(f"{command[:6]} failed:\n{log.read_text()[-3000:]}")
    return Watched(began, time.time() - began, phases, largest // 2**20)


def cores():
    return len(os.sched_getaffinity(0))


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    return {"cpu": model, "cores": cores(), "bfloat16": any("avx512_bf16" in line for line in lines)}
