"""Random views of a whole batch, made on the training device."""

from functools import cache

import numpy as np
import torch
from torch.nn import functional

CONTEXT = 2  # a cached window is this many crops wide, so that crops can miss the heart
FAR_SHARE = 0.15  # these crops teach the network what is not a heart, so it can search a whole scan
NEAR = 0.12  # the other crops' shift, in half crops
# Half-widths of uniform ranges. Zoom, gamma and gain are logarithms.
ZOOM, STRETCH, GAMMA, GAIN, OFFSET, NOISE = 0.3, 0.06, 0.5, 0.3, 0.04, 0.04
FAR_GAIN = 0.9  # a crop with no blood pool is scaled up until something else is white
SHADING = 0.2
FLATTEN, SHRINK, PINCH_REACH = 1.6, 0.5, 0.11  # the reach is in half windows: about a cavity's radius


def random_views(
    windows: torch.Tensor,
    rng: np.random.Generator,
    *,
    augment: bool,
    margin: int = 0,
    zoom_out: float = 1,
    pinched_share: float = 0,
) -> torch.Tensor:
    """Cut (batch, planes, n, n) from windows (batch, planes, 2n, 2n). The first plane is the image.

    With a `margin`, inference moves its views off the cavity to hold the whole heart, so crops shift further.
    Far crops widen by up to `zoom_out`, and so show a heart of a child's size among all that surrounds it.
    """
    count, size = len(windows), windows.shape[-1] // CONTEXT
    far = rng.random(count) < FAR_SHARE
    placements = _placements(far, size, rng, augment, NEAR + margin / size)
    if augment and zoom_out > 1:
        widening = zoom_out ** (far * rng.random(count))[:, None, None]
        placements[..., :2] *= widening
        placements[..., 2:] /= widening  # or the crop would leave the window
    grid = _like(windows, placements) @ _pixel_centres(size, windows.device)
    if augment and pinched_share:
        grid = _pinched(grid, rng, pinched_share)
    grid = grid.view(count, 2, size, size).permute(0, 2, 3, 1)
    views = functional.grid_sample(windows, grid, align_corners=False)
    if augment:
        views[:, :1] = _vary_intensity(views[:, :1], far, rng)
    return views


def _like(tensor: torch.Tensor, values: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(values, dtype=tensor.dtype, device=tensor.device)


def _pinched(grid: torch.Tensor, rng: np.random.Generator, share: float) -> torch.Tensor:
    """Shrink and flatten the window's centre in a `share` of the views, and leave its neighbours their size.

    `grid` is (count, 2, pixels). Otherwise the network learns that the left ventricle is the round one, which
    is wrong beside a dominant right ventricle.
    """
    count = len(grid)
    heading = rng.uniform(0, np.pi, count)
    across = np.stack([np.cos(heading), np.sin(heading)], axis=1)[:, :, None]
    flatten, shrink = rng.random((2, count, 1, 1)) * (rng.random((count, 1, 1)) < share)
    squeeze = FLATTEN * flatten * across * across.swapaxes(1, 2) + SHRINK * shrink * np.eye(2)
    fading = (1 + grid.square().sum(dim=1, keepdim=True) / PINCH_REACH**2).rsqrt()
    return grid + _like(grid, squeeze) @ grid * fading


def _vary_intensity(images: torch.Tensor, far: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
    count = len(images)
    draws = [
        np.exp(rng.uniform(-GAMMA, GAMMA, count)),
        np.exp(rng.uniform(-GAIN, np.where(far, FAR_GAIN, GAIN))),
        rng.uniform(-OFFSET, OFFSET, count),
        rng.uniform(-NOISE, NOISE, count).clip(0),
    ]
    gamma, gain, offset, noise = _like(images, np.array(draws)).view(4, count, 1, 1, 1)
    coarse = gain * _like(images, np.exp(rng.normal(0, SHADING, (count, 1, 4, 4))))
    shading = functional.interpolate(coarse, size=images.shape[2:], mode="bilinear")
    generator = torch.Generator(images.device).manual_seed(int(rng.integers(2**62)))
    grain = torch.randn(images.shape, generator=generator, device=images.device)
    return grain.mul_(noise).add_(offset).addcmul_(images.clamp_min(1e-4) ** gamma, shading).clamp_(0, 1)


@cache
def _pixel_centres(size: int, device: torch.device) -> torch.Tensor:
    """Homogeneous coordinates (3, size * size). Torch's affine_grid builds these again for every batch."""
    line = (2 * torch.arange(size, device=device) + 1) / size - 1
    rows, columns = torch.meshgrid(line, line, indexing="ij")
    return torch.stack([columns, rows, torch.ones_like(rows)]).view(3, -1)


def _placements(
    far: np.ndarray, size: int, rng: np.random.Generator, augment: bool, near: float
) -> np.ndarray:
    """Affine maps (count, 2, 3) from a crop into its window, both spanning -1 to 1."""
    count = len(far)
    heading = rng.uniform(0, 2 * np.pi, count)
    away = rng.uniform(0.5, 1.7, (count, 1)) * np.stack([np.cos(heading), np.sin(heading)], axis=1)
    shift = np.where(far[:, None], away, rng.uniform(-near, near, (count, 2)) * augment)
    linear = np.tile(np.eye(2), (count, 1, 1))
    if augment:
        angle = rng.uniform(0, 2 * np.pi, count)
        linear = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(
            -1, 2, 2
        )
        linear *= np.exp(
            rng.uniform(-ZOOM, ZOOM, (count, 1, 1)) + rng.uniform(-STRETCH, STRETCH, (count, 1, 2))
        )
        linear[:, :, 0] *= rng.choice([-1, 1], (count, 1))
    else:
        shift = np.rint(shift * size / 2) / (size / 2)  # whole pixels, so nothing is interpolated
    return np.concatenate([linear, shift[:, :, None]], axis=2) / CONTEXT
