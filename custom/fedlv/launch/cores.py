"""Sharing one machine's cores among several sites."""

import ctypes
import math
import os
import platform
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from fedlv.settings import Settings

_SHARE_PER_NICE_STEP = 1.25
_MAX_NICE = 19
_TURN_NANOSECONDS = 100_000_000  # the longest that Linux allows
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # system call numbers; Python has no wrapper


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
        # Huge pages, which need a heap that grows in large steps.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        "MALLOC_TOP_PAD_": str(16 * 2**20),
    }
    return defaults | dict(os.environ)


def finish_together(work: Mapping[psutil.Process, int]) -> None:
    """Give each site processor time in proportion to its work, so that no core idles at a round's end."""
    for process, amount in work.items():
        # One step for all lets the server and NVFlare's message threads go first.
        steps = 1 + round(math.log(max(work.values()) / amount, _SHARE_PER_NICE_STEP))
        with suppress(psutil.Error, OSError):
            nice = min(process.nice() + steps, _MAX_NICE)
            process.nice(nice)
            _take_long_turns(process.pid, nice)
            # Each client has its own scheduling group, which Linux weighs before its processes.
            Path(f"/proc/{process.pid}/autogroup").write_text(str(nice))
            time.sleep(0.11)  # the kernel takes ten such changes a second


def _take_long_turns(pid: int, nice: int) -> None:
    """Sites that swap every few milliseconds empty each other's caches. Linux before 6.12 ignores this."""
    if call := _SCHED_SETATTR.get(platform.machine()):
        fields = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
        request = fields.pack(fields.size, os.sched_getscheduler(pid), 0, nice, 0, _TURN_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(call, pid, request, 0)
