"""A provisioned, mutually authenticated deployment on this machine. It never opens a site's data."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import yaml

from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json
from fedlv.launch.bundle import BUNDLE, stage_job
from fedlv.launch.console import AdminConsole
from fedlv.launch.cores import shared_machine_environment
from fedlv.launch.guard import Guarded
from fedlv.launch.kit import configure_kit, job_store
from fedlv.launch.simulation import choose_sites
from fedlv.settings import Settings
from fedlv.study.progress import POLL_SECONDS, Progress, StudyFailed
from fedlv.study.record import Study, StudyFolder

_SERVER, _JOB_FOLDER = "localhost", "fedlv-job"
_SCHEDULING_SECONDS = 180


class Deployment:
    """`out`/poc/state lasts, so a study resumes.

    The kits are provisioned at each start in a temporary folder: NVFlare cannot run from a path with a
    space, and the private keys go when the deployment does.
    """

    def __init__(self, settings: Settings, out: Path) -> None:
        self._settings, self._out = settings, out.resolve()
        self._state = self._out / "poc" / "state"
        self._study = StudyFolder(self._state / "server" / settings.study)
        self._parties: dict[str, Guarded] = {}
        self._env = shared_machine_environment(settings)
        # Otherwise a finished job waits 15 minutes for word from a site that has vanished.
        self._env.setdefault("NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT", "30")
        # The kits' scripts call python3, which must be this one.
        self._env["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        )

    @classmethod
    @contextmanager
    def started(
        cls, sites: Path, job: str, settings: Settings, out: Path, *, with_code: bool
    ) -> Iterator["Deployment"]:
        folders, settings = choose_sites(sites, settings)
        claim_folder(out, "poc", outside=[sites, *folders.values()])
        deployment = cls(settings, out)
        with exclusive(out) as lock, TemporaryDirectory(prefix="fedlv-") as scratch, ExitStack() as ending:
            deployment._refuse_another_study()
            deployment._provision(Path(scratch), folders, with_code)
            stage_job(job, settings, deployment.console.transfer / _JOB_FOLDER, with_code=with_code)
            ending.callback(deployment._collect)
            for name in (_SERVER, *folders):
                command = ["bash", str(deployment._kits / name / "startup" / "sub_start.sh"), "--once"]
                log = deployment._kits / name / "output.log"
                deployment._parties[name] = Guarded(command, log=log, env=deployment._env, lock=lock)
                ending.callback(deployment._parties[name].stop)
                if name == _SERVER:
                    deployment._wait_for_server()
            deployment.console.wait_for(folders)
            yield deployment

    def run_job(self, watch: Callable[[Progress], None]) -> None:
        self._study.progress.unlink(missing_ok=True)
        job_id, submitted = self.console.submit(_JOB_FOLDER), time.monotonic()
        while not (status := self._status(job_id)).startswith("FINISHED"):
            progress = Progress.read(self._study.progress)
            if progress.reason:
                break
            watch(progress)
            self._require_parties()
            if status == "SUBMITTED" and time.monotonic() - submitted > _SCHEDULING_SECONDS:
                raise StudyFailed(
                    f"The job was never scheduled; see {self._out / 'server' / 'workspace' / 'log.txt'}."
                )
            time.sleep(POLL_SECONDS)
        if status != "FINISHED:COMPLETED" or not self._study.results.exists():
            reason = (
                self._crash(job_id)
                or Progress.read(self._study.progress).reason
                or f"The job ended as {status}; see {self._out / 'server' / 'workspace' / 'log.txt'}."
            )
            raise StudyFailed(reason, sorted(self._state.glob("sites/*/*/errors.log")))
        downloaded = StudyFolder(self.console.download(job_id) / "fedlv")
        if not downloaded.results.exists():
            raise StudyFailed(f"The download failed; see {self.console.transcript}.")
        self._publish(downloaded)

    def instructions(self) -> str:
        return (
            f"The deployment is up. Open the console in another terminal:\n"
            f"  PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH {self.console.script}\n"
            f"Sign in as {self.console.kit.name}, and type: submit_job {_JOB_FOLDER}\n"
            f"Ctrl-C here stops everything and collects the output in {self._out}."
        )

    def wait_until_stopped(self) -> None:
        with suppress(KeyboardInterrupt):
            while self._parties[_SERVER].running:
                time.sleep(POLL_SECONDS)
        if self._study.results.exists():
            self._publish(self._study)

    def _refuse_another_study(self) -> None:
        for checkpoint in self._state.glob("server/*/server/checkpoint.safetensors"):
            Study.resume(StudyFolder(checkpoint.parent.parent), self._settings)

    def _provision(self, scratch: Path, sites: dict[str, Path], with_code: bool) -> None:
        project = yaml.safe_load((BUNDLE / "poc" / "project.yml").read_text())
        server, admin = project["participants"]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = server["fed_learn_port"] = probe.getsockname()[1]
        project["participants"] += [{"name": name, "type": "client", "org": server["org"]} for name in sites]
        (scratch / "project.yml").write_text(yaml.safe_dump(project, sort_keys=False))
        command = [sys.executable, "-m", "nvflare.lighter.provision", "-p", "project.yml", "-w", "."]
        provisioned = subprocess.run(command, cwd=scratch, env=self._env, capture_output=True, text=True)
        self._kits = kits = scratch / project["name"] / "prod_00"
        if not kits.is_dir():
            raise UserError(f"NVFlare could not provision the kits: {provisioned.stdout}{provisioned.stderr}")
        self._env["TMPDIR"] = str(scratch)
        # Jobs left by an earlier start would come back stuck; the study itself is kept elsewhere.
        shutil.rmtree(job_store(self._state / "server").parent, ignore_errors=True)
        configure_kit(kits / _SERVER, state=self._state / "server", data=None, allow_code=with_code)
        for name, data in sites.items():
            configure_kit(kits / name, state=self._state / "sites" / name, data=data, allow_code=with_code)
        self.console = AdminConsole(self._kits / admin["name"], self._env, self._out / "poc" / "console.log")

    def _wait_for_server(self) -> None:
        """A client that finds no server backs off for many seconds."""
        while True:
            self._require_parties()
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.2)

    def _require_parties(self) -> None:
        for name, party in self._parties.items():
            if not party.running and (name == _SERVER or not self._settings.quorum):
                raise StudyFailed(f"The process of {'the server' if name == _SERVER else name} died.")

    def _status(self, job_id: str) -> str:
        """From the job's meta: the console's monitor_job calls a failed job finished too."""
        return str(read_json(job_store(self._state / "server") / job_id / "meta")["status"])

    def _crash(self, job_id: str) -> str | None:
        """NVFlare aborts the job when a site's job process dies, and names the site only in its own log."""
        log = (self._kits / _SERVER / "log.txt").read_text(errors="replace")
        failed = re.search(rf"Failing job {job_id} due to reported failure from ([\w-]+)", log)
        return f"The job's process at {failed[1]} died." if failed else None

    def _publish(self, finished: StudyFolder) -> None:
        out = StudyFolder(self._out)
        if finished.global_model.exists():
            shutil.copytree(finished.global_model, out.global_model, dirs_exist_ok=True)
        shutil.copyfile(finished.results, out.results)

    def _collect(self) -> None:
        """The server's records, also after a failure, and each local site's output and NVFlare logs."""
        server = StudyFolder(self._out).server
        copies = {
            self._study.server: server,
            self._kits / _SERVER: server / "workspace",
        }
        for name in self._settings.sites:
            copies[self._state / "sites" / name / self._settings.study] = self._out / "sites" / name
            copies[self._kits / name] = self._out / "poc" / "kits" / name
        left_out = shutil.ignore_patterns("*.key", "custom", "cache", "checkpoints")
        for source, target in copies.items():
            if source.exists():
                shutil.copytree(source, target, dirs_exist_ok=True, ignore=left_out)
        # NVFlare packs away a job's logs, and any that sites streamed, when the job ends.
        for packed in job_store(self._state / "server").glob("*/workspace"):
            with suppress(BadZipFile), ZipFile(packed) as archive:  # stopped while it was packing
                logs = [name for name in archive.namelist() if not name.startswith(("fedlv/", "app_server/"))]
                archive.extractall(server / "workspace" / packed.parent.name, logs)
