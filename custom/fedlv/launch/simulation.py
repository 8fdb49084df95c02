"""Running a job in NVFlare's simulator, one client for each site folder."""

import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from fedlv.data.checks import require_sound
from fedlv.data.site import Site, open_site, site_folders
from fedlv.errors import UserError
from fedlv.federation.places import DEVICE_VARIABLE, OUT_VARIABLE, SITES_VARIABLE, thread_share
from fedlv.files import claim_folder, exclusive, read_json
from fedlv.hospital.enrolment import enrol, require_enough_subjects, with_store
from fedlv.hospital.state import SiteState
from fedlv.launch.bundle import stage_job
from fedlv.launch.guard import Guarded
from fedlv.learning.package import Model
from fedlv.settings import Settings
from fedlv.study.record import POLL_SECONDS, Progress, StudyFailed, StudyFolder, StudyRecord
from fedlv.workers import ALLOCATOR

_SIMULATOR = "nvflare.private.fed.app.simulator.simulator"  # what `nvflare simulator` runs
_MAX_SITES = 100  # the simulator's own limit
_SPAWN_SECONDS = 30  # it starts all clients at once, so one that is missing by then has died unseen


def open_federation(
    folder: Path, settings: Settings, *, out: Path | None = None
) -> tuple[dict[str, Site], Settings]:
    """The sites in `folder` that `settings` asks for, with every problem in their data reported now.

    Scans decoded for that check are kept in `out`, the run's folder. Input left out is printed.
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
            print(note, flush=True)
        for site in sites.values():
            require_enough_subjects(site, site.split(settings.split_seed))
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


def shared_machine_environment(settings: Settings) -> dict[str, str]:
    """Thread counts and allocator settings for a whole federation on one machine. The user's own win."""
    # Idle BLAS threads spin, and would starve the other sites.
    threads = {"OMP_NUM_THREADS": str(thread_share(settings)), "OPENBLAS_NUM_THREADS": "1"}
    return threads | ALLOCATOR | dict(os.environ)


def simulate(
    sites: dict[str, Site],
    job: str,
    settings: Settings,
    out: Path,
    watch: Callable[[Progress], None],
    *,
    start_from: Path | None = None,
    inherit: Iterable[str] = (),
    device: str = "auto",
) -> None:
    """Run or resume the study in `out`. `sites` and `settings` come from `open_federation`.

    `start_from` is the package that this setting names, and `inherit` is as for `StudyRecord.resume`.
    A `device` other than `auto` wins over each site's own.
    """
    federation = next(iter(sites.values())).folder.parent
    claim_folder(out, "run", outside=data_folders(sites))
    folder = StudyFolder(out.resolve())
    with exclusive(out) as lock:
        study = resumed(folder, settings, inherit)
        settings = study.settings
        _require_sites_records(folder)
        for name, site in sites.items():
            if start_from:
                from fedlv.hospital.tracing import inherit_subsets  # which imports torch

                inherit_subsets(start_from, name, site, site_state(out, name), settings)
            enrol(site, site_state(out, name), settings, checked=True)
        if study.extended:
            folder.reopen()
        if folder.results.exists():
            return
        folder.progress.unlink(missing_ok=True)
        # The simulator wipes its workspace, and cannot cope with a space in the path.
        with TemporaryDirectory(prefix="fedlv-") as scratch:
            staged, workspace = Path(scratch, "job"), Path(scratch, "workspace")
            start = Model.load(start_from) if start_from else None
            stage_job(job, settings, staged, with_code=False, start=start)
            (staged / "app" / "custom").mkdir()  # with one, NVFlare lets a job name classes of its own
            # NVFlare's own account of a round is dozens of lines, which take time and bury ours.
            env = {"FL_LOG_LEVEL": "WARNING"} | shared_machine_environment(settings) | {"TMPDIR": scratch}
            env |= {SITES_VARIABLE: str(federation.resolve()), OUT_VARIABLE: str(folder.root)}
            env[DEVICE_VARIABLE] = "" if device == "auto" else device
            command = [sys.executable, "-P", "-m", _SIMULATOR, str(staged), "-w", str(workspace)]
            command += ["-c", ",".join(sites), "-t", str(len(sites))]
            simulator = Guarded(command, log=folder.root / "simulator.log", env=env, lock=lock)
            try:
                _follow(simulator, set(sites), folder, watch)
            finally:
                simulator.stop()
                _keep_server_log(workspace / "server" / "log.txt", folder.server / "log.txt")


def resumed(folder: StudyFolder, settings: Settings, inherit: Iterable[str]) -> StudyRecord:
    """`StudyRecord.resume`, saying so if the study holds older defaults."""
    study = StudyRecord.resume(folder, settings, inherit=inherit)
    if kept := settings.differences(study.settings.identity()):
        print(f"This study keeps the defaults that it began with: {'; '.join(kept)}.", flush=True)
    return study


def _require_sites_records(folder: StudyFolder) -> None:
    """Only a site's own record can show that its data are still those of a finished study."""
    for name in read_json(folder.results)["sites"] if folder.results.exists() else []:
        state = site_state(folder.root, name)
        if not state.begun:
            raise UserError(
                f"This study is finished, but {state.root} has lost its records, so the results may not "
                "describe today's data. Restore that folder, or start a new study with another --out."
            )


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
