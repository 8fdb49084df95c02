"""The methods that change how a batch becomes gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg, LocalTraining
from fedlv.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from fedlv.learning.cache import Batch
    from fedlv.learning.trainer import LocalRule

PERTURBATION = 0.05  # the paper's alpha

ADAPTATION_RATE = 0.01  # the paper's alpha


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


class HarmoFL(FedAvg):
    """Amplitude normalisation and weight perturbation (Jiang et al., 2022).

    As in the authors' code, only the amplitude at frequency zero is shared: each slice takes the sites' mean
    grey level. They gather it during the first round. Here the global histogram gives it beforehand, so that
    the slices are preprocessed once, and levels shifted past black or white are clipped.
    """

    shares_amplitude = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.matching != "none":
            raise ValueError("HarmoFL harmonises images in its own way. Set matching=none.")

    @contextmanager
    def local_rule(self, local: LocalTraining) -> "Iterator[LocalRule]":
        """The gradient a fixed distance uphill, which leads to flat minima that average well."""
        trainer = local.trainer

        def rule(batch: "Batch", rate: float) -> "Tensor":
            loss = trainer.backward(batch)
            uphill = trainer.take_gradients()
            length = float(sum(gradient.square().sum() for gradient in uphill)) ** 0.5
            with trainer.displaced(uphill, PERTURBATION / (length + 1e-12)):
                trainer.backward(batch)
            return loss

        yield rule


class PerFedAvg(FedAvg):
    """Learns weights from which one gradient step fits any site (Fallah et al., 2020), with no Hessian."""

    @contextmanager
    def local_rule(self, local: LocalTraining) -> "Iterator[LocalRule]":
        """The gradient on one half of the batch, taken after a trial step on the other half."""
        trainer = local.trainer

        def rule(batch: "Batch", rate: float) -> "Tensor":
            half = len(batch.images) // 2
            trainer.backward(batch.part(slice(max(half, 1))))
            with trainer.displaced(trainer.take_gradients(), -ADAPTATION_RATE):
                return trainer.backward(batch.part(slice(half, None)))

        yield rule

    def personalize(self, local: LocalTraining) -> None:
        """That one step, on the gradient of all the site's slices."""
        trainer = local.trainer
        batches = trainer.batches(local.slices, epoch=0, stream=f"{local.stream}/adaptation")
        count = len([trainer.backward(batch) for batch in batches])
        trainer.move(trainer.take_gradients(), -ADAPTATION_RATE / count)
        super().personalize(local)
