"""Random views of a whole batch, made on the training device."""

from functools import cache

import numpy as np
import torch
from torch.nn import functional

CONTEXT = 2  # a cached window is this many crops wide, so that crops can miss the heart
FAR_SHARE = 0.15  # these crops teach the network what is not a heart, so it can search a whole scan
ZOOM = 0.22
NEAR = 0.12
GAMMA = 0.35
GAIN = 0.25
FAR_GAIN = 0.9
OFFSET = 0.04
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

    far = rng.random(count) < FAR_SHARE
    placements = on_device(_placements(far, size, rng, augment))
    grid = (placements @ _pixel_centres(size, windows.device)).view(count, 2, size, size).permute(0, 2, 3, 1)
    views = functional.grid_sample(windows, grid, align_corners=False)
    images, targets = views[:, :1], views[:, 1:]
    if augment:
        gamma, gain, offset, noise = (
            on_device(values).view(count, 1, 1, 1)
            for values in (
                np.exp(rng.uniform(-GAMMA, GAMMA, count)),
                np.exp(rng.uniform(-GAIN, np.where(far, FAR_GAIN, GAIN))),
                rng.uniform(-OFFSET, OFFSET, count),
                rng.uniform(-NOISE, NOISE, count).clip(0),
            )
        )
        if SHADE:
            gain = gain * functional.interpolate(
                on_device(np.exp(rng.normal(0, SHADE, (count, 1, 4, 4)))), size=size, mode="bilinear"
            )
        generator = torch.Generator(windows.device).manual_seed(int(rng.integers(2**62)))
        grain = torch.randn(images.shape, generator=generator, device=windows.device)
        images = (images.clamp_min(1e-4) ** gamma * gain + offset + noise * grain).clamp_(0, 1)
    return images, targets


@cache
def _pixel_centres(size: int, device: torch.device) -> torch.Tensor:
    """Homogeneous coordinates (3, size * size). Torch's affine_grid builds these again for every batch."""
    line = (2 * torch.arange(size, device=device) + 1) / size - 1
    rows, columns = torch.meshgrid(line, line, indexing="ij")
    return torch.stack([columns, rows, torch.ones_like(rows)]).view(3, -1)


def _placements(far: np.ndarray, size: int, rng: np.random.Generator, augment: bool) -> np.ndarray:
    """Affine maps (count, 2, 3) from a crop into its window, both spanning -1 to 1."""
    count = len(far)
    heading = rng.uniform(0, 2 * np.pi, count)
    away = rng.uniform(0.5, 1.7, (count, 1)) * np.stack([np.cos(heading), np.sin(heading)], axis=1)
    shift = np.where(far[:, None], away, rng.uniform(-NEAR, NEAR, (count, 2)) * augment)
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
