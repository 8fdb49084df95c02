"""A study's paper/ folder: its tables as CSV, beside its figures and the draft of its methods."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedlv.files import write_bytes, write_csv
from fedlv.measures.intervals import Estimate
from fedlv.measures.scan_scores import columns_of
from fedlv.report.paper import agreements, cohort_table, means_of
from fedlv.report.score_tables import ScoreSheet


def write_paper(folder: Path, results: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """Write the tables as CSV, and `files` beside them."""
    scores, limits = [], []
    for site, models in ScoreSheet.from_results(results).rows.items():
        for model, own in models.items():
            about = {"site": site, "model": model, "phantom": results["phantom"]}
            for each in means_of(own):
                spread = {
                    "sd": getattr(each.spread, "sd", None),
                    "sd_subjects": getattr(each.spread, "subjects", None),
                }
                scores.append(
                    about
                    | {"score": each.key, "subjects": each.subjects}
                    | _columns("mean", each.estimate)
                    | spread
                )
            for index, (count, found) in agreements(own).items():
                row = about | {"measure": f"{index.key}_{index.unit}", "subjects": count}
                limits.append(
                    row
                    | _columns("bias", found.bias)
                    | _columns("lower_limit", found.lower)
                    | _columns("upper_limit", found.upper)
                )
    cohorts = cohort_table(results)
    described = [dict(zip(cohorts.header, row, strict=True)) for row in cohorts.rows] if cohorts else []
    for name, rows in (("scores.csv", scores), ("agreement.csv", limits), ("cohorts.csv", described)):
        if rows:
            write_csv(folder / name, columns_of(rows), rows)
    for name, content in files.items():
        write_bytes(folder / name, content)


def _columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    parts = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return {column: getattr(estimate, part, None) for column, part in parts.items()}
