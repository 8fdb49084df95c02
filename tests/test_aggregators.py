from itertools import permutations

import numpy as np
import pytest
from nvflare.app_common.abstract.fl_model import FLModel

from fedlv.federation.aggregators import FedAvgAggregator, HistogramAggregator
from fedlv.learning.network import build_network, get_weights
from fedlv.protocol.message import RefusedError


def arrays(**values):
    return {name: np.array(value, np.float32) for name, value in values.items()}


def average(start, contributions):
    aggregator = FedAvgAggregator()
    aggregator.begin(start)
    for site, count, change in contributions:
        aggregator.accept_model(FLModel(params=change, meta={"site": site, "weight": count}))
    return aggregator.aggregate_model().params


def test_fedavg_equals_a_mean_worked_by_hand_in_any_order():
    # From [1, 1] the sites reach [2, 9], [5, 1] and [-3, 5]: (1*2 + 3*5 - 4*3) / 8 and (9 + 3 + 20) / 8.
    sent = [("a", 1, arrays(w=[1, 8])), ("b", 3, arrays(w=[4, 0])), ("c", 4, arrays(w=[-4, 4]))]
    for order in permutations(sent):
        assert average(arrays(w=[1, 1]), order)["w"].tolist() == [0.625, 4.0]


def test_arrival_order_does_not_change_even_the_rounding():
    sent = [("a", 1, arrays(w=[400])), ("b", 1, arrays(w=[3e-15])), ("c", 1, arrays(w=[-400]))]
    assert len({average(arrays(w=[0]), order)["w"].tobytes() for order in permutations(sent)}) == 1


@pytest.mark.parametrize(
    ("change", "count", "cause"),
    [
        (arrays(w=[np.nan, 0], b=[0]), 1, "finite"),
        (arrays(w=[0, 0], b=[np.inf]), 1, "finite"),
        (arrays(w=[0, 0]), 1, "lacks b"),
        (arrays(w=[0], b=[0]), 1, "wrong shape for w"),
        (arrays(w=[0, 0], b=[0], extra=[0]), 1, "does not have"),
        (arrays(w=[0, 0], b=[0]), None, "no sample count"),
        (arrays(w=[0, 0], b=[0]), 10**12, "no sample count"),
        (arrays(w=[0, 0], b=[0]), np.nan, "no sample count"),
        ({"w": np.array([1e300, 0]), "b": np.zeros(1)}, 1, "finite"),
    ],
)
def test_a_bad_update_is_refused(change, count, cause):
    with pytest.raises(RefusedError, match=cause):
        average(arrays(w=[1, 1], b=[1]), [("lyon", count, change)])


def test_batch_norm_statistics_are_averaged_and_counters_are_not_sent():
    weights = get_weights(build_network("packed-dynunet", (8, 16, 16), 3))
    assert {values.dtype for values in weights.values()} == {np.dtype("float32")}
    assert any(name.endswith("running_var") for name in weights)
    sent = [("a", 1, arrays(running_var=[2, -9])), ("b", 1, arrays(running_var=[0, 0]))]
    assert average(arrays(running_var=[1, 1]), sent)["running_var"].tolist() == [2, 0]


def test_a_histogram_that_is_not_normalised_is_refused():
    with pytest.raises(RefusedError, match="not a normalised"):
        HistogramAggregator().accept_model(
            FLModel(params={"histogram": np.ones(256)}, meta={"site": "lyon", "weight": 1})
        )
