"""A package's network, as a function from grey levels to each structure's probability."""

import numpy as np
import torch

from fedlv.learning.device import mixed_precision
from fedlv.learning.network import set_weights
from fedlv.learning.package import NetworkDescription
from fedlv.weights import Weights

Mirror = tuple[int, ...]  # the axes that a view reverses: -2 for rows, -1 for columns
_PIXELS_PER_BATCH = 16 * 96 * 96


class Probabilities:
    """Call it with uint8 (slices, rows, columns) for float32 (slices, outputs, rows, columns).

    The cavity's output comes first, and the background's is left out.
    """

    def __init__(self, network: NetworkDescription, weights: Weights, device: torch.device) -> None:
        self._device = device
        self._network = network.build().to(device).eval()
        set_weights(self._network, weights)

    @torch.inference_mode()
    def __call__(self, levels: np.ndarray, mirror: Mirror = ()) -> np.ndarray:
        """With a `mirror`, the network sees the slices reversed, and its answer is turned back."""
        images = torch.from_numpy(np.ascontiguousarray(levels)).to(self._device)[:, None].flip(mirror)
        with mixed_precision(self._device):  # once, so that the weights are converted once
            shares = [
                self._network(batch / 255).float().contiguous().softmax(dim=1)[:, 1:].flip(mirror)
                for batch in images.split(max(1, _PIXELS_PER_BATCH // levels[0].size))
            ]
        return torch.cat(shares).cpu().numpy()
