"""Random views of a whole batch, made on the training device."""

import numpy as np
import torch
from torch.nn import functional

CONTEXT = 2  # a cached window is this many crops wide, so that crops can miss the heart
FAR_SHARE = 0.15  # these crops teach the network what is not a heart, so it can search a whole scan
ZOOM = 0.22
NEAR = 0.12
GAMMA = 0.35
GAIN = 0.25
NOISE = 0.04
SHADE = 0.0
ROT = np.pi


def random_views(
    windows: torch.Tensor, rng: np.random.Generator, *, augment: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Cut images (batch, 1, n, n) and targets (batch, 2, n, n) from windows (batch, 3, 2n, 2n)."""
    count, size = len(windows), windows.shape[-1] // CONTEXT

    def on_device(values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=windows.device)

    placements = on_device(_placements(count, size, rng, augment))
    grid = functional.affine_grid(placements, [count, 1, size, size], align_corners=False)
    views = functional.grid_sample(windows, grid, align_corners=False)
    images, targets = views[:, :1], views[:, 1:]
    if augment:
        gamma, gain, offset, noise = (
            on_device(values).view(count, 1, 1, 1)
            for values in (
                np.exp(rng.uniform(-GAMMA, GAMMA, count)),
                np.exp(rng.uniform(-GAIN, GAIN, count)),
                rng.uniform(-0.04, 0.04, count),
                rng.uniform(-NOISE, NOISE, count).clip(0),
            )
        )
        if SHADE:
            gain = gain * functional.interpolate(
                on_device(np.exp(rng.normal(0, SHADE, (count, 1, 4, 4)))), size=size, mode="bilinear"
            )
        grain = on_device(rng.standard_normal((count, 1, size, size), dtype=np.float32))
        images = (images.clamp_min(1e-4) ** gamma * gain + offset + noise * grain).clamp_(0, 1)
    return images, targets


def _placements(count: int, size: int, rng: np.random.Generator, augment: bool) -> np.ndarray:
    """Affine maps (count, 2, 3) from a crop into its window, both spanning -1 to 1."""
    far = rng.random((count, 1)) < FAR_SHARE
    shift = rng.uniform(-1, 1, (count, 2)) * np.where(far, 1.4, NEAR if augment else 0)
    linear = np.tile(np.eye(2), (count, 1, 1))
    if augment:
        angle = rng.uniform(-ROT, ROT, count) + rng.integers(4, size=count) * np.pi / 2
        linear = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(
            -1, 2, 2
        )
        linear *= np.exp(rng.uniform(-ZOOM, ZOOM, (count, 1, 1)) + rng.uniform(-0.06, 0.06, (count, 1, 2)))
        linear[:, :, 0] *= rng.choice([-1, 1], (count, 1))
    else:
        shift = np.rint(shift * size / 2) / (size / 2)  # whole pixels, so nothing is interpolated
    return np.concatenate([linear, shift[:, :, None]], axis=2) / CONTEXT
