"""Running the real command, and reading what it wrote."""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import psutil
import pytest

ROOT = Path(__file__).parent.parent
RELEASE, SECOND_RELEASE = "5345884", "1019efe"  # they wrote format versions 1 and 2
FEDLV = [sys.executable, "-m", "fedlv"]
# Too small to learn much, and so quick. For tests of everything but accuracy.
TINY = {"rounds": 4, "fine_tune_epochs": 1, "crop_size": 32, "spacing_mm": 4, "channels": "8,16,16"}


def shell_env():
    """For kits and shell commands: they find this Python, and no proxy."""
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def code_blocks(page, language):
    """The manual's examples on one page."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def sets(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def fedlv(*arguments, succeeds=True, **options):
    done = subprocess.run(
        [*FEDLV, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    output = done.stdout + done.stderr
    assert "Traceback" not in output, output
    assert (done.returncode == 0) == succeeds, output
    return output


@cache
def _release_folder(commit):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks the release, commit {commit}")
    folder = TemporaryDirectory(prefix="fedlv-release-")
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive.stdout, check=True)
    return folder


def release_environment(commit=RELEASE):
    """The environment in which Python imports a released fedlv, and its tests' helpers."""
    folder = _release_folder(commit).name
    return os.environ | {"PYTHONPATH": f"{folder}/custom:{folder}/tests"}


def released(*arguments, commit=RELEASE, **options):
    """Run a command of a released fedlv."""
    return fedlv(*arguments, env=release_environment(commit), **options)


@contextmanager
def in_background(*arguments):
    process = subprocess.Popen(
        [*FEDLV, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def descendants(pid, *words):
    """The processes below `pid` whose command line holds every one of `words`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            line = " ".join(process.cmdline()) + " "
            if "fedlv.launch.guard" not in line and all(word in line for word in words):
                found.append(process)
    return found


def load_json(path):
    return json.loads(Path(path).read_text())


def load_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def weights_of(run):
    """Every package's weights, byte for byte, by its place in the run's folder."""
    paths = [*run.glob("global/model.safetensors"), *run.glob("sites/*/model/model.safetensors")]
    assert paths
    return {str(path.relative_to(run)): path.read_bytes() for path in paths}


def files_holding(folder, text):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.lower().encode() in path.read_bytes().lower()]


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def rewrite(path, change=lambda array: array, affine=None, target=None):
    image = nib.load(path)
    changed = nib.Nifti1Image(change(voxels(path)), image.affine if affine is None else affine)
    nib.save(changed, target or path)
    return target or path
