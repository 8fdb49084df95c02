"""FedBN."""

from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg

if TYPE_CHECKING:
    from torch import nn


class FedBN(FedAvg):
    """FedAvg with batch normalisation kept at each site (Li et al., 2021)."""

    has_global_model = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The batch-norm layers, with their statistics."""
        from torch import nn

        return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
