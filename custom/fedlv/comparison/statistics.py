"""Means over seeds, and paired differences with intervals from a bootstrap over subjects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fedlv.measures.scores import ScanScore, ef_error, heartbeats

RunScores = dict[str, list[ScanScore]]  # by site
Values = dict[tuple[str, str, str], float]  # by site, subject and phase
METRICS = ("lv_dice", "myocardium_dice", "lv_hd95_mm", "ef_error")
_RESAMPLES = 10_000


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float


def values_of(runs: Sequence[RunScores], metric: str) -> Values:
    """Each scan's (for EF, each subject's) mean over the seeds in which it has a value."""
    collected = defaultdict(list)
    for site, scores in (entry for run in runs for entry in run.items()):
        if metric == "ef_error":
            found = [((site, ed.subject, ""), ef_error(ed, es)) for ed, es in heartbeats(scores)]
        else:
            found = [((site, score.subject, score.phase), getattr(score, metric)) for score in scores]
        for key, value in found:
            if value is not None:
                collected[key].append(value)
    return {key: fmean(values) for key, values in collected.items()}


def at_site(values: Values, site: str) -> Values:
    return {key: value for key, value in values.items() if key[0] == site}


def mean_of(values: Values) -> float | None:
    return fmean(values.values()) if values else None


def paired_difference(first: Values, second: Values) -> Difference | None:
    """`first` minus `second`, with a 95 % interval. A subject's scans are resampled together."""
    by_subject = defaultdict(list)
    for key in sorted(first.keys() & second.keys()):
        by_subject[key[:2]].append(first[key] - second[key])
    if not by_subject:
        return None
    sums, counts = np.array([(sum(each), len(each)) for each in by_subject.values()]).T
    draws = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.percentile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [2.5, 97.5])
    return Difference(float(sums.sum() / counts.sum()), float(low), float(high))
