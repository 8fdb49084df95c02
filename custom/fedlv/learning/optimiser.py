"""Adam, and Muon for the hidden convolutions.

A site takes only a few dozen steps between averagings. Muon, which evens out the singular values of each
update, gets much further in those steps than Adam does. torch's own Muon takes matrices only.

Behind a batch norm, only a kernel's direction counts. Without weight decay the kernels grow, and each step
turns them less.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from fedlv.learning.device import mixed_precision
from fedlv.learning.network import output_layer
from fedlv.settings import Settings
from fedlv.weights import Weights

_MIN_CHANNELS = 16  # leaves out the first layer, where Muon helps as little as in the last
_MUON_RATE = 5.0  # times Adam's
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 3


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """A wide `matrix` with the same singular vectors, and its larger singular values moved near 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    result = matrix / (matrix.norm() + 1e-9)
    with mixed_precision(matrix.device):
        for _ in range(_NEWTON_SCHULZ_STEPS):
            gram = result @ result.T
            result = torch.addmm(
                result, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear
            )
    return result


class Optimiser:
    """Updates a network's parameters from their gradients, with state that can be stored as arrays."""

    def __init__(self, network: nn.Module, settings: Settings) -> None:
        self._inertia, self._decay = settings.muon_momentum, settings.weight_decay
        self._parameters = parameters = list(network.parameters())
        output = output_layer(network).weight
        hidden = [each for each in parameters if each.ndim == 4 and each is not output]
        self._kernels = [
            each for each in hidden if settings.optimiser == "muon" and min(each.shape[:2]) >= _MIN_CHANNELS
        ]
        kernels = set(self._kernels)
        self._adam = torch.optim.Adam(
            [each for each in parameters if each not in kernels], betas=settings.betas, fused=True
        )
        self._momentum: dict[torch.Tensor, dict[str, torch.Tensor]] = {}
        self.set_state({})

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for kernel in self._kernels:
            assert kernel.grad is not None
            momentum = self._momentum[kernel]["momentum"].lerp_(kernel.grad, 1 - self._inertia)
            update = orthogonalised(_as_matrix(kernel.grad.lerp_(momentum, self._inertia)))
            _as_matrix(kernel).mul_(1 - self._decay * _MUON_RATE * rate).add_(
                update, alpha=-_MUON_RATE * rate
            )
        for parameter in self._parameters:
            parameter.grad = None

    def state(self) -> Weights:
        """A copy of the moments and step counts."""
        by_parameter = self._adam.state | self._momentum
        return {
            f"{number}.{name}": np.array(tensor.cpu().numpy(), order="C")
            for number, parameter in enumerate(self._parameters)
            for name, tensor in by_parameter.get(parameter, {}).items()
        }

    def set_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Restore `state`; an empty mapping starts afresh."""
        self._adam.state.clear()
        self._momentum = {kernel: {"momentum": torch.zeros_like(kernel)} for kernel in self._kernels}
        for key, values in arrays.items():
            number, name = key.split(".")
            parameter = self._parameters[int(number)]
            tensor = torch.tensor(values, device=parameter.device)
            owner = self._momentum if parameter in self._momentum else self._adam.state
            # Fused Adam pairs elements by memory position, so moments must share the parameter's layout.
            owner[parameter][name] = tensor if name == "step" else torch.empty_like(parameter).copy_(tensor)


def _as_matrix(kernel: torch.Tensor) -> torch.Tensor:
    """A view of a channels-last kernel, one row for each of its first channels."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
