"""A study's settings, its server's record and its model.json, as formats 1 and 2 stored them."""

from typing import Any

from fedlv.histogram import coarse, quantiles_of

_FORMAT_1_DEFAULTS = {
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
_FORMAT_1_IMPLIED = {
    "aggregation": "plain",
    "structures": ["lv", "myocardium"],
    "crop_margin": 0,
    "network": "packed-dynunet",
}
_METHOD_OF_LOCAL_LAYERS = {"batch_norm": "fedbn", "top": "fedper", "all": "alone"}
_FORMAT_2_IMPLIED = {"zoom_out": 1, "pinched_share": 0, "muon_momentum": 0.9, "weight_decay": 0}
_LARGE_OUTPUT_RATE = 1e-4
RETIRED_SETTINGS = ("workflow", "local_layers")
_RETIRED_RULES = ("search", "base", "candidates", "min_ventricle_ml")  # thresholds of rules that are gone
RETIRED_WEIGHTS = "referee/"  # format 2 held a second network under this prefix


def stored_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Under today's names, and with the values that their format implied for the settings that it lacked."""
    if "workflow" in stored:
        slow = stored["learning_rate"] <= _LARGE_OUTPUT_RATE
        stored = _FORMAT_1_IMPLIED | {"output_init": "large" if slow else "small"} | with_method(stored)
    return _FORMAT_2_IMPLIED | stored


def stored_job(settings: Any) -> Any:
    """A built job's settings. Format 1 wrote out every one, and that job is what resumes its study."""
    is_format_1 = isinstance(settings, dict) and settings.keys() >= _FORMAT_1_DEFAULTS.keys()
    return with_method(settings) if is_format_1 else settings


def with_method(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with format 1's `workflow` and `local_layers`, if it has them, turned into their method."""
    rest = dict(settings)
    workflow, layers = rest.pop("workflow", None), rest.pop("local_layers", "none")
    method = _METHOD_OF_LOCAL_LAYERS.get(layers, workflow)
    return rest | ({"method": method} if method else {})


def stored_description(stored: Any) -> Any:
    """The content of a model.json, without what nothing reads any more."""
    if not (isinstance(stored, dict) and isinstance(rules := stored.get("rules", {}), dict)):
        return stored
    rules = {key: value for key, value in rules.items() if key not in _RETIRED_RULES}
    if stored.get("format_version") in (1, 2):
        rules = {"rv_threshold": 0.5} | rules  # so that its right ventricles keep their size
    return {key: value for key, value in stored.items() if key not in _RETIRED_RULES} | {"rules": rules}


def stored_history(record: dict[str, Any]) -> dict[str, Any]:
    """The record in a server's checkpoint, in today's form."""
    record = record if "chosen" in record else _history_of_format_1(record)
    return record if isinstance(record["matched"], list) else _history_of_format_2(record)


def _history_of_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """A setting off its default was chosen."""
    chosen = {
        key: value for key, value in record["settings"].items() if _FORMAT_1_DEFAULTS.get(key, ...) != value
    }
    histograms = {site: dict(report) for site, report in record["histograms"].items()}
    for report in histograms.values():
        report["structures"] = ["lv", "myocardium"] if report.pop("labels_myocardium") else ["lv"]
    ended = bool(record["rounds"] and record["rounds"][-1]["validation"])
    return record | {"chosen": list(with_method(chosen)), "histograms": histograms, "training_ended": ended}


def _history_of_format_2(record: dict[str, Any]) -> dict[str, Any]:
    """Its fine histograms tell who trained, so they are made coarse."""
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
