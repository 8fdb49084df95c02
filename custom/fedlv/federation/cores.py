"""Sharing one machine's cores among several sites."""

import os

from fedlv.settings import Settings


def thread_share(settings: Settings) -> int:
    """Threads for each site. Only FedAvg has the sites train at the same time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // len(settings.sites)) if settings.workflow == "fedavg" else cores


def shared_machine_environment(settings: Settings) -> dict[str, str]:
    """The environment for a whole federation on this machine. The user's own values win."""
    defaults = {
        "OMP_NUM_THREADS": str(thread_share(settings)),
        # Idle BLAS threads spin, and would starve the other sites.
        "OPENBLAS_NUM_THREADS": "1",
        # Otherwise glibc hands each batch's tensors back to the system, and faults them in again.
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    }
    return defaults | dict(os.environ)
