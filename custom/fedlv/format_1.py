"""Settings and study records as release 0.1.0 stored them, brought to today's form."""

from typing import Any

_DEFAULTS = {
    "seed": 0,
    "split_seed": 0,
    "rounds": 60,
    "patience": None,
    "workflow": "fedavg",
    "local_layers": "none",
    "proximal_mu": 0.0,
    "matching": "site",
    "histogram_weighting": "scans",
    "fine_tune_epochs": 4,
    "fine_tune_rate": 0.001,
    "crop_size": 96,
    "spacing_mm": 1.6,
    "channels": [16, 32, 64, 128],
    "batch_size": 8,
    "optimiser": "muon",
    "learning_rate": 0.01,
    "betas": [0.9, 0.99],
    "schedule": "decay",
    "augment": True,
    "test_time_flips": True,
}
# What every study then did, and is now a setting.
_IMPLIED = {
    "aggregation": "plain",
    "structures": ["lv", "myocardium"],
    "crop_margin": 0,
    "network": "packed-dynunet",
}
_METHOD_OF_LOCAL_LAYERS = {"batch_norm": "fedbn", "top": "fedper", "all": "alone"}
_LARGE_OUTPUT_RATE = 1e-4


def with_method(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with `workflow` and `local_layers`, if it has them, turned into their method."""
    rest = dict(settings)
    workflow, layers = rest.pop("workflow", None), rest.pop("local_layers", "none")
    if layers == "none":
        return rest | ({"method": workflow} if workflow else {})
    if workflow not in (None, "fedavg") or layers not in _METHOD_OF_LOCAL_LAYERS:
        raise ValueError("workflow and local_layers name no method together. Set 'method' instead.")
    return rest | {"method": _METHOD_OF_LOCAL_LAYERS[layers]}


def completed(stored: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the values that format 1 implied for the settings that it lacked."""
    if "workflow" not in stored:
        return stored
    slow = stored["learning_rate"] <= _LARGE_OUTPUT_RATE
    return _IMPLIED | {"output_init": "large" if slow else "small"} | stored


def history(record: dict[str, Any]) -> dict[str, Any]:
    """The record in a server's checkpoint, in today's form. A setting off its default was chosen."""
    chosen = {key: value for key, value in record["settings"].items() if _DEFAULTS.get(key, ...) != value}
    histograms = {site: dict(report) for site, report in record["histograms"].items()}
    for report in histograms.values():
        report["structures"] = ["lv", "myocardium"] if report.pop("labels_myocardium") else ["lv"]
    ended = bool(record["rounds"] and record["rounds"][-1]["validation"])
    return record | {"chosen": list(with_method(chosen)), "histograms": histograms, "training_ended": ended}
