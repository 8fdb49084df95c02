"""Typing into NVFlare's real admin console, fl_admin.sh."""

import re
import subprocess
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from fedlv.errors import UserError

_COMMAND_SECONDS = 180
_CONNECT_SECONDS = 180


@dataclass(frozen=True)
class AdminConsole:
    """The console exits 0 whatever happens, so each method reads its words."""

    kit: Path
    env: Mapping[str, str]
    transcript: Path

    @property
    def script(self) -> Path:
        return self.kit / "startup" / "fl_admin.sh"

    @property
    def transfer(self) -> Path:
        """Where it looks for jobs, and leaves downloads."""
        return self.kit / "transfer"

    def type(self, command: str) -> str:
        try:
            finished = subprocess.run(
                ["bash", self.script],
                input=f"{self.kit.name}\n{command}\nbye\n",
                env=self.env,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UserError(
                f"The admin console did not answer '{command}' in {_COMMAND_SECONDS} s."
            ) from None
        with self.transcript.open("a") as transcript:
            transcript.write(f"> {command}\n{finished.stdout}\n")
        return finished.stdout

    def wait_for(self, sites: Collection[str]) -> None:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while missing := set(sites) - set(
            re.findall(r"^\| (\S+)", self.type("check_status server"), re.MULTILINE)
        ):
            if time.monotonic() > deadline:
                raise UserError(f"{', '.join(sorted(missing))} did not connect; see {self.transcript}.")
            time.sleep(1)

    def submit(self, job_folder: str) -> str:
        submitted = re.search(r"Submitted job: ([0-9a-f-]{36})", self.type(f"submit_job {job_folder}"))
        if not submitted:
            raise UserError(f"The server refused the job; see {self.transcript}.")
        return submitted[1]

    def download(self, job_id: str) -> Path:
        self.type(f"download_job {job_id}")
        return self.transfer / job_id / "workspace"
