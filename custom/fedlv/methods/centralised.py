"""The baseline of pooling all scans."""

from collections.abc import Sequence

from fedlv.methods.fedavg import FedAvg
from fedlv.settings import Settings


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
