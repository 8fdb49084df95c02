"""How well a mask agrees with its reference, in 3D on the scan's own grid."""

import numpy as np
from monai.metrics import compute_hausdorff_distance
from torch import from_numpy

from fedlv.data.images.volume import Spacing


def dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Of two boolean masks; 1 if both are empty."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(predicted & reference) / total) if total else 1.0


def hd95_mm(predicted: np.ndarray, reference: np.ndarray, spacing: Spacing) -> float | None:
    """The 95th-percentile Hausdorff distance. None if a mask is empty, which callers count as a failure."""
    if not (predicted.any() and reference.any()):
        return None
    either = predicted | reference
    box = tuple(
        slice(filled[0], filled[-1] + 1)
        for filled in (np.flatnonzero(either.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    )
    pair = (from_numpy(np.pad(mask[box], 1))[None, None] for mask in (predicted, reference))
    return float(compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing))
