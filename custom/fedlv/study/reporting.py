"""What the server tells of a study: progress and curves while it works, and results.json at the end."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import distributions
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np
from tensorboard.summary import Writer

from fedlv import __version__
from fedlv.anatomy import CAVITY
from fedlv.files import write_json
from fedlv.histogram import BINS, coarse, histogram_from, matching_map
from fedlv.measures.model_means import pool_models
from fedlv.protocol.reports import EvaluationReport, FineTuningReport
from fedlv.protocol.secure_aggregation import is_masked
from fedlv.study.record import History, Progress, Round, StudyFolder, StudyRecord

FORMAT_VERSION = 2


class Monitor:
    """`log` writes one line to the server's log."""

    def __init__(self, folder: StudyFolder, log: Callable[[str], None]) -> None:
        self._folder, self.log = folder, log
        self._progress = Progress()
        self._writers: dict[str, Writer] = {}

    def phase(self, phase: str, history: History, rounds: int) -> None:
        """Show that `phase` has begun, in a study of at most `rounds` rounds."""
        done = len(history.rounds)
        scores = (each.overall[CAVITY.name].dice for each in reversed(history.rounds) if each.validation)
        recent = [later.finished - earlier.finished for earlier, later in pairwise(history.rounds[-6:])]
        self._show(
            phase=phase,
            rounds=rounds,
            round=min(done + 1, rounds) if phase == "train" else done,
            dice=next(scores, None),
            seconds_left=median(recent) * (rounds - done) if recent and phase == "train" else None,
        )

    def failed(self, reason: str) -> None:
        """Show why the study stopped."""
        with suppress(OSError):  # a full disk; the log still has the reason
            self._show(phase="failed", reason=reason)

    def curves(self, finished: Round) -> None:
        """Sites' curves are written here, from their reports, so that no site needs a second channel."""
        for site, loss in finished.losses.items():
            if loss is not None:
                self._writer(site).add_scalar("training/loss", loss, finished.number)
        for site, scores in (finished.validation | {"all sites": finished.overall}).items():
            for structure, mean in scores.root.items():
                if mean.dice is not None:
                    self._writer(site).add_scalar(f"validation/{structure}_dice", mean.dice, finished.number)

    def close(self) -> None:
        """Flush the curves."""
        while self._writers:
            self._writers.popitem()[1].close()

    def _writer(self, name: str) -> Writer:
        if name not in self._writers:
            self._writers[name] = Writer(str(self._folder.curves / name))
        return self._writers[name]

    def _show(self, **changes: object) -> None:
        self._progress = self._progress.model_copy(update=changes)
        self.log(str(self._progress))
        write_json(self._folder.progress, self._progress.model_dump())


def results_of(
    study: StudyRecord,
    tuning: Mapping[str, FineTuningReport],
    scores: Mapping[str, EvaluationReport],
    **about: Any,
) -> dict[str, Any]:
    """All that the server learnt, from its history and the sites' last two reports."""
    history = study.history
    global_scores = [report.global_model for report in scores.values() if report.global_model]
    return {
        "format_version": FORMAT_VERSION,
        "phantom": any(report.phantom for report in history.histograms.values()),
        "aggregation": "masked" if is_masked(study.settings) else "plain",
        "overall": {
            "global": pool_models(global_scores).model_dump() if global_scores else None,
            "personalized": pool_models([report.personalized for report in scores.values()]).model_dump(),
        },
        "sites": {
            site: {
                "global": report.global_model.model_dump() if report.global_model else None,
                "personalized": report.personalized.model_dump(),
                "cohort": report.cohort.model_dump(mode="json") if report.cohort else None,
                "fine_tuning": tuning[site].model_dump(),
                **history.histograms[site].model_dump(exclude={"quantiles", "phantom"}),
            }
            for site, report in scores.items()
        },
        **about,
        "settings": study.settings.model_dump(mode="json"),
        "best_round": history.best_round,
        "rounds": [
            {"sites": list(each.losses), "overall": each.overall.model_dump(), **each.model_dump()}
            for each in history.rounds
        ],
        "histograms": _histograms(history),
        "versions": {"fedlv": __version__}
        | {name: each.version for name in ("nvflare", "torch", "monai") for each in distributions(name=name)},
    }


def _histograms(history: History) -> dict[str, Any]:
    """A masked study knows no one site's. Where a site's is known, what matching makes of it follows."""
    target = history.global_histogram
    reports = history.histograms if target else {}
    before = {site: histogram_from(each.quantiles) for site, each in reports.items() if each.quantiles}
    return {
        "global": target,
        "mean_level": amplitude[0][0] if len(amplitude := history.global_amplitude or []) == 1 else None,
        "before": {site: each.tolist() for site, each in before.items()},
        "after": {
            site: coarse(np.bincount(matching_map(each, np.array(target)), each, BINS))
            for site, each in before.items()
        },
    }
