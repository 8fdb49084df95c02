"""The server's two aggregators, as NVFlare components. study/averaging.py has their arithmetic."""

from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator

from fedlv.study.averaging import average_changes, average_histograms, histogram_problem, require_sound
from fedlv.weights import Weights, update_problem


class _WeightedAggregator(ModelAggregator):
    """A contribution's `meta` gives its `site` and its sample count, `weight`."""

    def __init__(self) -> None:
        super().__init__()
        self._start: Weights = {}
        self._accepted: dict[str, tuple[Weights, float]] = {}

    def accept_model(self, model: FLModel) -> None:
        """Take a contribution, or raise `RefusedError`."""
        require_sound(model.params, model.meta.get("weight"), self._problem_with)
        self._accepted[model.meta["site"]] = model.params, model.meta["weight"]

    def reset_stats(self) -> None:
        """Forget all contributions."""
        self._accepted.clear()

    def begin(self, start: Weights) -> None:
        """With `add` and `result`, the study's view of this component."""
        self._start = start
        self.reset_stats()

    def add(self, site: str, arrays: Weights, count: float) -> None:
        """`accept_model`, for plain arrays."""
        self.accept_model(FLModel(params=arrays, meta={"site": site, "weight": count}))

    def result(self) -> Weights:
        """`aggregate_model`, as plain arrays."""
        return self.aggregate_model().params

    def _problem_with(self, arrays: Weights) -> str | None:
        raise NotImplementedError


class HistogramAggregator(_WeightedAggregator):
    """Step 2: the global histogram."""

    def aggregate_model(self) -> FLModel:
        """The weighted mean of the sites' histograms."""
        return FLModel(params=average_histograms(self._accepted))

    def _problem_with(self, arrays: Weights) -> str | None:
        return histogram_problem(arrays)


class FedAvgAggregator(_WeightedAggregator):
    """Step 4: the next global weights."""

    def aggregate_model(self) -> FLModel:
        """The round's first weights, plus the weighted mean of the sites' changes."""
        return FLModel(params_type=ParamsType.FULL, params=average_changes(self._start, self._accepted))

    def _problem_with(self, arrays: Weights) -> str | None:
        return update_problem(arrays, self._start)
