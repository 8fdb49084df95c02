"""The methods in which each site keeps some weights to itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from fedlv.methods.fedavg import FedAvg, LocalTraining
from fedlv.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedlv.learning.cache import Batch
    from fedlv.learning.trainer import LocalRule, Trainer

FIRST_ALPHA = 0.5


class FedBN(FedAvg):
    """FedAvg with batch normalisation kept at each site (Li et al., 2021)."""

    has_global_model = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The batch-norm layers, with their statistics."""
        from torch import nn

        return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]


class FedPer(FedAvg):
    """FedAvg with the top of the network kept at each site (Arivazhagan et al., 2019)."""

    has_global_model = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The last upsampling, and all that follows it."""
        from torch import nn

        layers = list(network.modules())
        upsamplings = (at for at, layer in enumerate(layers) if isinstance(layer, nn.ConvTranspose2d))
        return layers[max(upsamplings) :]


class LastLayer(FedAvg):
    """FedAvg with the last layer alone kept at each site.

    Split learning (Thapa et al., 2022) inspired it, but here each site runs the whole network.
    """

    has_global_model = False

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The output layer."""
        from fedlv.learning.network import output_layer

        return [output_layer(network)]


class APFL(FedAvg):
    """A site's model is alpha * v + (1 - alpha) * w, of private weights v and global w (Deng et al., 2020).

    w is trained as in FedAvg. v and alpha descend the mixed model's loss, and never leave the site.
    """

    @contextmanager
    def local_rule(self, local: LocalTraining) -> "Iterator[LocalRule]":
        """Step v and alpha, and leave FedAvg's gradient for w."""
        from fedlv.learning.network import get_weights

        shared, (private, alpha) = local.trainer, _private_model(local)

        def rule(batch: "Batch", rate: float) -> "Tensor":
            nonlocal alpha
            gaps = _gaps(private, shared)
            with private.displaced(gaps, alpha - 1):
                private.backward(batch)
            pairs = zip(gaps, private.parameters, strict=True)
            slope = sum(float((gap * each.grad).sum()) for gap, each in pairs if each.grad is not None)
            # The chain rule's alpha scales the rate, because Adam and Muon ignore a gradient's scale.
            private.optimiser.step(rate * alpha)
            alpha = min(max(alpha - rate * slope, 0), 1)
            return shared.backward(batch)

        yield rule
        local.kept["alpha"] = np.array([alpha])
        for group, arrays in (("v", get_weights(private.network)), ("optimiser", private.optimiser.state())):
            local.kept.update({f"{group}:{name}": values for name, values in arrays.items()})

    def personalize(self, local: LocalTraining) -> None:
        """The mixture, with the batch-norm statistics that were gathered for it."""
        from fedlv.learning.network import get_weights, set_weights

        private, alpha = _private_model(local)
        private.move(_gaps(private, local.trainer), alpha - 1)
        set_weights(local.trainer.network, get_weights(private.network))
        super().personalize(local)


def _private_model(local: LocalTraining) -> "tuple[Trainer, float]":
    """v and alpha as they were kept. v begins as w."""
    from fedlv.learning.network import get_weights, set_weights

    private = local.trainer.twin()
    set_weights(private.network, _group(local.kept, "v") or get_weights(local.trainer.network))
    private.optimiser.set_state(_group(local.kept, "optimiser"))
    return private, float(local.kept.get("alpha", [FIRST_ALPHA])[0])


def _group(kept: Weights, group: str) -> Weights:
    return {name.partition(":")[2]: values for name, values in kept.items() if name.startswith(f"{group}:")}


def _gaps(private: "Trainer", shared: "Trainer") -> "list[Tensor]":
    return [v.detach() - w.detach() for v, w in zip(private.parameters, shared.parameters, strict=True)]
