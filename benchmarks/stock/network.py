"""The stock jobs' networks. NVFlare's recipe wants a class with no arguments."""

from monai.networks.nets import UNet

from fedlv.learning.packed_unet import PackedUNet
from fedlv.settings import Settings


class StockNetwork(PackedUNet):
    """fedlv's default network."""

    def __init__(self):
        super().__init__(Settings().channels, 1 + len(Settings().structures))


class DocumentedNetwork(UNet):
    """The network of MONAI's tutorial on 2D segmentation."""

    def __init__(self):
        super().__init__(2, 1, 1, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2)
