"""Sites that share one machine: one works on a core at a time, and the largest goes first.

Sites that all ran at once would empty each other's caches, and the largest would finish a round alone.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from fedlv.workers import available_cores

CORES_VARIABLE = "FEDLV_CORES"  # names a folder from `offer_cores`
_POLL_SECONDS = 0.015
_DEFERENCE_SECONDS = 1.0  # a larger site that leaves a core idle for this long has died or hangs


def threads_for_each(sites_at_once: int) -> int:
    """The threads that each site gets when this many train at the same time."""
    return max(1, available_cores() // sites_at_once)


def offer_cores(folder: Path, count: int) -> None:
    """Make the folder through which `count` sites at a time are admitted."""
    (folder / "waiting").mkdir(parents=True)
    for number in range(count):
        (folder / f"core-{number}").touch()


@contextmanager
def core_turn(work: int, check_abort: Callable[[], None]) -> Iterator[None]:
    """Wait for a core and hold it. A site with a machine to itself goes straight on.

    `work` ranks the waiting sites, in any unit. `check_abort` is called while waiting, and may raise.
    A core is a file lock, so the system frees it if its holder is killed.
    """
    with ExitStack() as held:
        if folder := os.environ.get(CORES_VARIABLE):
            cores = [held.enter_context(path.open()) for path in Path(folder).glob("core-*")]
            ticket = Path(folder, "waiting", f"{work:020d}-{os.getpid()}")
            ticket.touch()
            try:
                _wait(cores, ticket, check_abort)
            finally:
                ticket.unlink(missing_ok=True)
        yield


def _wait(cores: Sequence[IO[str]], ticket: Path, check_abort: Callable[[], None]) -> None:
    last_busy = time.monotonic()
    while True:
        check_abort()
        if core := _lock_one(cores):
            larger = [other for other in ticket.parent.iterdir() if other.name > ticket.name]
            if not larger or time.monotonic() - last_busy > _DEFERENCE_SECONDS:
                for abandoned in larger:
                    abandoned.unlink(missing_ok=True)
                return
            fcntl.flock(core, fcntl.LOCK_UN)
        else:
            last_busy = time.monotonic()
        time.sleep(_POLL_SECONDS)


def _lock_one(cores: Sequence[IO[str]]) -> IO[str] | None:
    for core in cores:
        with suppress(BlockingIOError):
            fcntl.flock(core, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return core
    return None
