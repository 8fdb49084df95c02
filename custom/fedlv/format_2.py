"""A study's record as the releases of format versions 1 and 2 stored it, brought to today's form."""

from typing import Any

from fedlv.histogram import coarse, quantiles_of


def history(record: dict[str, Any]) -> dict[str, Any]:
    """The record in a server's checkpoint, without the fine histograms that tell who trained."""
    if isinstance(record["matched"], list):
        return record
    histograms = {site: dict(report) for site, report in record["histograms"].items()}
    for report in histograms.values():
        report["quantiles"] = quantiles_of(report.pop("histogram"))
    inherited = {key: names for key, names in record.get("inherited", {}).items() if key != "cohorts"}
    return record | {
        "global_histogram": coarse(record["global_histogram"]),
        "histograms": histograms,
        "matched": list(record["matched"]),
        "inherited": inherited,
    }
