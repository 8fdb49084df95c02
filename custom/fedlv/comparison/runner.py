"""Making a comparison's runs, skipping those that are finished, and reading their per-subject scores."""

import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from fedlv.comparison.metrics import RunScores
from fedlv.comparison.plan import METHODS, OURS, PlannedRun
from fedlv.data.site import Site
from fedlv.files import read_json
from fedlv.hospital.state import SiteState
from fedlv.launch.simulation import simulate
from fedlv.measures.scores import ScanScore
from fedlv.study.record import Progress, StudyFolder

Watcher = Callable[[str], AbstractContextManager[Callable[[Progress], None]]]
_NEWCOMER = {"global": "Left out: global model", "personalized": "Left out, then personalised"}


def run_methods(
    sites: dict[str, Site], runs: list[PlannedRun], out: Path, watcher: Watcher
) -> dict[str, list[RunScores]]:
    """Each method's scores by its label, one entry a seed."""
    scores = defaultdict(list)
    for number, run in enumerate(runs, 1):
        folder = out / "runs" / run.name
        _simulate(sites, run, folder, watcher(f"{number}/{len(runs)} {run.name}: "))
        scores[METHODS[run.method]].append(
            {name: _read(folder / "sites" / name, "personalized") for name in sites}
        )
    return scores


def leave_one_site_out(
    sites: dict[str, Site], run: PlannedRun, out: Path, watcher: Watcher
) -> dict[str, list[RunScores]]:
    """Score each site with a model that the others trained, before and after `fedlv personalize`."""
    from fedlv.hospital.latecomer import personalize

    folders = {name: out / "left-out" / f"{name}-seed{run.settings.seed}" for name in sites}
    for name, folder in folders.items():
        others = {other: site for other, site in sites.items() if other != name}
        _simulate(others, PlannedRun(OURS, run.settings), folder / "others", watcher(f"without {name}: "))
        if not (folder / "newcomer" / "results.json").exists():
            personalize(
                StudyFolder(folder / "others").global_model,
                sites[name].folder,
                folder / "newcomer",
                {},
                left_out=True,
            )
    return {
        label: [{name: _read(folder / "newcomer", model) for name, folder in folders.items()}]
        for model, label in _NEWCOMER.items()
    }


def _simulate(
    sites: dict[str, Site],
    run: PlannedRun,
    folder: Path,
    watching: AbstractContextManager[Callable[[Progress], None]],
) -> None:
    with watching as watch:
        simulate(sites, run.method, run.settings.changed(sites=list(sites)), folder, watch)
    for name in sites:  # dozens of runs would each keep their own copy of the slices
        shutil.rmtree(SiteState(folder / "sites" / name).cache, ignore_errors=True)


def _read(folder: Path, model: str) -> list[ScanScore]:
    return [
        ScanScore.from_row(row)
        for row in read_json(SiteState(folder).scores)["scans"]
        if row["model"] == model
    ]
