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

    The paper gathers each site's mean amplitude as a moving average during the first round. Here it is the
    exact mean, taken before that round, so that the slices can be preprocessed once.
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
