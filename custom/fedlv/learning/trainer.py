"""The one trainer that every method uses."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from fedlv.learning.augment import random_views
from fedlv.learning.cache import SliceCache
from fedlv.learning.loss import segmentation_loss
from fedlv.learning.network import build_network, logits_of
from fedlv.learning.optimiser import Optimiser
from fedlv.settings import Settings

_WARM_UP_SHARE = 0.03
_SLICES_AHEAD = 96


def batches_of(slices: int, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffled and nearly equal, so that no small last batch skews the batch-norm statistics."""
    return np.array_split(rng.permutation(slices), math.ceil(slices / batch_size))


class Trainer:
    """A network and its optimiser. `on_batch` runs before each batch, and may raise to stop."""

    def __init__(
        self, settings: Settings, device: torch.device, on_batch: Callable[[], None] = lambda: None
    ) -> None:
        self.settings = settings
        self.on_batch = on_batch
        self.network = build_network(
            settings.channels, seed=settings.seed, learning_rate=settings.learning_rate
        ).to(device)
        self._parameters = list(self.network.parameters())
        self.optimiser = Optimiser(self._parameters, settings)

    def train_epoch(
        self, slices: SliceCache, *, epoch: int, epochs: int, peak_rate: float, stream: str
    ) -> float:
        """Make pass `epoch` (from 0) of `epochs`, and return its mean loss.

        The seed, `stream` and `epoch` fix all randomness, so a resumed run repeats an unbroken one.
        """
        settings = self.settings
        rng = np.random.default_rng([settings.seed, zlib.crc32(stream.encode()), epoch])
        batches = batches_of(len(slices), settings.batch_size, rng)
        anchor = (
            [parameter.detach().clone() for parameter in self._parameters] if settings.proximal_mu else []
        )
        self.network.train()
        # Not a list: small tensors that outlive their step fragment the heap, more with each batch.
        losses = self._parameters[0].new_empty(len(batches))
        for number, batch in enumerate(self._prepared(slices, batches, rng)):
            self.on_batch()
            progress = (epoch + (number + 0.5) / len(batches)) / epochs
            losses[number] = self.step(*batch, peak_rate * self._rate_factor(progress), anchor)
        return float(losses.mean())

    def step(
        self,
        images: torch.Tensor,
        targets: torch.Tensor,
        known: torch.Tensor,
        rate: float,
        anchor: Sequence[torch.Tensor] = (),
    ) -> torch.Tensor:
        """One update. `anchor` holds the weights that FedProx pulls towards, or nothing."""
        loss = segmentation_loss(logits_of(self.network, images), targets, known)
        loss.backward()
        for parameter, start in zip(self._parameters, anchor, strict=False):
            assert parameter.grad is not None
            parameter.grad.add_(parameter.detach() - start, alpha=self.settings.proximal_mu)
        self.optimiser.step(rate)
        return loss.detach()

    def _prepared(
        self, slices: SliceCache, batches: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Several batches at a go, because a step empties the processor's caches of this code."""
        ahead = math.ceil(_SLICES_AHEAD / self.settings.batch_size)
        for start in range(0, len(batches), ahead):
            ready = []
            for rows in batches[start : start + ahead]:
                images, targets = random_views(slices.load(rows), rng, augment=self.settings.augment)
                known = torch.as_tensor(slices.has_myocardium[rows], device=images.device)
                ready.append((images, targets, known))
            yield from ready

    def _rate_factor(self, progress: float) -> float:
        if self.settings.schedule == "constant":
            return 1.0
        return min(progress / _WARM_UP_SHARE, 1.0) * (1 + math.cos(math.pi * progress)) / 2
