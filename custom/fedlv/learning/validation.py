"""The quick score that chooses models: 3D Dice on the cached, label-centred validation crops."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedlv.learning.cache import SliceCache
from fedlv.learning.network import logits_of

BATCH_SIZE = 16


@dataclass(frozen=True)
class CropDice:
    subject: str
    lv: float
    myocardium: float | None


@torch.inference_mode()
def validate(
    network: nn.Module, slices: SliceCache, on_batch: Callable[[], None] = lambda: None
) -> list[CropDice]:
    if not len(slices):
        return []
    network.eval()
    counts = next(network.parameters()).new_empty((len(slices), 3, 2))
    for rows in slices.in_order(BATCH_SIZE):
        on_batch()
        planes = slices.load(rows)
        logits = logits_of(network, planes[:, :1])
        # Zeros and ones as floats: torch sums those far faster than booleans, and exactly over a slice.
        true = planes[:, 1:].round()
        predicted = torch.ge(logits[:, 1:], logits.amax(dim=1, keepdim=True), out=torch.empty_like(true))
        sums = [each.sum(dim=(2, 3)) for each in (predicted * true, predicted, true)]
        counts[rows[0] : rows[-1] + 1] = torch.stack(sums, dim=1)
    starts = np.cumsum([0] + [scan["slices"] for scan in slices.scans[:-1]])
    totals = np.add.reduceat(counts.int().cpu().numpy(), starts)
    dice = 2 * totals[:, 0] / np.maximum(totals[:, 1] + totals[:, 2], 1)
    return [
        CropDice(scan["subject"], float(lv), float(myocardium) if scan["myocardium"] else None)
        for scan, (lv, myocardium) in zip(slices.scans, dice, strict=True)
    ]
