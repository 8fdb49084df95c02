import io

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from scipy import ndimage

from dicom_exports import classic, export
from fedlv.anatomy import STRUCTURES
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.report.overlays import around_mask, outlines_of, overlay_sheet

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


def outlines(picture, name):
    """The (down, right) centre of each closed line in a structure's colour."""
    drawn = np.abs(imread(io.BytesIO(picture))[..., :3] - to_rgb(STRUCTURES[name].colour)).max(axis=-1) < 0.3
    pieces, count = ndimage.label(ndimage.binary_dilation(drawn, iterations=3))
    return ndimage.center_of_mass(drawn, pieces, range(1, count + 1))


def test_outlines_lie_between_pixels_and_stay_in_their_own_plane():
    regions = np.zeros((4, 3, 5), bool)
    regions[0, 2, 1] = regions[1, 0, 1:4] = regions[3] = True
    regions[3, 1, 1] = False
    dot, bar, nothing, ring = (
        [{*map(tuple, line.tolist())} for line in each] for each in outlines_of(regions)
    )
    assert dot == [{(3, 4), (4, 5), (3, 6), (2, 5)}] and not nothing
    assert bar == [{(3, 0), (7, 0), (8, 1), (7, 2), (3, 2), (2, 1)}]
    assert len(ring) == 2 and {(3, 2), (4, 3), (3, 4), (2, 3)} in ring


def test_every_slice_and_structure_is_shown():
    mask = np.zeros((23, 40, 40), np.uint8)
    for structure in STRUCTURES.values():
        mask[:, 10 * structure.value - 3 : 10 * structure.value + 2, 20:30] = structure.value
    picture = overlay_sheet("title", {"ED": (np.ones(mask.shape), mask)})
    assert [len(outlines(picture, name)) for name in STRUCTURES] == [23] * len(STRUCTURES)


@pytest.mark.parametrize("mirrored", [False, True])
def test_dicom_is_shown_as_a_viewer_shows_it(tmp_path, mirrored):
    pixels = np.zeros((40, 40), np.uint8)
    pixels[5:10, 5:10], pixels[5:10, 25:30], pixels[25:30, 5:10] = 1, 2, 3  # top left, to its right, below it
    image = read_image(export(classic(Volume(np.tile(pixels.T, (2, 3, 1, 1)), (10, 2, 2))), tmp_path))
    mask, affine = image.volume.voxels[0, :1], image.affine
    if mirrored:
        mask, affine = mask[..., ::-1], affine * [1, 1, -1, 1]
    picture = overlay_sheet("", {"": around_mask(mask, mask, mask, (10, 2, 2), affine)})
    (corner,), (right,), (below,) = (np.array(outlines(picture, name)) for name in ("lv", "myocardium", "rv"))
    assert np.rint((right - corner) / 90).tolist() == [0, 1]
    assert np.rint((below - corner) / 90).tolist() == [1, 0]
