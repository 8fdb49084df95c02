"""The one trainer that every method uses. A method supplies only the rule that makes the gradients."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from fedlv.learning.augment import random_views
from fedlv.learning.cache import Batch, SliceCache
from fedlv.learning.loss import segmentation_loss
from fedlv.learning.network import build_network, logits_of
from fedlv.learning.optimiser import Optimiser
from fedlv.settings import Settings

# Given a batch and the learning rate, leaves a gradient in each parameter and returns the loss.
LocalRule = Callable[[Batch, float], torch.Tensor]

_WARM_UP_SHARE = 0.03


def steps_in(slices: int, batch_size: int, share: float = 1) -> int:
    """The number of batches in a `share` of one pass."""
    return math.ceil(math.ceil(share * slices) / batch_size)


def batches_of(slices: int, batch_size: int, rng: np.random.Generator, share: float = 1) -> list[np.ndarray]:
    """Shuffled and nearly equal, so that no small last batch skews the batch-norm statistics."""
    return np.array_split(
        rng.permutation(slices)[: math.ceil(share * slices)], steps_in(slices, batch_size, share)
    )


class Trainer:
    """A network and its optimiser. `on_batch` runs before each batch, and may raise to stop."""

    def __init__(
        self, settings: Settings, device: torch.device, on_batch: Callable[[], None] = lambda: None
    ) -> None:
        self.settings, self.device, self.on_batch = settings, device, on_batch
        self.network = build_network(
            settings.network,
            settings.channels,
            len(settings.structures),
            seed=settings.seed,
            output_init=settings.output_init,
        ).to(device)
        self.parameters = list(self.network.parameters())
        self.optimiser = Optimiser(self.network, settings)

    def twin(self) -> "Trainer":
        """Another trainer, with the weights that this one began with."""
        return Trainer(self.settings, self.device, self.on_batch)

    def backward(self, batch: Batch) -> torch.Tensor:
        """Add the gradient of the batch's loss to each parameter's, and return the loss."""
        loss = segmentation_loss(logits_of(self.network.train(), batch.images), *batch[1:])
        loss.backward()
        return loss.detach()

    def take_gradients(self) -> list[torch.Tensor]:
        """Return each parameter's gradient, and clear it."""
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        for parameter in self.parameters:
            parameter.grad = None
        return gradients

    def move(self, direction: Sequence[torch.Tensor], distance: float) -> None:
        """Add `distance` times `direction` to the parameters."""
        for parameter, step in zip(self.parameters, direction, strict=True):
            parameter.data.add_(step, alpha=distance)

    @contextmanager
    def displaced(self, direction: Sequence[torch.Tensor], distance: float) -> Iterator[None]:
        """`move`, and come back afterwards. Gradients taken meanwhile stay."""
        start = [parameter.detach().clone() for parameter in self.parameters]
        self.move(direction, distance)
        yield
        for parameter, values in zip(self.parameters, start, strict=True):
            parameter.data.copy_(values)

    def batches(self, slices: SliceCache, *, epoch: int, stream: str, share: float = 1) -> Iterator[Batch]:
        """One pass. The seed, `stream` and `epoch` fix all randomness, so a resumed run repeats exactly."""
        rng = np.random.default_rng([self.settings.seed, zlib.crc32(stream.encode()), epoch])
        for rows in batches_of(len(slices), self.settings.batch_size, rng, share):
            self.on_batch()
            views = random_views(
                slices.load(rows),
                rng,
                augment=self.settings.augment,
                margin=self.settings.crop_margin,
                zoom_out=self.settings.zoom_out,
                pinched_share=self.settings.pinched_share,
            )
            yield slices.batch(rows, views)

    def train_epoch(
        self,
        slices: SliceCache,
        rule: LocalRule,
        *,
        epoch: int,
        epochs: int,
        peak_rate: float,
        stream: str,
        share: float = 1,
    ) -> float:
        """Make pass `epoch` (from 0) of `epochs`, or a `share` of it, and return its mean loss."""
        # Not a list: small tensors that outlive their step fragment the heap, more with each batch.
        losses = self.parameters[0].new_empty(steps_in(len(slices), self.settings.batch_size, share))
        for number, batch in enumerate(self.batches(slices, epoch=epoch, stream=stream, share=share)):
            rate = peak_rate * self._rate_factor((epoch + (number + 0.5) / len(losses)) / epochs)
            losses[number] = rule(batch, rate)
            self.optimiser.step(rate)
        return float(losses.mean())

    def _rate_factor(self, progress: float) -> float:
        if self.settings.schedule == "constant":
            return 1.0
        warmed, is_linear = min(progress / _WARM_UP_SHARE, 1.0), self.settings.schedule == "linear"
        return warmed * (1 - progress) if is_linear else warmed * (1 + math.cos(math.pi * progress)) / 2
