"""Jobs that take turns with the whole machine, so that a change in its speed touches all of them alike."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

from measuring import peak_megabytes, role_of

TURN_SECONDS = 1.5  # the other three jobs' turns must stay under NVFlare's time-outs of 5 s


class Job:
    """Subclasses give `training()`, and `rounds()`: the start and end of each whole round but the first."""

    role = staticmethod(role_of)

    def __init__(self, folder, commands, env=None):
        folder.mkdir(exist_ok=True)
        self._output, self._began = folder / "output.log", time.time()
        with self._output.open("w") as output:
            self._roots = [
                psutil.Popen([str(word) for word in each], env=env, stdout=output, stderr=subprocess.STDOUT)
                for each in commands
            ]
        self._turns = []

    def warm_up(self):
        """Run alone for two rounds, and then stand still."""
        self._wait_until(self.training)
        self.startup_seconds = time.time() - self._began
        self._wait_until(self.rounds)
        self._processes = self._tree()
        self._signal(psutil.Process.suspend)

    def take_turn(self):
        began = time.time()
        self._signal(psutil.Process.resume)
        time.sleep(TURN_SECONDS)
        self._signal(psutil.Process.suspend)
        self._turns.append((began, time.time()))
        self._require_running()

    def round_seconds(self):
        """The running time of each round that began after the turns did."""
        return [
            sum(max(0, min(end, paused) - max(start, resumed)) for resumed, paused in self._turns)
            for start, end in self.rounds()
            if self._turns and start > self._turns[0][0]
        ]

    def peak_memory_mb(self):
        peaks = {}
        for process in self._processes:
            role = self.role(process)
            peaks[role] = max(peaks.get(role, 0), peak_megabytes(process))
        return peaks

    def close(self):
        self._processes = self._tree()
        self._signal(psutil.Process.kill)
        psutil.wait_procs(self._roots)

    def _tree(self):
        living = [root for root in self._roots if root.poll() is None]
        return [process for root in living for process in (root, *root.children(recursive=True))]

    def _signal(self, send):
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                send(process)

    def _wait_until(self, condition):
        while not condition():
            self._require_running()
            time.sleep(0.25)

    def _require_running(self):
        if any(root.poll() is not None for root in self._roots):
            sys.exit(f"A job ended early:\n{self._output.read_text()[-3000:]}")
