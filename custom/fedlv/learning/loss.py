"""Dice plus cross-entropy, in which what is unlabelled is never taken for background."""

import torch
from monai.losses import DiceLoss

_DICE = DiceLoss(batch=True, smooth_nr=1.0, smooth_dr=1.0)
_TINY = 1e-7


def segmentation_loss(
    logits: torch.Tensor, targets: torch.Tensor, labelled: torch.Tensor, ignored: torch.Tensor | None = None
) -> torch.Tensor:
    """`logits` is (batch, 1 + structures, n, n), and `targets` holds each structure's share of each pixel.

    Where `labelled` (batch, structures) is false, that structure and the background count as one class, so
    the loss cannot tell which of the two the network chose. `ignored` (batch, n, n) is the share of each
    pixel that counts for nothing.
    """
    rest, *structures = logits.softmax(dim=1).unbind(dim=1)
    true_rest = logits.new_ones(()) if ignored is None else 1 - ignored
    likelihood, scored = logits.new_zeros(()), []
    for predicted, true, known in zip(
        structures, targets.unbind(dim=1), labelled.T[..., None, None].to(logits.dtype), strict=True
    ):
        likelihood = likelihood + true * (predicted + _TINY).log()
        rest, true_rest = rest + predicted * (1 - known), true_rest - true
        scored.append(predicted * (known if ignored is None else known * (1 - ignored)))
    cross_entropy = -(likelihood + true_rest * (rest + _TINY).log()).mean()
    return cross_entropy + _DICE(torch.stack(scored, dim=1), targets)


def with_unlabelled_from(
    logits: torch.Tensor, targets: torch.Tensor, labelled: torch.Tensor, ignored: torch.Tensor | None = None
) -> torch.Tensor:
    """`targets`, with what the labels leave of each pixel shared out by a teacher's `logits`."""
    known = torch.nn.functional.pad(labelled, (1, 0))[..., None, None]
    guessed = logits.masked_fill(known, -torch.inf).softmax(dim=1)[:, 1:]
    left = 1 - targets.sum(dim=1) - (0 if ignored is None else ignored)
    return targets + guessed * left.clamp_min(0)[:, None]
