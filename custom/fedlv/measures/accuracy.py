"""How well a mask agrees with its reference, in 3D on the scan's own grid."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from fedlv.data.images.volume import Spacing


def dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Of two boolean masks; 1 if both are empty."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(predicted & reference) / total) if total else 1.0


def hd95_mm(predicted: np.ndarray, reference: np.ndarray, spacing: Spacing) -> float | None:
    """The 95th-percentile Hausdorff distance. None if a mask is empty, which callers count as a failure.

    It is MONAI's: the larger of the two directions' percentiles, between the centres of surface voxels.
    Searching among those voxels spares its distance transform of the whole box.
    """
    if not (predicted.any() and reference.any()):
        return None
    one, other = (_surface(mask) * spacing for mask in (predicted, reference))
    distances = (KDTree(other).query(one)[0], KDTree(one).query(other)[0])
    return float(max(np.percentile(each, 95) for each in distances))


def _surface(mask: np.ndarray) -> np.ndarray:
    """The indices, (voxels, 3), of the voxels that share a face with the outside."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    return np.argwhere(mask[box] & ~ndimage.binary_erosion(mask[box])) + [part.start for part in box]
