"""FedProx."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg, LocalTraining

if TYPE_CHECKING:
    from torch import Tensor

    from fedlv.learning.cache import Batch
    from fedlv.learning.trainer import LocalRule


class FedProx(FedAvg):
    """Adds mu / 2 * |w - w0|^2 to the local loss (Li et al., 2020). `proximal_mu` wraps any method in it."""

    @contextmanager
    def local_rule(self, local: LocalTraining) -> "Iterator[LocalRule]":
        """The wrapped method's gradient, plus mu times the way from the weights that the pass began with."""
        parameters = local.trainer.parameters
        anchor = [parameter.detach().clone() for parameter in parameters]

        def rule(batch: "Batch", rate: float) -> "Tensor":
            loss = wrapped(batch, rate)
            for parameter, start in zip(parameters, anchor, strict=True):
                assert parameter.grad is not None
                parameter.grad.add_(parameter.detach() - start, alpha=self.settings.proximal_mu)
            return loss

        with super().local_rule(local) as wrapped:
            yield rule
