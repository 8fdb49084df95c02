"""Keeping a folder's files up to date while it is edited. It has a process of its own, so no edit waits."""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from fedlv.errors import UserError
from fedlv.prediction.correction_files import CorrectionFiles
from fedlv.prediction.decisions import locked_store, withdraw_if_changed
from fedlv.prediction.publishing import publish

_QUIET_SECONDS, _RETRY_SECONDS = 1.5, 10
_CHANGED, _LAST = b"c", b"l"


@contextmanager
def file_writer(folder: Path) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each change. When the context ends, the files have all of them."""
    command = [sys.executable, "-m", __name__, str(folder.absolute())]
    # In a session of its own, so that Ctrl-C lets it finish.
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:

        def send(message: bytes) -> None:
            with suppress(BrokenPipeError):  # the store has it all the same
                process.stdin and process.stdin.write(message)

        send(_CHANGED)  # an editor that was killed may have left files to write
        yield partial(send, _CHANGED)
        send(_LAST)


def _write_when_quiet(folder: Path) -> None:
    wait: float | None = None
    said = ""
    while True:
        message = os.read(0, 4096) if select.select([0], [], [], wait)[0] else None
        if message == b"":  # the editor was killed, and the next command writes the files
            return
        if message and _LAST not in message:
            wait = _QUIET_SECONDS
            continue
        problem = _write(folder)
        if problem not in ("", said):
            print(said := problem, flush=True)
        if message:
            return
        wait = _RETRY_SECONDS if problem else None


def _write(folder: Path) -> str:
    say = partial(print, flush=True)
    try:
        with locked_store(folder, say) as store:
            withdraw_if_changed(store, store.entries(), CorrectionFiles.find(store), say)
            for stem, problem in publish(store, say).items():
                say(f"{stem}: {problem}")
    except (UserError, OSError) as error:
        return f"Your changes are saved, but the folder's files do not have them yet: {error}"
    return ""


if __name__ == "__main__":
    os.nice(10)
    _write_when_quiet(Path(sys.argv[1]))
