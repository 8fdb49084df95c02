"""Incremental learning."""

from collections.abc import Sequence

from fedlv.methods.fedavg import FedAvg
from fedlv.settings import Settings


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
