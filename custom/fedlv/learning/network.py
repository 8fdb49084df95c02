"""The segmentation network, and its weights as plain arrays."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from monai.networks.nets import DynUNet
from torch import nn
from torch.nn import functional

from fedlv.checkpoint import Weights
from fedlv.learning.device import mixed_precision

ARCHITECTURE = "packed-dynunet"
CLASSES = 3
_PACK = 2
_SLOW_RATE = 1e-4


class PackedUNet(nn.Module):
    """MONAI's DynUNet on an image whose 2 x 2 blocks of pixels are packed into channels.

    No detail is lost, and no convolution runs at full resolution, where it costs most.
    """

    def __init__(self, channels: Sequence[int], *, slow_learner: bool = False) -> None:
        super().__init__()
        halvings = [2] * (len(channels) - 1)
        self.unet = DynUNet(
            spatial_dims=2,
            in_channels=_PACK**2,
            out_channels=CLASSES * _PACK**2,
            kernel_size=[3] * len(channels),
            strides=[1, *halvings],
            upsample_kernel_size=halvings,
            filters=channels,
            norm_name="batch",
            act_name=("relu", {"inplace": True}),
        )
        # Start by answering "background", which saves the first dozens of steps. Small steps never grow
        # this layer enough for a confident answer, so a slow learner starts with it at full size.
        gain, bias = (4.0, -5.0) if slow_learner else (0.3, -2.5)
        output = self.unet.output_block.conv.conv
        output.weight.data *= gain
        output.bias.data[_PACK**2 :] = bias

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        packed = functional.pixel_unshuffle(images * 4 - 1.5, _PACK).contiguous(
            memory_format=torch.channels_last
        )
        return functional.pixel_shuffle(self.unet(packed), _PACK)


def build_network(channels: Sequence[int], *, seed: int = 0, learning_rate: float = 1.0) -> nn.Module:
    """`seed` and `learning_rate` decide only the first weights."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = PackedUNet(channels, slow_learner=learning_rate <= _SLOW_RATE)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def logits_of(network: nn.Module, images: torch.Tensor) -> torch.Tensor:
    """From (batch, 1, rows, columns) in [0, 1] to float32 (batch, 3, rows, columns)."""
    with mixed_precision(images.device):
        return network(images).float().contiguous()


def _tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and batch-norm statistics, each once: DynUNet's state_dict lists most of them twice.

    The batch counters are left out, because nothing reads them.
    """
    named = chain(network.named_parameters(), network.named_buffers())
    return {name: tensor.detach() for name, tensor in named if tensor.is_floating_point()}


def get_weights(network: nn.Module) -> Weights:
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in _tensors(network).items()}


def set_weights(network: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    for name, tensor in _tensors(network).items():
        tensor.copy_(torch.tensor(weights[name]))


def local_layer_names(network: nn.Module, which: str) -> set[str]:
    """The weights that stay at a site: FedBN's `batch_norm`, FedPer's `top`, `all` or `none`."""
    last_block = len(list(network.get_submodule("unet.upsamples").children())) - 1
    prefixes = {
        "none": (),
        "batch_norm": tuple(
            f"{name}." for name, layer in network.named_modules() if isinstance(layer, nn.BatchNorm2d)
        ),
        "top": (f"unet.upsamples.{last_block}.", "unet.output_block."),
        "all": ("",),
    }[which]
    return {name for name in _tensors(network) if name.startswith(prefixes)}
