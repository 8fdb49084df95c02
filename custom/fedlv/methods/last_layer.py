"""A personal output layer."""

from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg

if TYPE_CHECKING:
    from torch import nn


class LastLayer(FedAvg):
    """FedAvg with the last layer alone kept at each site.

    Split learning (Thapa et al., 2022) inspired it, but here each site runs the whole network.
    """

    has_global_model = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The output layer."""
        from fedlv.learning.network import output_layer

        return [output_layer(network)]
