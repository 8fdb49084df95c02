import highdicom as hd
import nibabel as nib
import numpy as np
import pytest
from pydicom.uid import JPEG2000Lossless, JPEGLSLossless, RLELossless

from dicom_exports import AXIAL, SHORT_AXIS, classic, enhanced, export, position, series_for_each_slice
from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.images.dicom import read_cine
from fedlv.data.images.volume import Volume
from fedlv.errors import UserError
from fedlv.prediction.dicom_seg import seg_series, write_seg

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")
CINE = Volume(np.random.default_rng(0).integers(0, 900, (4, 5, 40, 48)), (10.0, 1.5, 1.25))
OTHER = Volume(np.ones((4, 8, 40, 48)), CINE.spacing)


def compressed(syntax):
    files = classic(CINE)
    for file in files:
        file.compress(syntax)
    return files


EXPORTS = {
    "classic": lambda: classic(CINE),
    "a series for each slice": lambda: series_for_each_slice(CINE),
    "a slice acquired again": lambda: classic(OTHER, slices=[2], number=1) + series_for_each_slice(CINE),
    "two breath-holds": lambda: classic(CINE, slices=[0, 1, 2]) + classic(CINE, slices=[3, 4], number=6),
    "enhanced": lambda: enhanced(CINE),
    "enhanced, a file for each slice": lambda: [
        file for index in range(5) for file in enhanced(CINE, [index])
    ],
    "RLE": lambda: compressed(RLELossless),
    "JPEG 2000": lambda: compressed(JPEG2000Lossless),
    "JPEG-LS": lambda: compressed(JPEGLSLossless),
    "every file twice": lambda: classic(CINE) * 2,
    "other series": lambda: [
        *classic(CINE),
        *classic(OTHER, orientation=AXIAL, number=2),
        *classic(OTHER, frames=[0], number=9),
        *classic(OTHER, slices=[1, 2, 3], frames=[0, 1], number=8),
    ],
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_every_export_gives_the_same_cine_and_a_seg_that_reads_back(tmp_path, kind):
    cine = read_cine(export(EXPORTS[kind](), tmp_path / "export"))
    assert np.array_equal(cine.volume.voxels, CINE.voxels)
    assert cine.volume.spacing == pytest.approx(CINE.spacing, rel=1e-4)

    mask = (CINE.voxels[1] % 3).astype(np.uint8)
    for expected, (index, (_, image, *_)) in zip(mask, enumerate(cine.sources), strict=True):
        sources = next(each for each in seg_series(cine, 1).values() if index in each)
        write_seg(cine, sources, mask, (CAVITY, MYOCARDIUM), "ED", tmp_path / "seg.dcm")
        seg = hd.seg.segread(tmp_path / "seg.dcm")
        uid = image.header.SOPInstanceUID
        if image.frame is None:
            stored = seg.get_pixels_by_source_instance([uid], combine_segments=True)
        else:
            stored = seg.get_pixels_by_source_frame(uid, [image.frame + 1], combine_segments=True)
        assert np.array_equal(stored[0].T, expected)


def test_the_mask_lies_where_the_images_do(tmp_path):
    cine = read_cine(export(classic(CINE), tmp_path / "export"))
    cine.grid.save_mask(CINE.voxels % 3, tmp_path / "mask.nii.gz")
    mask = nib.load(tmp_path / "mask.nii.gz")
    expected = position(3, 10) + 7 * 1.5 * SHORT_AXIS[0] + 9 * 1.25 * SHORT_AXIS[1]
    assert mask.shape == (40, 48, 5, 4)
    np.testing.assert_allclose((mask.affine @ [7, 9, 3, 1])[:3] * [-1, -1, 1], expected, atol=1e-2)


def changed(files, **values):
    for file in files:
        for keyword, value in values.items():
            setattr(file, keyword, value)
    return files


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda: classic(CINE) + changed(classic(OTHER), PatientID="another"), "more than one patient"),
        (lambda: classic(CINE, frames=[0]), "no short-axis cine"),
        (lambda: changed(classic(CINE), Rows=60000, Columns=60000), "limit"),
        (lambda: changed(classic(CINE), PixelData=b"\0\0"), "cannot be decoded"),
    ],
)
def test_an_export_that_would_give_wrong_numbers_is_refused(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        read_cine(export(files(), tmp_path))
