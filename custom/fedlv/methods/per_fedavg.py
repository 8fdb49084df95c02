"""Per-FedAvg, first order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fedlv.methods.fedavg import FedAvg, LocalTraining

if TYPE_CHECKING:
    from torch import Tensor

    from fedlv.learning.cache import Batch
    from fedlv.learning.trainer import LocalRule

ADAPTATION_RATE = 0.01  # the paper's alpha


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
