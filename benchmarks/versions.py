"""Running the present code, or an earlier commit's, in the same environment."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Version:
    name: str
    tree: Path

    @classmethod
    def at(cls, commit, scratch):
        """An earlier commit, unpacked in `scratch`."""
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
        (tree := scratch / commit).mkdir()
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        for each in (tree, ROOT):  # so that neither is timed without its bytecode
            subprocess.run([sys.executable, "-m", "compileall", "-q", each / "custom"], check=True)
        return cls(commit, tree)

    @property
    def env(self):
        return os.environ | {"PYTHONPATH": str(self.tree / "custom")}

    def has(self, command):
        asked = [sys.executable, "-m", "fedlv", command, "--help"]
        return not subprocess.run(asked, env=self.env, capture_output=True).returncode


PRESENT = Version("present", ROOT)
