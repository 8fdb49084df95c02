"""A study in a deployment that is provisioned on this machine. The launcher never opens a site's data."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive
from fedlv.hospital.approval import Terms, approve
from fedlv.hospital.credentials import fingerprint
from fedlv.hospital.ownership import JOB_STORE, SERVER, require_apart
from fedlv.hospital.state import SiteState
from fedlv.launch.admin import AdminConsole, ServerSilent
from fedlv.launch.bundle import BUNDLE, stage_job
from fedlv.launch.certificates import find_certificates
from fedlv.launch.guard import Guarded
from fedlv.launch.kit import Kit
from fedlv.launch.simulation import choose_sites, resumed, shared_machine_environment
from fedlv.learning.package import Model
from fedlv.settings import Settings
from fedlv.study.record import POLL_SECONDS, Progress, StudyFailed, StudyFolder

_JOB_FOLDER = "fedlv-job"
_SCHEDULING_SECONDS = 180
_WINDING_UP_SECONDS = 45  # after a failure, NVFlare has this long to pack the job's logs
_UNCOLLECTED = ("*.key", "custom", "cache", "checkpoints")


class Parties:
    """A server, its sites and its coordinator, with mutual TLS on a free loopback port.

    `folder` gets the kits, with their private keys, and its path must have no space.
    """

    def __init__(self, folder: Path, sites: Iterable[str], env: Mapping[str, str], transcript: Path) -> None:
        self._env = dict(env)
        # The kits' scripts call python3, which must be this one.
        self._env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.kits, admin_kit = self._provision(folder, list(sites))
        self.console = AdminConsole(admin_kit, self._env, transcript)
        self._processes: dict[str, Guarded] = {}

    def start(self, party: str, lock: int | None = None) -> None:
        """Start a site or, first of all, SERVER. `lock` is held until its processes have gone."""
        kit = self.kits[party]
        command = ["bash", str(kit / "startup" / "sub_start.sh"), "--once"]
        self._processes[party] = Guarded(command, log=kit / "output.log", env=self._env, lock=lock)
        if party == SERVER:
            self._wait_for_server()

    def running(self, party: str) -> bool:
        """Whether the party was started and is still up."""
        return party in self._processes and self._processes[party].running

    def stop(self) -> None:
        """End every party's processes."""
        try:
            self.console.close()
        finally:
            while self._processes:
                self._processes.popitem()[1].stop()

    def _provision(self, folder: Path, sites: list[str]) -> tuple[dict[str, Path], Path]:
        project = yaml.safe_load((BUNDLE / "poc" / "project.yml").read_text())
        server, admin = project["participants"]
        server["fed_learn_port"] = self._port
        project["participants"] += [{"name": name, "type": "client", "org": server["org"]} for name in sites]
        (folder / "project.yml").write_text(yaml.safe_dump(project, sort_keys=False))
        command = [sys.executable, "-m", "nvflare.lighter.provision", "-p", "project.yml", "-w", "."]
        provisioned = subprocess.run(command, cwd=folder, env=self._env, capture_output=True, text=True)
        kits = folder / project["name"] / "prod_00"
        if not kits.is_dir():
            raise UserError(f"NVFlare could not provision the kits: {provisioned.stdout}{provisioned.stderr}")
        return {SERVER: kits / server["name"]} | {name: kits / name for name in sites}, kits / admin["name"]

    def _wait_for_server(self) -> None:
        """A client that finds no server backs off for many seconds."""
        while self.running(SERVER):
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.2)
        raise UserError("The process of the server died.")


class Deployment:
    """`out`/poc/state lasts, so a study resumes.

    The kits are provisioned at each start in a temporary folder: NVFlare cannot run from a path with a
    space, and the private keys go when the deployment does.
    """

    def __init__(self, settings: Settings, out: Path, scratch: Path, inherit: Collection[str]) -> None:
        self._out = StudyFolder(out.resolve())
        self._state = self._out.root / "poc" / "state"
        self._study = StudyFolder(self._state / SERVER / settings.study)
        self._logs = self._out.server / "workspace"
        # A folder holds one study, whatever its name.
        for checkpoint in self._state.glob("server/*/server/checkpoint.safetensors"):
            settings = resumed(StudyFolder(checkpoint.parent.parent), settings, inherit).settings
        self._settings = settings
        self.sites = {
            name: SiteState(self._state / "sites" / name / settings.study) for name in settings.sites
        }
        env = shared_machine_environment(settings) | {"TMPDIR": str(scratch)}
        transcript = self._state.with_name("console.log")
        self._state.mkdir(parents=True, exist_ok=True)
        self._parties = Parties(scratch, settings.sites, env, transcript)
        self.console = self._parties.console

    @classmethod
    @contextmanager
    def started(
        cls,
        sites: Path,
        job: str,
        settings: Settings,
        out: Path,
        *,
        with_code: bool,
        start: Model | None = None,
        inherit: Collection[str] = (),
    ) -> Iterator["Deployment"]:
        """Bring every party up with the job staged. On leaving, stop them and collect their output."""
        folders, settings = choose_sites(sites, settings)
        claim_folder(out, "poc", outside=[sites, *folders.values()])
        for folder in folders.values():
            require_apart(out, folder)
        with exclusive(out) as lock, TemporaryDirectory(prefix="fedlv-") as scratch, ExitStack() as ending:
            deployment = cls(settings, out, Path(scratch), inherit)
            stage_job(
                job,
                deployment._settings,
                deployment.console.transfer / _JOB_FOLDER,
                with_code=with_code,
                start=start,
            )
            ending.callback(deployment._collect)
            ending.callback(deployment._parties.stop)
            deployment._start(folders, with_code, lock)
            ending.callback(deployment._keep_job_logs)
            yield deployment

    def run_job(self, watch: Callable[[Progress], None]) -> None:
        """Submit the job, follow it to its end, and publish what the coordinator downloads."""
        self._study.progress.unlink(missing_ok=True)
        job_id = self.console.submit(_JOB_FOLDER)
        status = self._follow(job_id, watch)
        if status != "FINISHED:COMPLETED" or not self._study.results.exists():
            reason = (
                self._crash(job_id)
                or Progress.read(self._study.progress).reason
                or f"The job ended as {status}; see {self._logs / 'log.txt'}."
            )
            raise StudyFailed(reason, [site.errors for site in self.sites.values() if site.errors.exists()])
        downloaded = StudyFolder(self.console.download(job_id) / "fedlv")
        if not downloaded.results.exists():
            raise StudyFailed(f"The download failed; see {self._logs / 'log.txt'}.")
        downloaded.copy_outputs(self._out.root)

    def instructions(self) -> str:
        """How to submit the job by hand."""
        return (
            f"The deployment is up. Open the console in another terminal:\n"
            f"  PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH {self.console.script}\n"
            f"Sign in as {self.console.user}, and type: submit_job {_JOB_FOLDER}\n"
            f"Ctrl-C here stops everything and collects the output in {self._out.root}."
        )

    def wait_until_stopped(self) -> None:
        """Stay up until Ctrl-C or the console's `shutdown`, and publish the study if it was finished."""
        with suppress(KeyboardInterrupt):
            while self._parties.running(SERVER):
                self._keep_job_logs()  # now, since `shutdown` leaves no server to ask
                time.sleep(POLL_SECONDS)
        if self._study.results.exists():
            self._study.copy_outputs(self._out.root)

    def _start(self, sites: dict[str, Path], with_code: bool, lock: int) -> None:
        # Jobs left by an earlier start would come back stuck; the study itself is kept elsewhere.
        shutil.rmtree(self._study.root.parent / JOB_STORE.parent, ignore_errors=True)
        certificates = find_certificates(self._parties.kits[SERVER].parent, sites)
        peers = {site: fingerprint(certificate) for site, certificate in certificates.items()}
        for party, kit in self._parties.kits.items():
            state = (self._study if party == SERVER else self.sites[party]).root.parent
            state.mkdir(parents=True, exist_ok=True, mode=0o700)
            Kit(kit).write(
                state=state, data=sites.get(party), allow_code=with_code, repeatable=party != SERVER
            )
            if party != SERVER:
                Kit(kit).credentials(state).pin(peers)
                approve(self.sites[party], Terms(self._settings), peers=peers)
            self._parties.start(party, lock)
        self.console.wait_for(sites)

    def _follow(self, job_id: str, watch: Callable[[Progress], None]) -> str:
        submitted = last_sound = time.monotonic()
        while not (status := self._status(job_id)).startswith("FINISHED"):
            progress = Progress.read(self._study.progress)
            if not progress.reason:
                last_sound = time.monotonic()
                watch(progress)
            elif time.monotonic() - last_sound > _WINDING_UP_SECONDS:
                break
            if status == "SUBMITTED" and time.monotonic() - submitted > _SCHEDULING_SECONDS:
                raise StudyFailed(f"The job was never scheduled; see {self._logs / 'log.txt'}.")
            time.sleep(POLL_SECONDS)
        return status

    def _status(self, job_id: str) -> str:
        for party in [SERVER] if self._settings.quorum else self._parties.kits:
            if not self._parties.running(party):
                raise StudyFailed(f"The process of {'the server' if party == SERVER else party} died.")
        with suppress(ServerSilent):  # a busy server is asked again
            return self.console.statuses()[job_id]
        return "UNKNOWN"

    def _crash(self, job_id: str) -> str | None:
        """NVFlare aborts the job when a site's job process dies, and names the site only in its own log."""
        log = (self._parties.kits[SERVER] / "log.txt").read_text(errors="replace")
        failed = re.search(rf"Failing job {job_id} due to reported failure from ([\w-]+)", log)
        return f"The job's process at {failed[1]} died." if failed else None

    def _keep_job_logs(self) -> None:
        """When a job ends, NVFlare packs its logs away, and only a download gives them back."""
        with suppress(ServerSilent):
            for job_id, status in (self.console.statuses() if self._parties.running(SERVER) else {}).items():
                if status.startswith("FINISHED") and not (self._logs / job_id).exists():
                    (self._logs / job_id).mkdir(parents=True)
                    for log in self.console.download(job_id).glob("*log*"):
                        shutil.copy(log, self._logs / job_id)

    def _collect(self) -> None:
        """The server's records, also after a failure, and each local site's output and NVFlare logs."""
        self._study.copy_outputs(self._out.root, self._study.server)
        copies = {self._parties.kits[SERVER]: self._logs}
        for name, site in self.sites.items():
            copies[site.root] = self._out.root / "sites" / name
            copies[self._parties.kits[name]] = self._out.root / "poc" / "kits" / name
        for source, target in copies.items():
            if source.exists():
                shutil.copytree(
                    source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*_UNCOLLECTED)
                )
