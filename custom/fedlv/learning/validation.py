"""The quick score that chooses models: 3D Dice on the cached, label-centred validation crops."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedlv.learning.cache import SliceCache
from fedlv.learning.network import logits_of
from fedlv.measures.means import DiceByStructure, mean_dice

BATCH_SIZE = 16


@dataclass(frozen=True)
class Validation:
    """For each structure, the subject and Dice of every scan that has it. This stays at the site."""

    scans: dict[str, list[tuple[str, float]]]

    def means(self, min_subjects: int = 1) -> DiceByStructure:
        """A mean over fewer than `min_subjects` subjects is withheld."""
        return DiceByStructure({name: mean_dice(scores, min_subjects) for name, scores in self.scans.items()})


@torch.inference_mode()
def validate(
    network: nn.Module, slices: SliceCache, on_batch: Callable[[], None] = lambda: None
) -> Validation:
    """Score each structure only where it is labelled."""
    scores: dict[str, list[tuple[str, float]]] = {name: [] for name in slices.structures}
    if not len(slices):
        return Validation(scores)
    network.eval()
    counts = next(network.parameters()).new_empty((len(slices), 3, len(scores)))
    for rows in slices.in_order(BATCH_SIZE):
        on_batch()
        batch = slices.batch(rows, slices.load(rows))
        logits = logits_of(network, batch.images)
        # Zeros and ones as floats: torch sums those far faster than booleans, and exactly over a slice.
        true = batch.targets.round()
        predicted = torch.ge(logits[:, 1:], logits.amax(dim=1, keepdim=True), out=torch.empty_like(true))
        if batch.ignored is not None:
            predicted *= 1 - batch.ignored.round()[:, None]
        sums = [each.sum(dim=(2, 3)) for each in (predicted * true, predicted, true)]
        counts[rows[0] : rows[-1] + 1] = torch.stack(sums, dim=1) * batch.labelled[:, None]
    starts = np.cumsum([0] + [count for _, count in slices.scans[:-1]])
    totals = np.add.reduceat(counts.int().cpu().numpy(), starts)
    for (subject, _), by_structure in zip(slices.scans, totals.swapaxes(1, 2), strict=True):
        for name, (overlap, found, reference) in zip(scores, by_structure, strict=True):
            if reference:
                scores[name].append((subject, float(2 * overlap / (found + reference))))
    return Validation(scores)
