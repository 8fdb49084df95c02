"""fedlv's default network, for the stock job."""

from fedlv.learning.packed_unet import PackedUNet
from fedlv.settings import Settings


class StockNetwork(PackedUNet):
    """DynUNet's state_dict lists most weights twice, and it would be unfair to have them sent twice."""

    def __init__(self):
        super().__init__(Settings().channels, 1 + len(Settings().structures))

    def state_dict(self):
        return {name: values for name, values in super().state_dict().items() if "skip_layers" not in name}

    def load_state_dict(self, weights):
        return super().load_state_dict(weights, strict=False)
