"""The numbers of a comparison: a row of comparison.csv for each method and scope."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from fedlv.anatomy import CAVITY
from fedlv.comparison.plan import METHODS, OURS, POOLED
from fedlv.comparison.statistics import (
    Metric,
    RunScores,
    at_site,
    on_the_same_cases,
    paired_difference,
    values_of,
)
from fedlv.measures.scores import Values

ALL, WORST = "all sites", "worst site"
Rows = dict[tuple[str, str], dict[str, Any]]  # by method and scope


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
        for scope in (ALL, *sites):
            within = {method: own if scope == ALL else at_site(own, scope) for method, own in values.items()}
            for method, columns in _columns(metric.key, within).items():
                rows[method, scope] |= columns
        for method in scores:
            means = [mean for site in sites if (mean := rows[method, site][metric.key]) is not None]
            rows[method, WORST][metric.key] = (min if metric.is_dice else max)(means, default=None)
    for (method, scope), row in rows.items():
        if scope != WORST:
            scans = [
                scan for run in scores[method] for site in run if scope in (ALL, site) for scan in run[site]
            ]
            row["missed_scans"] = sum(scan[CAVITY.name].hd95_mm is None for scan in scans)
            pooled = rows.get((METHODS[POOLED], scope), {}).get("lv_dice")
            row["percent_of_centralised"] = 100 * row["lv_dice"] / pooled if pooled else None
    return rows


def _columns(key: str, values: Mapping[str, Values]) -> dict[str, dict[str, Any]]:
    columns = {}
    for method, common in on_the_same_cases(values).items():
        own, ours = values[method], {} if method == METHODS[OURS] else values.get(METHODS[OURS], {})
        difference, pairs = paired_difference(ours, own)
        columns[method] = {
            key: fmean(common.values()) if common else None,
            f"{key}_count": len(common),
            f"{key}_of": len(own),
            f"{key}_missed": list(own.values()).count(None),
            f"ours_minus_{key}_mean": difference and difference.value,
            f"ours_minus_{key}_low": difference and difference.low,
            f"ours_minus_{key}_high": difference and difference.high,
            f"ours_minus_{key}_count": pairs,
        }
    return columns
