"""FedPer."""

from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg

if TYPE_CHECKING:
    from torch import nn


class FedPer(FedAvg):
    """FedAvg with the top of the network kept at each site (Arivazhagan et al., 2019)."""

    has_global_model = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The last upsampling, and all that follows it."""
        from torch import nn

        layers = list(network.modules())
        upsamplings = (at for at, layer in enumerate(layers) if isinstance(layer, nn.ConvTranspose2d))
        return layers[max(upsamplings) :]
