"""Running a job in NVFlare's simulator, one client for each site folder."""

import math
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from fedlv.data.checks import require_sound
from fedlv.data.site import Site, open_site, site_folders
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from fedlv.federation.places import OUT_VARIABLE, SITES_VARIABLE
from fedlv.files import claim_folder, exclusive
from fedlv.hospital.enrolment import enrol, require_enough_subjects, with_store
from fedlv.hospital.state import SiteState
from fedlv.launch.bundle import stage_job
from fedlv.launch.cores import run_environment
from fedlv.launch.guard import Guarded
from fedlv.settings import Settings
from fedlv.study.progress import POLL_SECONDS, Progress, StudyFailed
from fedlv.study.record import Study, StudyFolder

_MAX_SITES = 100  # the simulator's own limit
_SPAWN_SECONDS = 30  # it starts all clients at once, so one that is missing by then has died unseen


def open_federation(
    folder: Path, settings: Settings, *, out: Path | None = None, on_note: Callable[[str], None] = print
) -> tuple[dict[str, Site], Settings]:
    """The sites in `folder` that `settings` asks for, with every problem in their data reported now.

    Scans decoded for that check are kept in `out`, the run's folder. `on_note` hears of input left out.
    """
    folders, settings = choose_sites(folder, settings)
    sites = {name: open_site(path) for name, path in folders.items()}
    with ExitStack() as if_refused:
        if out:
            if not out.exists():
                if_refused.callback(shutil.rmtree, out, ignore_errors=True)
            claim_folder(out, "run", outside=data_folders(sites))
            sites = {name: with_store(site, site_state(out, name)) for name, site in sites.items()}
        for note in require_sound(*sites.values()):
            on_note(note)
        for site in sites.values():
            require_enough_subjects(site, split_subjects(site.rows, settings.split_seed))
        if_refused.pop_all()
    return sites, settings


def site_state(out: Path, name: str) -> SiteState:
    """A site's own part of a run's folder."""
    return SiteState(out / "sites" / name)


def choose_sites(folder: Path, settings: Settings) -> tuple[dict[str, Path], Settings]:
    """The site folders that `settings` asks for, unopened, and the settings with the sites named."""
    folders = site_folders(folder)
    if missing := [name for name in settings.sites if name not in folders]:
        raise UserError(f"{folder / missing[0]}: no such folder. Correct the setting 'sites'.")
    settings = settings.changed(sites=settings.sites or list(folders))
    if len(settings.sites) > _MAX_SITES:
        raise UserError(f"{folder}: {len(settings.sites)} sites, but the limit is {_MAX_SITES}.")
    return {name: folders[name] for name in settings.sites}, settings


def data_folders(sites: dict[str, Site]) -> list[Path]:
    """Where no output may go. A new folder beside the sites would be taken for one of them."""
    return [folder for site in sites.values() for folder in (site.folder.parent, site.folder, site.source)]


def simulate(
    sites: dict[str, Site], job: str, settings: Settings, out: Path, watch: Callable[[Progress], None]
) -> None:
    """Run or resume the study in `out`. `sites` and `settings` come from `open_federation`."""
    federation = next(iter(sites.values())).folder.parent
    claim_folder(out, "run", outside=data_folders(sites))
    folder = StudyFolder(out.resolve())
    with exclusive(out) as lock:
        settings = Study.resume(folder, settings).settings
        for name, site in sites.items():
            enrol(site, site_state(out, name), settings, checked=True)
        if folder.results.exists():
            return
        folder.progress.unlink(missing_ok=True)
        # The simulator wipes its workspace, and cannot cope with a space in the path.
        with TemporaryDirectory(prefix="fedlv-") as scratch:
            staged, workspace = Path(scratch, "job"), Path(scratch, "workspace")
            stage_job(job, settings, staged)
            # NVFlare's own account of a round is dozens of lines, which take time and bury ours.
            env = {"FL_LOG_LEVEL": "WARNING"} | run_environment(settings, Path(scratch))
            env |= {SITES_VARIABLE: str(federation.resolve()), OUT_VARIABLE: str(folder.root)}
            command = [sys.executable, "-m", "nvflare.private.fed.app.simulator.simulator", str(staged)]
            command += ["-w", str(workspace), "-c", ",".join(sites), "-t", str(len(sites))]
            simulator = Guarded(command, log=folder.root / "simulator.log", env=env, lock=lock)
            try:
                _follow(simulator, set(sites), folder, watch)
            finally:
                simulator.stop()
                _keep_server_log(workspace / "server" / "log.txt", folder.server / "log.txt")


def _follow(
    simulator: Guarded, sites: set[str], folder: StudyFolder, watch: Callable[[Progress], None]
) -> None:
    """The simulator's exit status is no guide: it can be 0 after a failure, or never come."""
    seen: set[str] = set()
    all_started_by = math.inf
    while True:
        alive = simulator.running
        clients = simulator.processes_by("--client")
        progress = Progress.read(folder.progress)
        if progress.reason:
            raise StudyFailed(progress.reason, sorted(folder.root.glob("sites/*/errors.log")))
        watch(progress)
        if folder.results.exists():
            return
        if not alive:
            raise StudyFailed(f"The simulator stopped early; see {folder.root / 'simulator.log'}.")
        if clients:
            all_started_by = min(all_started_by, time.monotonic() + _SPAWN_SECONDS)
        if gone := (sites if time.monotonic() > all_started_by else seen) - clients.keys():
            everyone = len(gone) > 1 and not clients
            raise StudyFailed(
                "The simulator died." if everyone else f"The process of {', '.join(sorted(gone))} died."
            )
        seen |= clients.keys()
        time.sleep(POLL_SECONDS)


def _keep_server_log(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(exist_ok=True)
        with source.open("rb") as log, target.open("ab") as kept:
            shutil.copyfileobj(log, kept)
