"""Typing into NVFlare's real admin console, fl_admin.sh."""

import re
import subprocess
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from fedlv.errors import UserError
from fedlv.launch.session import AdminSession, ServerSilent

_COMMAND_SECONDS = 180
_CONNECT_SECONDS = 180


class AdminConsole(AdminSession):
    """Jobs are typed into the console, as in the runbook. It exits 0 whatever happens, so the API asks."""

    def __init__(self, kit: Path, env: Mapping[str, str], transcript: Path) -> None:
        super().__init__(kit, patience=_CONNECT_SECONDS)
        self.transcript, self._env = transcript, env

    @property
    def script(self) -> Path:
        """The console's own start script."""
        return self.kit / "startup" / "fl_admin.sh"

    @property
    def transfer(self) -> Path:
        """Where it looks for jobs, and leaves downloads."""
        return self.kit / "transfer"

    def type(self, command: str) -> str:
        """Sign in, type `command`, and return all that the console printed."""
        try:
            finished = subprocess.run(
                ["bash", self.script],
                input=f"{self.user}\n{command}\nbye\n",
                env=self._env,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ServerSilent(f"The console did not answer '{command}' in {_COMMAND_SECONDS} s.") from None
        with self.transcript.open("a") as transcript:
            transcript.write(f"> {command}\n{finished.stdout}\n")
        return finished.stdout

    def submit(self, job_folder: str) -> str:
        """Submit a folder in `transfer`, and return the job's id."""
        submitted = re.search(r"Submitted job: ([0-9a-f-]{36})", self.type(f"submit_job {job_folder}"))
        if not submitted:
            raise UserError(f"The server refused the job; see {self.transcript}.")
        return submitted[1]

    def wait_for(self, sites: Collection[str]) -> None:
        """Return once all of `sites` are connected."""
        missing, deadline = set(sites), time.monotonic() + _CONNECT_SECONDS
        while True:
            with suppress(ServerSilent):  # it may still be starting
                if not (missing := set(sites) - self.connected()):
                    return
            if time.monotonic() > deadline:
                raise UserError(f"{', '.join(sorted(missing))} did not connect.")
            time.sleep(0.5)
