"""The coordinator's side of a deployment: NVFlare's admin console, fl_admin.sh, and its Python API."""

import re
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from nvflare.fuel.flare_api.api_spec import InternalError, NoConnection, NoReply, SessionClosed
from nvflare.fuel.flare_api.flare_api import Session, new_secure_session

from fedlv.errors import UserError

_COMMAND_SECONDS = 180
_CONNECT_SECONDS = 180


class ServerSilent(UserError):
    """The server gave the coordinator no answer."""


class AdminConsole:
    """Jobs are typed into the console, as in the runbook. It exits 0 whatever happens, so the API asks."""

    def __init__(self, kit: Path, env: Mapping[str, str], transcript: Path) -> None:
        self.kit, self.transcript, self._env = kit, transcript, env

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
                input=f"{self.kit.name}\n{command}\nbye\n",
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
        deadline = time.monotonic() + _CONNECT_SECONDS
        with self.api() as session:
            while missing := set(sites) - {site.name for site in session.get_system_info().client_info}:
                if time.monotonic() > deadline:
                    raise UserError(f"{', '.join(sorted(missing))} did not connect.")
                time.sleep(0.5)

    def statuses(self) -> dict[str, str]:
        """Each job's status, such as RUNNING or FINISHED:COMPLETED, by its id."""
        with self.api() as session:
            return {job["job_id"]: job["status"] for job in session.list_jobs()}

    def download(self, job_id: str) -> Path:
        """Fetch the folder in which the server ran a job that has ended."""
        with self.api() as session:
            return Path(session.download_job_result(job_id), "workspace")

    @contextmanager
    def api(self) -> Iterator[Session]:
        """NVFlare's Python API, signed in as the coordinator."""
        try:
            yield self._session
        except (InternalError, NoConnection, NoReply, SessionClosed) as error:
            raise ServerSilent(f"The server did not answer ({error}).") from None

    def close(self) -> None:
        """Sign out of the API."""
        if "_session" in vars(self):
            with suppress(ServerSilent), self.api() as session:
                session.close()
            del self._session

    @cached_property
    def _session(self) -> Session:
        return new_secure_session(self.kit.name, str(self.kit), timeout=_COMMAND_SECONDS)
