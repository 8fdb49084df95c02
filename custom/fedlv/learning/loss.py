"""Dice plus cross-entropy, for slices with and without a myocardium label."""

import torch
from monai.losses import DiceLoss

_DICE = DiceLoss(batch=True, smooth_nr=1.0, smooth_dr=1.0)


def segmentation_loss(
    logits: torch.Tensor, targets: torch.Tensor, has_myocardium: torch.Tensor
) -> torch.Tensor:
    """`logits` is (batch, 3, n, n); `targets` (batch, 2, n, n) holds the cavity's and myocardium's shares.

    Where `has_myocardium` (batch,) is false, background and myocardium count as one class, so
    the loss cannot tell which of the two the network chose.
    """
    background, cavity, myocardium = logits.softmax(dim=1).unbind(dim=1)
    true_cavity, true_myocardium = targets.unbind(dim=1)
    known = has_myocardium.view(-1, 1, 1).to(logits.dtype)
    rest = background + myocardium * (1 - known)
    cross_entropy = -(
        true_cavity * (cavity + 1e-7).log()
        + true_myocardium * (myocardium + 1e-7).log()
        + (1 - true_cavity - true_myocardium) * (rest + 1e-7).log()
    ).mean()
    return cross_entropy + _DICE(torch.stack([cavity, myocardium * known], dim=1), targets)
