"""The numbers of a comparison: a row of comparison.csv for each method and scope."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

from fedlv.anatomy import CAVITY, Structure
from fedlv.comparison.plan import METHODS, OURS, POOLED
from fedlv.measures.intervals import Estimate, bootstrap_mean
from fedlv.measures.scores import Case, ScanScore, indices_of
from fedlv.measures.summaries import Values, differences, distances, errors, measured_by_all, overlaps

ALL, WORST = "all sites", "worst site"
RunScores = dict[str, list[ScanScore]]  # by site
Rows = dict[tuple[str, str], dict[str, Any]]  # by method and scope


@dataclass(frozen=True)
class Metric:
    """A column of the comparison. `values` reads it from one site's scores."""

    key: str
    title: str
    values: Callable[[Sequence[ScanScore]], Values]

    @property
    def is_dice(self) -> bool:
        """Dice alone is better when higher, and has a value for a miss."""
        return self.key.endswith("_dice")


def metrics_of(structure: Structure) -> list[Metric]:
    """Dice first, then HD95 and the error of each index."""
    name = structure.name
    return [
        Metric(f"{name}_dice", "Dice", partial(overlaps, name)),
        Metric(f"{name}_hd95_mm", "HD95, mm", partial(distances, name)),
        *(
            Metric(f"{index.key}_error", f"{index.kind} error, {index.unit}", partial(errors, index))
            for index in indices_of(structure)
        ),
    ]


def values_of(runs: Sequence[RunScores], metric: Metric) -> Values:
    """Each case's mean over the seeds. One that any seed missed is a miss."""
    seeds: dict[Case, list[float | None]] = {}
    for site, scores in (entry for run in runs for entry in run.items()):
        for case, value in metric.values(scores).items():
            seeds.setdefault((site, *case), []).append(value)
    return {
        case: None if None in each else fmean(value for value in each if value is not None)
        for case, each in seeds.items()
    }


def within(values: Values, scope: str) -> Values:
    """Those of one site's cases, or of ALL."""
    return {case: value for case, value in values.items() if scope in (ALL, case[0])}


def on_the_same_cases(methods: Mapping[str, Values]) -> dict[str, Values]:
    """Each method's values, without what any method missed: missing a hard case must not pay.

    A method that missed every case has no figure to gain, and takes no case from the others.
    """
    rivals = [values for values in methods.values() if measured_by_all(values)]
    return {method: {**measured_by_all(own, *rivals)} for method, own in methods.items()}


def paired_difference(first: Values, second: Values) -> tuple[Estimate | None, int]:
    """`first` minus `second`, and the number of cases that both measured. Subjects are resampled whole."""
    subjects = differences(first, second)
    return bootstrap_mean(subjects), sum(map(len, subjects))


def comparison_rows(
    scores: Mapping[str, Sequence[RunScores]], sites: Sequence[str], metrics: Sequence[Metric]
) -> Rows:
    """`scores` has each method's runs, one a seed, under its label."""
    rows: Rows = {
        (method, scope): {"method": method, "scope": scope, "seeds": len(runs)}
        for method, runs in scores.items()
        for scope in (ALL, *sites, WORST)
    }
    for metric in metrics:
        values = {method: values_of(runs, metric) for method, runs in scores.items()}
        common, ours = on_the_same_cases(values), values.get(METHODS[OURS], {})
        for method, scope in product(scores, (ALL, *sites)):
            compared = values[method], common[method], {} if method == METHODS[OURS] else ours
            rows[method, scope] |= _columns(metric.key, *(within(each, scope) for each in compared))
        for method in scores:
            means = [mean for site in sites if (mean := rows[method, site][metric.key]) is not None]
            rows[method, WORST][metric.key] = (min if metric.is_dice else max)(means, default=None)
    for (method, scope), row in rows.items():
        if scope != WORST:
            scans = [
                scan for run in scores[method] for site in run if scope in (ALL, site) for scan in run[site]
            ]
            row["missed_scans"] = sum(None in distances(CAVITY.name, [scan]).values() for scan in scans)
            pooled = rows.get((METHODS[POOLED], scope), {}).get("lv_dice")
            row["percent_of_centralised"] = 100 * row["lv_dice"] / pooled if pooled else None
    return rows


def _columns(key: str, own: Values, common: Values, ours: Values) -> dict[str, Any]:
    difference, pairs = paired_difference(ours, own)
    return {
        key: fmean(measured_by_all(common).values()) if common else None,
        f"{key}_count": len(common),
        f"{key}_of": len(own),
        f"{key}_missed": list(own.values()).count(None),
        f"ours_minus_{key}_mean": difference and difference.value,
        f"ours_minus_{key}_low": difference and difference.low,
        f"ours_minus_{key}_high": difference and difference.high,
        f"ours_minus_{key}_count": pairs,
    }
