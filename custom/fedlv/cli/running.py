"""`run`, `demo`, `poc` and `compare`: whole studies on this machine."""

import shlex
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from fedlv.anatomy import papillary_note_for_sites
from fedlv.cli.display import live_progress, show_scores
from fedlv.comparison.plan import OURS, note_on_ours, plan_runs, seeds_by_method
from fedlv.comparison.runner import leave_one_site_out, run_methods
from fedlv.comparison.tables import write_tables
from fedlv.data.phantoms import Scanner, beating_heart, save_nifti, write_federation
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json
from fedlv.hospital.state import SiteState
from fedlv.launch.bundle import JobRequest
from fedlv.launch.simulation import data_folders, open_federation, simulate, site_state
from fedlv.report.pages import write_reports
from fedlv.report.presentation import PHANTOM_NOTE
from fedlv.settings import parse_assignments
from fedlv.study.record import Progress
from fedlv.workers import in_a_copy

_DEMO_SETTINGS = ["rounds=20", "fine_tune_epochs=2"]
_DEMO_FRAMES = 16


def run_job(
    sites: Path,
    out: Path,
    job: str,
    assignments: list[str],
    start_from: Path | None = None,
    device: str = "auto",
) -> None:
    """Run or resume a job in the simulator, and show its scores."""
    asked = JobRequest.of(job, assignments, start_from)
    if device not in ("auto", "cpu"):
        in_a_copy(partial(_require_device, device))
    print(f"Checking the data in {sites}", flush=True)
    opened, settings = open_federation(sites, asked.settings, out=out)
    with live_progress() as watch:
        states = {name: site_state(out, name) for name in opened}
        simulate(
            opened,
            job,
            settings,
            out,
            _naming_devices(watch, states),
            start_from=start_from,
            inherit=asked.inherit,
            device=device,
        )
    conclude(out)


def _require_device(device: str) -> None:
    from fedlv.learning.device import choose_device

    choose_device(device)


def run_demo(out: Path, assignments: list[str]) -> None:
    """Make phantom sites and a cine to predict in `out`, and run the main job there."""
    assignments = [*_DEMO_SETTINGS, *assignments]
    JobRequest.of("personalized", assignments)
    claim_folder(out, "run")
    sites, cine = out / "phantoms", out / "phantom_cine.nii.gz"
    if not sites.exists():
        if (out / "sites").exists():
            raise UserError(f"{out} holds a run on other data. Choose a new folder.")
        print(f"Making phantom sites in {sites}", flush=True)
        unfinished = out / ".phantoms"
        shutil.rmtree(unfinished, ignore_errors=True)
        write_federation(unfinished, sites=3, subjects=12)
        volume, _ = beating_heart(Scanner(), [100, 0], np.arange(_DEMO_FRAMES) / _DEMO_FRAMES)
        save_nifti(volume.voxels, volume.spacing, cine)
        unfinished.rename(sites)
    run_job(sites, out, "personalized", assignments)
    print(
        "Next:",
        shlex.join(["fedlv", "predict", str(out / "global"), str(cine), "--out", str(out / "predicted")]),
    )


def run_poc(
    sites: Path,
    out: Path,
    job: str,
    assignments: list[str],
    start_from: Path | None,
    *,
    with_code: bool,
    stay_up: bool,
) -> None:
    """Run or resume a job in a deployment on this machine, and show its scores."""
    from fedlv.launch.deployment import Deployment

    asked = JobRequest.of(job, assignments, start_from)
    print("Provisioning and starting the deployment", flush=True)
    with Deployment.started(
        sites, job, asked.settings, out, with_code=with_code, start=asked.start, inherit=asked.inherit
    ) as deployment:
        if stay_up:
            print(deployment.instructions(), flush=True)
            deployment.wait_until_stopped()
            return
        with live_progress() as watch:
            deployment.run_job(_naming_devices(watch, deployment.sites))
    conclude(out)


def _naming_devices(
    watch: Callable[[Progress], None], sites: Mapping[str, SiteState]
) -> Callable[[Progress], None]:
    """Also say, once every site has joined, which device each took."""
    named = False

    def watching(progress: Progress) -> None:
        nonlocal named
        if not named and progress.phase not in ("starting", "histogram"):
            named, by_device = True, defaultdict(list)
            for name, state in sites.items():
                if state.device.exists():
                    by_device[state.device.read_text().strip()].append(name)
            for device, names in by_device.items():
                print(f"Device at {', '.join(names)}: {device}", flush=True)
        watch(progress)

    return watching


def conclude(out: Path) -> None:
    """Write a finished study's report, and show its scores."""
    page, *_ = write_reports(out)
    results = read_json(out / "results.json")
    show_scores(results)
    if doubted := [name for name, site in results["sites"].items() if site.get("test_may_be_seen")]:
        print(
            f"{', '.join(doubted)} trained the model that this study started from, and kept no record of "
            "with whom. Their test scores are too good if their subjects have changed since."
        )
    print(f"Report: {page}")


def compare_methods(
    folder: Path, out: Path, methods: str, seeds: int, base: str, leave_one_out: bool, assignments: list[str]
) -> None:
    """Run the chosen methods on the sites in `folder`, and write their tables to `out`."""
    overrides = parse_assignments(assignments)
    runs = plan_runs(seeds_by_method(methods, seeds), base, overrides)
    print(f"Checking the data in {folder}", flush=True)
    sites, settings = open_federation(folder, runs[0].settings)
    if leave_one_out and len(sites) < 2:
        raise UserError("--leave-one-out needs at least two sites.")
    claim_folder(out, "compare", outside=data_folders(sites))
    phantom = any(site.config.phantom for site in sites.values())
    ours = next((run for run in runs if run.method == OURS), None)
    notes = [note_on_ours(base, ours.settings)] if ours else []
    notes.append(
        papillary_note_for_sites({name: site.config.papillary_muscles for name, site in sites.items()})
    )
    with exclusive(out):
        scores = run_methods(sites, runs, out, live_progress)
        if leave_one_out:
            scores |= leave_one_site_out(sites, plan_runs({OURS: 1}, base, overrides)[0], out, live_progress)
        headline = write_tables(
            scores, out, passes=settings.rounds + settings.fine_tune_epochs, phantom=phantom, notes=notes
        )
    print(headline.markdown(), *([PHANTOM_NOTE] if phantom else []), sep="\n\n")
    print(f"\nEvery table is in {out / 'comparison.html'}, with .md and .csv beside it.")
