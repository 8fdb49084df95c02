"""fedlv's default network: MONAI's DynUNet, layer for layer and name for name, in plain torch.

Importing MONAI would double the time that each site and each `predict` takes to start.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

_PACK = 2


class PackedUNet(nn.Module):
    """A U-Net on an image whose 2 x 2 blocks of pixels are packed into channels.

    No detail is lost, and no convolution runs at full resolution, where it costs most.
    """

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        self.unet = _UNet(_PACK**2, channels, classes * _PACK**2)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """From (batch, 1, rows, columns) in [0, 1] to logits (batch, classes, rows, columns)."""
        packed = functional.pixel_unshuffle(images * 4 - 1.5, _PACK).contiguous(
            memory_format=torch.channels_last
        )
        return functional.pixel_shuffle(self.unet(packed), _PACK)


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each of a trained `PackedUNet`'s batch norms into its convolution. Others stay as they are."""
    for block in [each for each in network.modules() if isinstance(each, _Block)]:
        for number in (1, 2):
            convolution, norm = (
                block.get_submodule(name) for name in (f"conv{number}.conv", f"norm{number}")
            )
            assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            block.set_submodule(f"conv{number}", fuse_conv_bn_eval(convolution, norm))
            block.set_submodule(f"norm{number}", nn.Identity())


class _UNet(nn.Module):
    def __init__(self, inputs: int, channels: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.input_block = _Block(inputs, channels[0])
        self.downsamples = nn.ModuleList(_Block(*pair, stride=2) for pair in pairwise(channels[:-1]))
        self.bottleneck = _Block(channels[-2], channels[-1], stride=2)
        self.upsamples = nn.ModuleList(_UpBlock(*pair) for pair in pairwise(channels[::-1]))
        self.output_block = _named(_named(nn.Conv2d(channels[0], outputs, 1)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.kaiming_normal_(layer.weight, a=0.01)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in (self.input_block, *self.downsamples):
            skips.append(features := block(features))
        features = self.bottleneck(features)
        for block in self.upsamples:
            features = block(features, skips.pop())
        return self.output_block(features)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = _named(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))
        self.conv2 = _named(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False))
        self.norm1, self.norm2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.norm2(self.conv2(self.norm1(self.conv1(features)).relu_())).relu_()


class _UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.transp_conv = _named(nn.ConvTranspose2d(inputs, outputs, 2, 2, bias=False))
        self.conv_block = _Block(2 * outputs, outputs)

    def forward(self, features: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.conv_block(torch.cat([self.transp_conv(features), skip], dim=1))


def _named(layer: nn.Module) -> nn.Module:
    """Stored weights are named as MONAI nests its convolutions."""
    return nn.Sequential(OrderedDict(conv=layer))
