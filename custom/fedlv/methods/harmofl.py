"""HarmoFL."""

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
