"""fedlv's default method: the sites learn the anatomy together, and each keeps its way of contouring."""

from typing import TYPE_CHECKING

import numpy as np

from fedlv.methods.fedavg import FedAvg, LocalTraining
from fedlv.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor

    from fedlv.learning.cache import Batch, SliceCache

MOMENTUM = 0.6
_MIN_BATCHES = 3  # a site sends no update of fewer steps
_VALIDATIONS = 20  # about how many rounds of a long study are scored


class OwnContours(FedAvg):
    """FedAvg in which a site that differs, or labels fewer structures, costs the others less.

    Each site carries its own outputs for the structures that it labels from round to round, so a difference
    in style need not be learnt by the shared layers. They are averaged too, for the global model.
    """

    def weight(self, slices: int) -> int:
        """Every step counts alike. A large site takes more, so weighting by slices would count it twice."""
        return 1

    def share_of_a_pass(self, slices: "SliceCache") -> float:
        """Steps that know nothing of a structure wear it away, so one structure of three earns half."""
        share = (1 + 3 * float(slices.labelled.any(axis=0).mean())) / 4
        return min(1, max(share, _MIN_BATCHES * self.settings.batch_size / len(slices.labelled)))

    def validates(self, number: int) -> bool:
        """The score moves slowly, so a long study skips rounds, unless `patience` must count them."""
        return bool(self.settings.patience) or number % max(1, self.rounds() // _VALIDATIONS) == 0

    def train(self, local: LocalTraining, number: int) -> float:
        """Train from the site's own outputs, and add Nesterov momentum to the change.

        Momentum is linear, so the mean of the sites' is the server's, and the server need only add.
        """
        from fedlv.learning.network import get_weights, set_weights

        network = local.trainer.network
        start = get_weights(network)
        _restore_outputs(local)
        loss = super().train(local, number)
        local.kept.update(_outputs(local))
        trained = get_weights(network)
        for name, _ in network.named_parameters():
            change = trained[name] - start[name]
            velocity = local.kept[f"velocity:{name}"] = (
                MOMENTUM * local.kept.get(f"velocity:{name}", 0) + change
            )
            trained[name] += MOMENTUM * velocity
        set_weights(network, trained)
        return loss

    def personalize(self, local: LocalTraining) -> None:
        """Fine-tune from the site's own outputs.

        A site that took no part, or lacks a structure, had little say in the model, so it keeps all of its
        fine-tuning. The global model meanwhile labels what the site does not, which would otherwise fade.
        """
        from fedlv.learning.loss import with_unlabelled_from
        from fedlv.learning.network import get_weights, logits_of, set_weights

        trainer, epochs = local.trainer, self.settings.fine_tune_epochs
        shared = get_weights(trainer.network)
        _restore_outputs(local)
        labels_all = local.slices.labelled.any(axis=0).all()
        if labels_all and local.kept:
            return super().personalize(local)
        teacher = trainer.twin().network.train().requires_grad_(False)
        set_weights(teacher, shared)

        def taught(batch: "Batch", rate: float) -> "Tensor":
            targets = with_unlabelled_from(logits_of(teacher, batch.images), *batch[1:])
            return usual(batch._replace(targets=targets, labelled=batch.labelled | True), rate)

        rate, stream = self.settings.fine_tune_rate, f"{local.stream}/fine-tuning"
        for epoch in range(epochs):
            with self.local_rule(local) as usual:
                trainer.train_epoch(
                    local.slices,
                    usual if labels_all else taught,
                    epoch=epoch,
                    epochs=epochs,
                    peak_rate=rate,
                    stream=stream,
                )


def _outputs(local: LocalTraining) -> Weights:
    """A copy of the output layer's weights for the structures that the site labels."""
    from fedlv.learning.network import outputs_by_class

    classes = _labelled_classes(local)
    tensors = outputs_by_class(local.trainer.network, 1 + len(local.slices.structures))
    return {f"output:{name}": np.ascontiguousarray(each[classes].cpu()) for name, each in tensors.items()}


def _restore_outputs(local: LocalTraining) -> None:
    from fedlv.learning.network import outputs_by_class

    for name, tensor in outputs_by_class(local.trainer.network, 1 + len(local.slices.structures)).items():
        if (kept := local.kept.get(f"output:{name}")) is not None:
            tensor[_labelled_classes(local)] = tensor.new_tensor(kept)


def _labelled_classes(local: LocalTraining) -> list[int]:
    return (1 + np.flatnonzero(local.slices.labelled.any(axis=0))).tolist()
