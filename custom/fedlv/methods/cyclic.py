"""Cyclic weight transfer."""

from collections.abc import Sequence

from fedlv.methods.fedavg import FedAvg


class Cyclic(FedAvg):
    """In each round the model visits every site for one pass (Chang et al., 2018)."""

    simultaneous = False

    def turns(self, number: int) -> list[Sequence[str]]:
        """One site at a time, in name order."""
        return [[site] for site in self.settings.sites]
