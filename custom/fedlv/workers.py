"""Using the machine: several tasks at once in copies of this process, and keeping freed memory."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from fedlv.errors import UserError

MAX_WORKERS = 8  # each holds a study in memory
_AHEAD = 2  # items begun for each worker, and so the most that a kill can waste
_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")
_job: tuple[Callable[[Any], Any], Sequence[Any]]  # a worker's own

ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}
_PARAMETERS = {"MALLOC_MMAP_MAX_": -4, "MALLOC_TRIM_THRESHOLD_": -1}  # mallopt's numbers for them


def available_cores() -> int:
    """The cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers_for(items: int) -> int:
    """One more than the cores, or than OMP_NUM_THREADS, so that none waits for a disk or the last item."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(asked) if asked.isdecimal() else available_cores()
    return min(items, cores + 1, MAX_WORKERS) if _can_fork() and cores > 1 else 1


def _can_fork() -> bool:
    """Only Linux copies a process safely, and never one that has started CUDA."""
    has_cuda = (torch := sys.modules.get("torch")) and torch.cuda.is_initialized()
    return sys.platform == "linux" and not (has_cuda or multiprocessing.current_process().daemon)


def in_a_copy(work: Callable[[], _Outcome]) -> _Outcome:
    """`work()`, in a copy of this process where one can be made, so that it leaves this one as it is."""
    (outcome,) = _in_workers(lambda _: work(), [None], 1) if _can_fork() else [work()]
    return outcome


def in_order(
    work: Callable[[_Item], _Outcome], items: Sequence[_Item], workers: int
) -> Generator[_Outcome, None, None]:
    """`map(work, items)`. The workers see this process as it is when the first outcome is asked for."""
    yield from _in_workers(work, items, workers) if workers > 1 else map(work, items)


def _in_workers(
    work: Callable[[_Item], _Outcome], items: Sequence[_Item], workers: int
) -> Iterator[_Outcome]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (work, items))
    begun: deque[Future[_Outcome]] = deque()
    try:
        for number in range(len(items)):
            begun.append(pool.submit(_work_on, number))
            if len(begun) == _AHEAD * workers:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    except BrokenProcessPool:
        raise UserError(
            "A worker was killed, most likely for lack of memory. Run the command again; "
            "with OMP_NUM_THREADS=1 it does one thing at a time."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _job
    _job = work, items
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # more would wait for ever on threads that were not copied
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _work_on(number: int) -> Any:
    work, items = _job
    return work(items[number])


def _end_with(parent: BaseProcess) -> None:
    """A worker shares its parent's lock on the folder, so it must not outlive it."""
    parent.join()
    os._exit(1)


def keep_freed_memory() -> None:
    """Apply `ALLOCATOR` to a process that has already started. The user's own variables win."""
    if platform.libc_ver()[0] == "glibc":
        for name in ALLOCATOR.keys() - os.environ.keys():
            ctypes.CDLL(None).mallopt(_PARAMETERS[name], int(ALLOCATOR[name]))
