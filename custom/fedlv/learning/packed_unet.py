"""fedlv's default network."""

from collections.abc import Sequence

import torch
from monai.networks.blocks import UnetBasicBlock
from monai.networks.nets import DynUNet
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

_PACK = 2


class PackedUNet(nn.Module):
    """MONAI's DynUNet on an image whose 2 x 2 blocks of pixels are packed into channels.

    No detail is lost, and no convolution runs at full resolution, where it costs most.
    """

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        halvings = [2] * (len(channels) - 1)
        self.unet = DynUNet(
            spatial_dims=2,
            in_channels=_PACK**2,
            out_channels=classes * _PACK**2,
            kernel_size=[3] * len(channels),
            strides=[1, *halvings],
            upsample_kernel_size=halvings,
            filters=channels,
            norm_name="batch",
            act_name=("relu", {"inplace": True}),
        )

    def fold_norms(self) -> None:
        """Merge each batch norm into the convolution before it. The network can then only predict."""
        for block in [each for each in self.modules() if isinstance(each, UnetBasicBlock)]:
            for layer, norm in ((block.conv1, block.norm1), (block.conv2, block.norm2)):
                layer.conv = fuse_conv_bn_eval(layer.conv, norm)
            block.norm1 = block.norm2 = nn.Identity()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """From (batch, 1, rows, columns) in [0, 1] to logits (batch, classes, rows, columns)."""
        packed = functional.pixel_unshuffle(images * 4 - 1.5, _PACK).contiguous(
            memory_format=torch.channels_last
        )
        return functional.pixel_shuffle(self.unet(packed), _PACK)
