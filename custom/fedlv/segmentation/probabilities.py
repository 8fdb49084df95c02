"""A package's network, as a function from grey levels to each structure's probability, and where it runs."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from fedlv.learning.device import choose_device, mixed_precision
from fedlv.learning.network import set_weights
from fedlv.learning.package import NetworkDescription
from fedlv.weights import Weights
from fedlv.workers import MAX_WORKERS, in_a_copy

Mirror = tuple[int, ...]  # the axes that a view reverses: -2 for rows, -1 for columns
_PIXELS_PER_BATCH = 24 * 96 * 96
_GPU_BYTES_PER_WORKER = 3 * 2**29  # CUDA's own context takes most of this


@dataclass(frozen=True)
class Hardware:
    """The `device` for segmenting a cohort, and the `most_workers` for which it has room."""

    device: torch.device
    most_workers: int


def choose_hardware(wanted: str | None) -> Hardware:
    """As `choose_device`, but without starting CUDA in this process, which then could not fork workers."""
    if wanted == "cpu" or not torch.backends.cuda.is_built():
        return _choose_hardware(wanted)
    # A caller that has so much as asked `torch.cuda.is_available()` has shut every copy out of the GPU.
    found = in_a_copy(lambda: None if torch.cuda._is_in_bad_fork() else _choose_hardware(wanted))
    return found or _choose_hardware(wanted)


def _choose_hardware(wanted: str | None) -> Hardware:
    device = choose_device(wanted)
    room = (
        torch.cuda.mem_get_info(device)[0] // _GPU_BYTES_PER_WORKER if device.type == "cuda" else MAX_WORKERS
    )
    return Hardware(device, max(1, room))


class Probabilities:
    """Call it with uint8 (..., rows, columns) for float32 (..., outputs, rows, columns).

    The cavity's output comes first, and the background's is left out. The network moves to its device in the
    first call, so that each worker that is forked before then starts CUDA for itself.
    """

    def __init__(self, network: NetworkDescription, weights: Weights, device: torch.device) -> None:
        self._device, self._is_there = device, False
        self._network = network.build().eval()
        set_weights(self._network, weights)
        if fold_norms := getattr(self._network, "fold_norms", None):
            fold_norms()

    def __call__(self, levels: np.ndarray, mirror: Mirror = ()) -> np.ndarray:
        """With a `mirror`, the network sees the slices reversed, and its answer is turned back."""
        if not self._is_there:
            self._network, self._is_there = self._network.to(self._device), True
        size = levels.shape[-2:]
        images = torch.from_numpy(np.ascontiguousarray(levels)).to(self._device).view(-1, 1, *size)
        batches = images.flip(mirror).tensor_split(
            min(len(images), math.ceil(levels.size / _PIXELS_PER_BATCH))
        )
        # One block for all batches, so that the weights are converted once.
        with (
            torch.inference_mode(),
            torch.accelerator.device_index(self._device.index),
            mixed_precision(self._device),
        ):
            shares = [
                self._network(batch / 255).float().contiguous().softmax(dim=1)[:, 1:].flip(mirror)
                for batch in batches
            ]
        return torch.cat(shares).cpu().numpy().reshape(*levels.shape[:-2], -1, *size)
