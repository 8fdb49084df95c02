"""Child processes that cannot outlive their launcher, even if it is killed outright.

Run as a module, this starts a command and ends its whole process tree once standard input closes.
"""

import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


class Guarded:
    """`lock` is held open until the last of the command's processes has gone."""

    def __init__(
        self, command: Sequence[str | Path], *, log: Path, env: Mapping[str, str], lock: int | None
    ) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                cwd=log.parent,
                pass_fds=[] if lock is None else [lock],
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        """Whether the command has yet to end."""
        return self._guard.poll() is None

    def processes_by(self, option: str) -> dict[str, psutil.Process]:
        """The live processes in the tree that were started with `option`, by its value."""
        found = {}
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._guard.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if option in (words := " ".join(process.cmdline()).split()):
                        found[words[words.index(option) + 1]] = process
        return found

    def stop(self) -> None:
        """End the command and all that it started, and wait for that."""
        assert self._guard.stdin
        self._guard.stdin.close()
        self._guard.wait()


def _guard(command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    # A process whose parent dies is adopted by init, so the tree is remembered as it grows.
    tree: set[psutil.Process] = set()
    ending = False
    while not ending:
        ending = bool(select.select([sys.stdin], [], [], 1.0)[0]) or child.poll() is not None
        tree = {process for process in tree if process.is_running()} | set(
            psutil.Process().children(recursive=True)
        )
    for process in tree:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    child.wait()


if __name__ == "__main__":
    _guard(sys.argv[1:])
