"""NVFlare's simulator, with each client copied from one process that has done their imports.

Run as a module, with the job's folder, the workspace and the sites. Seven fresh clients would import torch
seven times, which takes longer than several rounds.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from multiprocessing import forkserver
from types import SimpleNamespace

from setproctitle import getproctitle, setproctitle

getproctitle()  # it finds its place now, before any import changes the environment
_PRELOADED = [
    "fedlv.launch.simulator",
    "nvflare.private.fed.app.simulator.simulator_worker",
    "fedlv.federation.executor",
    "monai.networks.nets",
    "monai.losses",
    "torch._dynamo",  # which Adam imports
]


class _Client:
    """As much of `subprocess.Popen` as the simulator uses."""

    def __init__(self, command: list[str], *, env: dict[str, str], **_: object) -> None:
        self._process = multiprocessing.get_context("forkserver").Process(target=_run, args=(command, env))
        self._process.start()
        self.terminate, self.kill = self._process.terminate, self._process.kill

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float) -> None:
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)


def _run(command: list[str], env: dict[str, str]) -> None:
    """Become the process that `python -m MODULE ARGUMENTS` would be."""
    gc.freeze()  # or a collection would copy every page that the clients share
    os.setsid()
    os.environ.update(env)
    setproctitle(" ".join(command))
    sys.argv = command[command.index("-m") + 1 :]
    del sys.modules[sys.argv[0]]
    runpy.run_module(sys.argv[0], run_name="__main__")


def _simulate(job: str, workspace: str, *sites: str) -> None:
    forkserver.set_forkserver_preload(_PRELOADED)
    forkserver.ensure_running()  # first, so that it imports while the server starts
    from nvflare.private.fed.app.simulator import simulator_runner

    simulator_runner.subprocess = SimpleNamespace(Popen=_Client, TimeoutExpired=subprocess.TimeoutExpired)
    # It waits a whole second, three times over, for things that take a moment.
    simulator_runner.time = SimpleNamespace(time=time.time, sleep=lambda seconds: time.sleep(seconds / 10))
    runner = simulator_runner.SimulatorRunner(
        job, workspace, ",".join(sites), threads=len(sites), log_config=os.environ["FL_LOG_LEVEL"]
    )
    runner.run_process({})  # `run` would do this in a child, which cannot use our fork server


if __name__ == "__main__":
    _simulate(*sys.argv[1:])
