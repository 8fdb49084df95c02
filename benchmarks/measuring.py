"""Timing a command, and naming the hardware."""

import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Watched:
    began: float
    seconds: float
    processor_seconds: float  # other work changes these less, but they miss the sites that `run` starts


def fedlv_command(*words):
    """A mapping among the words stands for its --set options."""
    command = [sys.executable, "-m", "fedlv"]
    for word in words:
        is_settings = isinstance(word, dict)
        command += [f"--set={key}={value}" for key, value in word.items()] if is_settings else [word]
    return command


def watch(command, log, env=None, *, may_fail=False):
    """Run a command to its end, with its output in the file `log`."""
    os.sync()  # or it would wait for the last command's files
    began, before = time.time(), os.times()
    with log.open("w") as output:
        status = subprocess.run([*map(str, command)], env=env, stdout=output, stderr=output).returncode
    if status and not may_fail:
        sys.exit(f"{command[:6]} failed:\n{log.read_text()[-3000:]}")
    return Watched(began, time.time() - began, sum(os.times()[2:4]) - sum(before[2:4]))


def cores():
    return len(os.sched_getaffinity(0))


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    return {"cpu": model, "cores": cores(), "bfloat16": any("avx512_bf16" in line for line in lines)}
