"""An ED and an ES stack as one cine of two frames."""

import numpy as np

from fedlv.data.images.grid import NiftiGrid
from fedlv.data.images.image import Image
from fedlv.data.images.volume import Volume
from fedlv.errors import UserError


def paired(*phases: Image) -> Image:
    """Some data sets keep only the slices that show the heart; the shallower stack gets blank ones."""
    stacks, spacing = [each.volume.voxels for each in phases], phases[0].volume.spacing
    if any(len(each) > 1 or each.shape[2:] != stacks[0].shape[2:] for each in stacks) or not np.allclose(
        spacing, phases[1].volume.spacing, rtol=1e-3
    ):
        raise UserError(
            "its ED and ES files are not two stacks on one grid. Give each as an argument of its own."
        )
    voxels = np.full(
        (2, max(each.shape[1] for each in stacks), *stacks[0].shape[2:]), min(map(np.min, stacks))
    )
    for frame, (stack,) in zip(voxels, stacks, strict=True):
        frame[: len(stack)] = stack
    affine = max(phases, key=lambda each: each.volume.voxels.shape[1]).affine
    grid = NiftiGrid.of(affine[:, [1, 2, 0, 3]], (*voxels.shape[2:], voxels.shape[1], 2), slice_axis=2)
    return Image(Volume(voxels, spacing), affine, grid)
