"""What weights, or a change in them, must look like. The site checks its own, and the server checks again."""

import numpy as np

from fedlv.checkpoint import Weights

# Sound training stays orders of magnitude below these, and a masked word holds them.
_MAX_WEIGHT = 500.0
_MAX_STATISTIC = 1e12  # batch-norm variances grow with the square of the weights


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
