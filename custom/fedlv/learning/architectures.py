"""The networks that a job or a model package can name. Listing them imports no torch."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fedlv.schema import Registry

if TYPE_CHECKING:
    from torch import nn

# From each level's width and the number of classes, to a network that turns (batch, 1, n, n) grey values
# in [0, 1] into (batch, classes, n, n) logits. Its last convolution is taken as its output layer.
Architecture = Callable[[Sequence[int], int], "nn.Module"]


def _packed_dynunet(channels: Sequence[int], classes: int) -> "nn.Module":
    from fedlv.learning.packed_unet import PackedUNet

    return PackedUNet(channels, classes)


def _monai_unet(channels: Sequence[int], classes: int) -> "nn.Module":
    from monai.networks.nets import UNet

    return UNet(2, 1, classes, channels, strides=[2] * (len(channels) - 1), num_res_units=2, norm="batch")


NETWORKS: Registry[Architecture] = Registry(
    "network", [("packed-dynunet", _packed_dynunet), ("unet", _monai_unet)]
)
