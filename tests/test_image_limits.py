"""A small file that claims or unpacks to much is refused before it takes the memory."""

import gzip
import struct
import tracemalloc
import zlib

import nibabel as nib
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from dicom_exports import changed, classic, export
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")
CINE = Volume(np.random.default_rng(0).integers(0, 900, (2, 3, 40, 48)), (10.0, 1.5, 1.25))


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def nifti_header(shape, **fields):
    header = nib.Nifti1Image(np.zeros((2, 2, 2), np.int16), np.diag([1, 1, 8, 1])).header
    header.set_data_shape(shape)
    for name, value in {"vox_offset": 352, **fields}.items():
        header[name] = value
    return header.binaryblock


def test_reading_a_nifti_holds_little_more_than_its_voxels(tmp_path, peak_bytes):
    shape = (128, 128, 10, 20)
    header = nifti_header(shape, scl_slope=2, scl_inter=1)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header + bytes(4 + 2 * np.prod(shape)), 1))
    tracemalloc.reset_peak()
    voxels = read_image(tmp_path / "a.nii.gz").volume.voxels
    assert peak_bytes() < 1.6 * voxels.nbytes and (voxels == 1).all()


@pytest.mark.parametrize(
    "content",
    [
        nifti_header((30000, 30000, 30000)),
        nifti_header((512, 512, 20, 52)),
        nifti_header((1024, 1024, 33)),
        nifti_header((8, 8, 1000, 1000)),
        nifti_header((8, 8, 8), vox_offset=2**30) + struct.pack("<3i", 1, 2**30 - 352, 6),
    ],
    ids=["voxels", "just too many", "one frame", "images", "extension"],
)
def test_a_nifti_past_a_limit_is_refused_from_its_header(tmp_path, content):
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content + bytes(300)))
    with pytest.raises(UserError, match="limit"):
        read_image(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.nrrd",
            "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 900\nendian: little\nencoding: raw\n\n",
        ),
        (
            "a.nrrd",
            "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 9 9 9\n"
            "spacings: 1 1 8\nbyte skip: -1\nencoding: gzip\n\n",
        ),
        ("a.mha", "NDims = 3\nDimSize = 9000 9000 900\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"),
    ],
)
def test_an_nrrd_or_metaimage_past_a_limit_is_refused_from_its_header(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + gzip.compress(bytes(9**3)))
    with pytest.raises(UserError, match="limit"):
        read_image(tmp_path / name)


def test_deflated_files_are_read_and_a_bomb_among_them_is_named(tmp_path, peak_bytes):
    files = classic(CINE)
    for file in files:
        file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    start = next(export(files, tmp_path).rglob("IM*")).read_bytes()
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    megabyte = deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "bomb").write_bytes(start[: 144 + int.from_bytes(start[140:144], "little")] + megabyte * 2000)
    image = read_image(tmp_path)
    assert peak_bytes() < 100e6 and np.array_equal(image.volume.voxels, CINE.voxels)
    assert str(image.notes[0]).startswith("damaged_files: bomb (it inflates past the limit")


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_a_stream_larger_than_its_header_says_is_not_decoded(tmp_path, syntax):
    files, (large,) = classic(CINE), classic(Volume(np.zeros((1, 1, 600, 600)), CINE.spacing))
    for file in (files[0], large):
        file.compress(syntax)
    stream = next(generate_frames(large.PixelData, number_of_frames=1))
    files[0].PixelData = encapsulate([stream + b"\x81\0" * 50_000 * (syntax == uid.RLELossless)])
    with pytest.raises(UserError, match="size is not the header's"):
        read_image(export(files, tmp_path))


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"Rows": 60000, "Columns": 60000}, "limit"),
        ({"NumberOfFrames": 10**9}, "limit"),
        ({"PixelData": bytes(2**21)}, "longer than the header"),
    ],
)
def test_a_dicom_header_past_a_limit_is_refused(tmp_path, claim, cause):
    with pytest.raises(UserError, match=cause):
        read_image(export(changed(classic(CINE), **claim), tmp_path))
