"""FedAvg, whose hooks every other method overrides."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedlv.settings import Settings
from fedlv.weights import Weights, part_way

if TYPE_CHECKING:
    from torch import nn

    from fedlv.learning.cache import SliceCache
    from fedlv.learning.trainer import LocalRule, Trainer


@dataclass(frozen=True)
class LocalTraining:
    """What a method works with at one site. Arrays put in `kept` stay there, and last between rounds.

    `stream` names the site's random numbers.
    """

    stream: str
    trainer: "Trainer"
    slices: "SliceCache"
    kept: Weights


class FedAvg:
    """Federated averaging (McMahan et al., 2017). Each site then fine-tunes, if the settings ask for that.

    A constructor raises `ValueError` for settings that its method cannot honour.
    """

    simultaneous = True  # the sites train at the same time, and validate the weights as they receive them
    has_global_model = True  # false if `local_layers` names any
    sends_weights = True  # false if `local_layers` names all
    pools_scans = False  # one site trains on every site's slices, which only a simulation allows
    keeps_last_round = False  # otherwise the round that validates best is kept
    shares_amplitude = False  # each slice takes the mean grey level of the global histogram

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def rounds(self) -> int:
        """The most rounds that the study takes."""
        return self.settings.rounds

    def turns(self, number: int) -> list[Sequence[str]]:
        """The groups of sites that train, one group after another, in round `number` (from 1)."""
        return [self.settings.sites]

    def epochs(self, number: int) -> Sequence[int]:
        """A site's passes in round `number`, by their place (from 0) in the learning-rate schedule."""
        return [number - 1]

    def share_of_a_pass(self, slices: "SliceCache") -> float:
        """How much of its training slices a site draws in each of a round's `epochs`."""
        return 1.0

    def weight(self, slices: int) -> int:
        """The weight in the mean of a site with this many training slices."""
        return slices

    def validates(self, number: int) -> bool:
        """Whether the weights that round `number` ends with are scored. The last round's always are."""
        return True

    def local_layers(self, network: "nn.Module") -> "list[nn.Module]":
        """The layers that never leave the site."""
        return []

    @contextmanager
    def local_rule(self, local: LocalTraining) -> "Iterator[LocalRule]":
        """Yield, for one pass, the function that turns a batch into gradients."""
        yield lambda batch, rate: local.trainer.backward(batch)

    def train(self, local: LocalTraining, number: int) -> float:
        """A site's part of round `number`. Returns the last pass's mean loss."""
        rounds, rate = self.settings.rounds, self.settings.learning_rate
        share = self.share_of_a_pass(local.slices)
        return self._passes(local, self.epochs(number), rounds, rate, local.stream, share)

    def personalize(self, local: LocalTraining) -> None:
        """Turn the trainer's network, which holds the study's result, into the site's own model."""
        from fedlv.learning.network import get_weights, set_weights

        if epochs := self.settings.fine_tune_epochs:
            network, rate = local.trainer.network, self.settings.fine_tune_rate
            start = get_weights(network)
            self._passes(local, range(epochs), epochs, rate, f"{local.stream}/fine-tuning")
            # Halfway back to the start keeps what the other sites taught, and validates better.
            set_weights(network, part_way(start, get_weights(network), 0.5))

    def _passes(
        self,
        local: LocalTraining,
        epochs: Sequence[int],
        total: int,
        rate: float,
        stream: str,
        share: float = 1,
    ) -> float:
        for epoch in epochs:
            with self.local_rule(local) as rule:
                loss = local.trainer.train_epoch(
                    local.slices, rule, epoch=epoch, epochs=total, peak_rate=rate, stream=stream, share=share
                )
        return loss
