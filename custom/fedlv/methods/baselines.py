"""The methods that average nothing: not joining, pooling all scans, and passing one model around."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg
from fedlv.settings import Settings

if TYPE_CHECKING:
    from torch import nn


class Alone(FedAvg):
    """Each site trains by itself, and sends no weights."""

    has_global_model = False
    sends_weights = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """All of them."""
        return list(network.modules())


class Centralised(FedAvg):
    """One model on every site's slices: what a federation would reach if scans could travel."""

    simultaneous = False
    pools_scans = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.quorum:
            raise ValueError("centralised training needs every site, so it takes no quorum.")

    def turns(self, number: int) -> list[Sequence[str]]:
        """The first site trains for all."""
        return [self.settings.sites[:1]]


class Cyclic(FedAvg):
    """In each round the model visits every site for one pass (Chang et al., 2018)."""

    simultaneous = False

    def turns(self, number: int) -> list[Sequence[str]]:
        """One site at a time, in name order."""
        return [[site] for site in self.settings.sites]


class Incremental(FedAvg):
    """The model visits each site once, in name order, and takes all of that site's passes in the visit."""

    simultaneous = False
    keeps_last_round = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.patience:
            raise ValueError("patience would stop the incremental model before it has visited every site.")

    def rounds(self) -> int:
        """One for each site."""
        return len(self.settings.sites)

    def turns(self, number: int) -> list[Sequence[str]]:
        """The site whose round it is."""
        return [self.settings.sites[number - 1 : number]]

    def epochs(self, number: int) -> Sequence[int]:
        """The whole schedule."""
        return range(self.settings.rounds)
