"""The baseline of not joining."""

from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg

if TYPE_CHECKING:
    from torch import nn


class Alone(FedAvg):
    """Each site trains by itself, and sends no weights."""

    has_global_model = False
    sends_weights = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """All of them."""
        return list(network.modules())
