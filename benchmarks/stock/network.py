"""fedlv's default network, for the stock job, whose recipe wants a class with no arguments."""

from fedlv.learning.packed_unet import PackedUNet
from fedlv.settings import Settings


class StockNetwork(PackedUNet):
    def __init__(self):
        super().__init__(Settings().channels, 1 + len(Settings().structures))
