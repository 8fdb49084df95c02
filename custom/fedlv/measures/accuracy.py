"""How well a mask agrees with its reference, in 3D on the scan's own grid."""

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance

from fedlv.data.images.volume import Spacing, box_around


def dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Of two boolean masks; 1 if both are empty."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(predicted & reference) / total) if total else 1.0


def hd95_mm(predicted: np.ndarray, reference: np.ndarray, spacing: Spacing) -> float | None:
    """MONAI's 95th-percentile Hausdorff distance. None if a mask is empty."""
    if not (predicted.any() and reference.any()):
        return None
    box = box_around(predicted | reference, 1)
    pair = (torch.from_numpy(np.ascontiguousarray(mask[box]))[None, None] for mask in (predicted, reference))
    millimetres = [float(each) for each in spacing]
    return float(
        compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=millimetres)
    )
