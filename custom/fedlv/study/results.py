"""The content of results.json. docs/outputs.md describes it."""

from collections.abc import Mapping
from importlib.metadata import distributions
from typing import Any

import numpy as np

from fedlv import __version__
from fedlv.histogram import BINS, coarse, histogram_from, matching_map
from fedlv.measures.model_means import pool_models
from fedlv.protocol.masks import is_masked
from fedlv.protocol.reports import EvaluationReport, FineTuningReport
from fedlv.study.record import History, Study

FORMAT_VERSION = 2


def results_of(
    study: Study, tuning: Mapping[str, FineTuningReport], scores: Mapping[str, EvaluationReport], **about: Any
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
