"""Building a network, and its weights as plain arrays."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import nn

from fedlv.learning.architectures import NETWORKS
from fedlv.learning.device import mixed_precision
from fedlv.weights import Weights

# The output layer's gain, and its bias against each structure. Starting from "background" saves the first
# dozens of steps. Steps as small as the paper's never grow the layer enough for a confident answer.
_OUTPUT_START = {"small": (0.3, -2.5), "large": (4.0, -5.0)}


def build_network(
    architecture: str,
    channels: Sequence[int],
    structures: int,
    *,
    seed: int = 0,
    output_init: str = "small",
) -> nn.Module:
    """A network with one output for the background and one for each of `structures` structures."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = NETWORKS[architecture](channels, 1 + structures)
    gain, bias = _OUTPUT_START[output_init]
    output = output_layer(network)
    output.weight.data *= gain
    if output.bias is not None:
        output.bias.data.view(1 + structures, -1)[1:] = bias
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def output_layer(network: nn.Module) -> nn.Conv2d | nn.ConvTranspose2d:
    """The last convolution."""
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)][-1]


def outputs_by_class(network: nn.Module, classes: int) -> dict[str, torch.Tensor]:
    """Views of the output layer's weight and bias, with the class as their first axis."""
    layer = output_layer(network)
    weight = layer.weight.transpose(0, 1) if layer.transposed else layer.weight
    tensors = {"weight": weight} | ({} if layer.bias is None else {"bias": layer.bias})
    return {name: tensor.detach().unflatten(0, (classes, -1)) for name, tensor in tensors.items()}


def logits_of(network: nn.Module, images: torch.Tensor) -> torch.Tensor:
    """From (batch, 1, rows, columns) in [0, 1] to float32 (batch, 1 + structures, rows, columns)."""
    with mixed_precision(images.device):
        return network(images).float().contiguous()


def _tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and batch-norm statistics, each once: DynUNet's state_dict lists most of them twice.

    The batch counters are left out, because nothing reads them.
    """
    named = chain(network.named_parameters(), network.named_buffers())
    return {name: tensor.detach() for name, tensor in named if tensor.is_floating_point()}


def get_weights(network: nn.Module) -> Weights:
    """A copy of the parameters and batch-norm statistics."""
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in _tensors(network).items()}


def set_weights(network: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """The reverse of `get_weights`."""
    for name, tensor in _tensors(network).items():
        tensor.copy_(torch.tensor(weights[name]))


def weight_names(network: nn.Module, layers: Sequence[nn.Module]) -> set[str]:
    """The names, as in `get_weights`, of everything that `layers` hold."""
    paths = {name for name, layer in network.named_modules() if any(layer is each for each in layers)}
    return {name for name in _tensors(network) if name.rpartition(".")[0] in paths}
