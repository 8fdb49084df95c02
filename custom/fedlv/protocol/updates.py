"""What weights, or a change in them, must look like. The site checks its own, and the server checks again."""

import numpy as np

from fedlv.checkpoint import Weights

# Sound training stays orders of magnitude below these, and 10,000 rounds at them still fit in float32.
_MAX_WEIGHT = 1e4
_MAX_STATISTIC = 1e12  # batch-norm variances grow with the square of the weights


def range_problem(arrays: Weights) -> str | None:
    """What is wrong with the values, if anything, as words that follow "it"."""
    for name, values in arrays.items():
        if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
            return "holds something other than arrays of real numbers"
        limit = _MAX_STATISTIC if ".running_" in f".{name}" else _MAX_WEIGHT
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
