"""The server's two aggregators. Both sum in name order, so arrival order cannot change the result."""

import numpy as np
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator

from fedlv.checkpoint import Weights
from fedlv.histogram import BINS, mean_histogram


class RefusedError(ValueError):
    """A contribution that would corrupt the result. The message names its site."""


class _WeightedAggregator(ModelAggregator):
    """A contribution's `meta` gives its `site` and its sample count, `weight`."""

    def __init__(self) -> None:
        super().__init__()
        self._accepted: dict[str, FLModel] = {}

    def accept_model(self, model: FLModel) -> None:
        site, weight = model.meta["site"], model.meta.get("weight")
        problem = "has no sample count" if not weight or weight < 0 else self._problem(model.params)
        if problem:
            raise RefusedError(f"{site} sent a contribution that {problem}")
        self._accepted[site] = model

    def reset_stats(self) -> None:
        self._accepted.clear()

    def _problem(self, params: Weights) -> str | None:
        raise NotImplementedError

    def _in_name_order(self) -> tuple[list[Weights], list[float]]:
        models = [self._accepted[site] for site in sorted(self._accepted)]
        return [model.params for model in models], [model.meta["weight"] for model in models]


class HistogramAggregator(_WeightedAggregator):
    """Weighted by scan count, the mean of the sites' histograms is the mean over all their scans."""

    def _problem(self, params: Weights) -> str | None:
        histogram = params["histogram"]
        valid = histogram.shape == (BINS,) and histogram.min() >= 0 and np.isclose(histogram.sum(), 1)
        return None if valid else f"is not a normalised histogram of {BINS} bins"

    def aggregate_model(self) -> FLModel:
        contributions, weights = self._in_name_order()
        return FLModel(
            params={"histogram": mean_histogram([each["histogram"] for each in contributions], weights)}
        )


class FedAvgAggregator(_WeightedAggregator):
    """Adds the weighted mean of the sites' changes to the global weights.

    Sites send changes, not weights, because NVFlare's privacy filters clip and thin out small values.
    Batch-norm means and variances are averaged like any weight, and a variance never falls below zero.
    """

    def __init__(self) -> None:
        super().__init__()
        self._start: Weights = {}

    def start_round(self, weights: Weights) -> None:
        self._start = weights
        self.reset_stats()

    def _problem(self, params: Weights) -> str | None:
        if missing := sorted(self._start.keys() - params.keys()):
            return f"lacks {missing[0]}"
        if len(params) > len(self._start):
            return "holds weights that the network does not have"
        for name, start in self._start.items():
            if not isinstance(params[name], np.ndarray) or params[name].shape != start.shape:
                return f"has the wrong shape for {name}"
            if params[name].dtype.kind != "f" or not np.isfinite(params[name]).all():
                return f"has a value that is not a finite number in {name}"
        return None

    def aggregate_model(self) -> FLModel:
        changes, counts = self._in_name_order()
        averaged = {}
        for name, start in self._start.items():
            total = start.astype(np.float64)
            for change, count in zip(changes, counts, strict=True):
                total += change[name] * np.float64(count / sum(counts))
            averaged[name] = (total.clip(0) if name.endswith("running_var") else total).astype(np.float32)
        return FLModel(params_type=ParamsType.FULL, params=averaged)
