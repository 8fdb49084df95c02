"""A network's weights as named arrays: storing them in checkpoints, and what a sound update looks like."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedlv.errors import UserError
from fedlv.files import write_bytes

FORMAT_VERSION = 1
Weights = dict[str, np.ndarray]


# Sound training stays orders of magnitude below these, and a masked word holds them.
_MAX_WEIGHT = 500.0
_MAX_STATISTIC = 1e12  # batch-norm variances grow with the square of the weights


def save_checkpoint(path: Path, groups: Mapping[str, Weights], record: Any) -> None:
    """`record` is anything that JSON can hold."""
    arrays = {f"{group}/{name}": values for group, named in groups.items() for name, values in named.items()}
    write_bytes(path, save(arrays, {"format_version": str(FORMAT_VERSION), "record": json.dumps(record)}))


def load_checkpoint(path: Path) -> tuple[dict[str, Weights], Any]:
    """A group that was saved empty reads back as empty."""
    groups: dict[str, Weights] = defaultdict(dict)
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            for key in file.keys():  # noqa: SIM118  (not a dict)
                group, name = key.split("/")
                groups[group][name] = file.get_tensor(key)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or start a new study.") from None
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise UserError(f"{path} has format version {metadata.get('format_version')}. Upgrade fedlv.")
    return groups, json.loads(metadata["record"])


def is_statistic(name: str) -> bool:
    """Whether a name among the weights is that of a batch-norm mean or variance."""
    return name.rpartition(".")[2].startswith("running_")


def range_problem(arrays: Weights) -> str | None:
    """What is wrong with the values, if anything, as words that follow "it"."""
    for name, values in arrays.items():
        if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
            return "holds something other than arrays of real numbers"
        limit = _MAX_STATISTIC if is_statistic(name) else _MAX_WEIGHT
        if not float(np.abs(values).max(initial=0)) <= limit:  # so written, it catches NaN too
            return f"has a value that is not a finite number within ±{limit:g}"
    return None


def update_problem(change: Weights, weights: Weights) -> str | None:
    """Why `change` cannot be added to `weights`, or None if it can."""
    if missing := sorted(weights.keys() - change.keys()):
        return f"lacks {missing[0]}"
    if len(change) > len(weights):
        return "holds weights that the network does not have"
    if problem := range_problem(change):
        return problem
    wrong = (name for name, values in weights.items() if change[name].shape != values.shape)
    return next((f"has the wrong shape for {name}" for name in wrong), None)


def part_way(start: Weights, end: Weights, share: float) -> Weights:
    """The weights that lie this `share` of the way from `start` to `end`."""
    return {name: (1 - share) * start[name] + share * values for name, values in end.items()}
