"""Running the present code, or an earlier commit's, in the same environment."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Version:
    """Each version works with a `run` of its own default job, and with that run's global model."""

    name: str
    tree: Path
    run: Path

    @property
    def model(self):
        return self.run / "global"

    @property
    def env(self):
        return os.environ | {"PYTHONPATH": str(self.tree / "custom")}

    @cached_property
    def commands(self):
        text = subprocess.check_output([sys.executable, "-m", "fedlv", "--help"], env=self.env, text=True)
        return re.findall(r"^  (\w+)", text.partition("Commands:")[2], re.MULTILINE)


def add_versions(parser):
    parser.add_argument("run", type=Path, help="a run of the default job")
    parser.add_argument("--earlier", nargs=2, metavar=("COMMIT", "RUN"), help="to compare, with its own run")


def versions(options, scratch):
    """Those that `add_versions` asks for, the present one first. An earlier one is unpacked in `scratch`."""
    found = [Version("present", ROOT, options.run.resolve())]
    if options.earlier:
        commit, run = options.earlier
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
        (tree := scratch / commit).mkdir()
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        found.append(Version(commit, tree, Path(run).resolve()))
    for version in found:  # so that none is timed without its bytecode
        subprocess.run([sys.executable, "-m", "compileall", "-q", version.tree / "custom"], check=True)
    return found
