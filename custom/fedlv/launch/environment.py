"""The environment of a whole federation on one machine."""

import os
from pathlib import Path

from fedlv.hospital.cores import CORES_VARIABLE, offer_cores, threads_for_each
from fedlv.methods import method_for
from fedlv.settings import Settings
from fedlv.workers import ALLOCATOR, available_cores


def thread_share(settings: Settings) -> int:
    """Threads for each site. Where sites train one after another, each has the whole machine."""
    return threads_for_each(len(settings.sites) if method_for(settings).simultaneous else 1)


def shared_machine_environment(settings: Settings) -> dict[str, str]:
    """Thread counts and allocator settings. The user's own values win."""
    # Idle BLAS threads spin, and would starve the other sites.
    threads = {"OMP_NUM_THREADS": str(thread_share(settings)), "OPENBLAS_NUM_THREADS": "1"}
    return threads | ALLOCATOR | dict(os.environ)


def run_environment(settings: Settings, scratch: Path) -> dict[str, str]:
    """That environment for one run, in which sites take turns if they outnumber the cores."""
    env = shared_machine_environment(settings) | {"TMPDIR": str(scratch)}
    threads = int(env["OMP_NUM_THREADS"]) if env["OMP_NUM_THREADS"].isdecimal() else 1
    sites_at_once = max(1, available_cores() // max(1, threads))
    if sites_at_once < len(settings.sites):
        offer_cores(scratch / "cores", sites_at_once)
        env[CORES_VARIABLE] = str(scratch / "cores")
    return env
