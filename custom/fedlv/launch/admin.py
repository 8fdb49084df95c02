"""Talking to a server with the coordinator's kit: by NVFlare's Python API, or by its real admin console."""

import re
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from cryptography import x509
from nvflare.apis.fl_exception import FLCommunicationError
from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session, new_secure_session

from fedlv.errors import UserError
from fedlv.hospital.credentials import name_in
from fedlv.launch.kit import honour_https_proxy

_SILENCE = (api_spec.InternalError, api_spec.NoConnection, api_spec.NoReply, api_spec.SessionClosed)
_REFUSALS = (
    *(api_spec.AuthenticationError, api_spec.AuthorizationError, FLCommunicationError),
    *(api_spec.InvalidJobDefinition, api_spec.JobNotFound),
)

_COMMAND_SECONDS = 180
_CONNECT_SECONDS = 180


class ServerSilent(UserError):
    """The server gave the coordinator no answer."""


class AdminSession:
    """It signs in when it is first used, and waits `patience` seconds for the server."""

    def __init__(self, kit: Path, patience: float = 30) -> None:
        if not (kit / "startup" / "fed_admin.json").is_file():
            raise UserError(f"{kit}: not an admin's kit. Give the folder that holds startup/fl_admin.sh.")
        self.kit, self._patience = kit.resolve(), patience

    @property
    def user(self) -> str:
        """The name in the kit's certificate."""
        return name_in(self.certificate("client.crt"))

    def certificate(self, name: str) -> x509.Certificate:
        """One of the kit's certificates, by its file's name."""
        return x509.load_pem_x509_certificate((self.kit / "startup" / name).read_bytes())

    def connected(self) -> set[str]:
        """The sites from which the server has heard lately."""
        with self.api() as session:
            return {site.name for site in session.get_system_info().client_info}

    def statuses(self) -> dict[str, str]:
        """Each job's status, such as RUNNING or FINISHED:COMPLETED, by its id, oldest first."""
        with self.api() as session:
            return {job["job_id"]: job["status"] for job in session.list_jobs()}

    def live_jobs(self, name: str) -> list[str]:
        """The ids of the jobs of this name that have not ended."""
        with self.api() as session:
            jobs = session.list_jobs(name_prefix=name)
        return [
            job["job_id"]
            for job in jobs
            if job["job_name"] == name and not job["status"].startswith("FINISHED")
        ]

    def download(self, job_id: str) -> Path:
        """Fetch the folder in which the server ran a job that has ended."""
        with self.api() as session:
            return Path(session.download_job_result(job_id), "workspace")

    @contextmanager
    def api(self) -> Iterator[Session]:
        """The API itself, with its errors as `UserError`."""
        try:
            yield self._session
        except _SILENCE as error:
            raise ServerSilent(f"The server did not answer ({error}). Check that it is running.") from None
        except _REFUSALS as error:
            raise UserError(f"The server refused: {error}") from None

    def close(self) -> None:
        """Sign out."""
        if "_session" in vars(self):
            with suppress(ServerSilent), self.api() as session:
                session.close()
            del self._session

    @cached_property
    def _session(self) -> Session:
        honour_https_proxy()
        return new_secure_session(self.user, str(self.kit), timeout=self._patience)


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
