"""Every encoding of a cine reads the same, and its SEG lies on the source images' own pixels."""

import struct

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmwrite, uid

from dicom_changes import ALTERATIONS
from dicom_exports import changed, classic, enhanced, export, series_for_each_slice
from fedlv.anatomy import CAVITY, RIGHT_VENTRICLE
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.errors import UserError
from fedlv.prediction.outputs import seg_series, write_seg

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")
CINE = Volume(np.random.default_rng(0).integers(0, 900, (4, 4, 40, 48)), (10.0, 1.5, 1.25))


def encoded(files, syntax):
    for file in files:
        if syntax.is_compressed:
            file.compress(syntax)
        else:
            file.file_meta.TransferSyntaxUID = syntax
    return files


def turned_slice():
    slices = [classic(CINE, slices=[index]) for index in range(4)]
    ALTERATIONS["a quarter turn"](slices, 2)
    return changed([file for files in slices for file in files], SeriesInstanceUID="1.2.3", SeriesNumber=5)


EXPORTS = {  # each with the names of its SEGs
    "classic": (lambda: classic(CINE), [""]),
    "a series for each slice": (lambda: series_for_each_slice(CINE), [f"_series{n}" for n in range(10, 14)]),
    "interleaved": (
        lambda: classic(CINE, slices=[0, 2]) + classic(CINE, slices=[1, 3], number=6),
        ["_series5", "_series6"],
    ),
    "a turned slice": (turned_slice, ["_series5", "_series5-2"]),
    "enhanced": (lambda: enhanced(CINE), [""]),
    "enhanced, in two files": (
        lambda: enhanced(CINE, [0, 1]) + enhanced(CINE, [2, 3]),
        ["_series0", "_series0-2"],
    ),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_each_source_series_gets_a_seg_on_its_own_pixels(tmp_path, kind):
    files, names = EXPORTS[kind][0](), EXPORTS[kind][1]
    cine = read_image(export(files, tmp_path))
    assert np.array_equal(cine.volume.voxels, CINE.voxels)
    assert cine.volume.spacing == pytest.approx(CINE.spacing, rel=1e-4)
    assert list(seg_series(cine, 1)) == names

    mask = np.array([0, CAVITY.value, RIGHT_VENTRICLE.value], np.uint8)[CINE.voxels[1] % 3]
    originals = {file.SOPInstanceUID: file.pixel_array for file in files}
    for sources in seg_series(cine, 1).values():
        write_seg(cine, sources, mask, (CAVITY, RIGHT_VENTRICLE), "ED", tmp_path / "seg.dcm")
        seg = hd.seg.segread(tmp_path / "seg.dcm")
        for image in sources.values():
            assert [series.SeriesInstanceUID for series in seg.ReferencedSeriesSequence] == [image.series]
            if image.frame is None:
                stored = seg.get_pixels_by_source_instance([image.uid], combine_segments=True)
            else:
                stored = seg.get_pixels_by_source_frame(image.uid, [image.frame + 1], combine_segments=True)
            assert np.array_equal(
                stored[0], originals[image.uid].reshape(-1, *image.shape)[image.frame or 0] % 3
            )
    right = seg.get_segment_description(2)
    assert right.segmented_property_type.value == RIGHT_VENTRICLE.code[0]
    colour = hd.color.CIELabColor.from_dicom_value(right.RecommendedDisplayCIELabValue)
    assert colour.to_rgb() == pytest.approx((0x4D, 0xA3, 0xFF), abs=1)
    assert read_image(tmp_path).notes == ()  # a SEG among the images is no cause for doubt


@pytest.mark.parametrize(
    "files",
    [
        lambda: encoded(classic(CINE), uid.RLELossless),
        lambda: encoded(classic(CINE), uid.JPEG2000Lossless),
        lambda: encoded(enhanced(CINE), uid.JPEGLSLossless),
        lambda: encoded(enhanced(CINE), uid.ImplicitVRLittleEndian),
        lambda: classic(CINE) * 2,
        lambda: changed(classic(CINE), SOPInstanceUID="1.2.3"),
    ],
)
def test_every_encoding_gives_the_same_cine(tmp_path, files):
    cine = read_image(export(files(), tmp_path))
    assert np.array_equal(cine.volume.voxels, CINE.voxels) and not cine.notes


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
@pytest.mark.parametrize("oddity", ["no meta information", "a network command"])
def test_files_from_old_archives_give_the_same_cine(tmp_path, syntax, oddity):
    for number, file in enumerate(encoded(classic(CINE), syntax)):
        if not syntax.is_little_endian:
            file.PixelData = np.frombuffer(file.PixelData, np.uint16).byteswap().tobytes()
        dcmwrite(path := tmp_path / f"{number}.dcm", file, enforce_file_format=True)
        content = path.read_bytes()
        start = 144 + int.from_bytes(content[140:144], "little")
        command = struct.pack("<HHLH", 0, 0x100, 2, 1)
        opening = content[:start] + command if oddity == "a network command" else content[:132]
        path.write_bytes(opening + content[start:])
    assert np.array_equal(read_image(tmp_path).volume.voxels, CINE.voxels)


def test_a_compressed_file_that_is_cut_short_is_not_decoded(tmp_path):
    path = max(export(encoded(classic(CINE), uid.RLELossless), tmp_path).rglob("IM*"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"the pixels of {path.name} cannot be decoded"):
        read_image(tmp_path)


def test_a_large_deflated_multi_frame_file_is_a_scan_by_itself(tmp_path):
    large = Volume(np.tile(CINE.voxels, (1, 1, 5, 5)), CINE.spacing)
    (file,) = encoded(enhanced(large), uid.DeflatedExplicitVRLittleEndian)
    file.save_as(tmp_path / "cine.dcm", enforce_file_format=True)
    assert np.array_equal(read_image(tmp_path / "cine.dcm").volume.voxels, large.voxels)


def test_stored_values_are_rescaled_and_inverted_as_the_header_says(tmp_path):
    files = changed(
        classic(CINE), RescaleSlope=2, RescaleIntercept=5, PhotometricInterpretation="MONOCHROME1"
    )
    assert np.array_equal(read_image(export(files, tmp_path)).volume.voxels, -(2 * CINE.voxels + 5))


def test_pixels_that_cannot_be_decoded_are_refused_by_name(tmp_path):
    with pytest.raises(UserError, match=r"IM\d+ cannot be decoded"):
        read_image(export(changed(classic(CINE), PixelData=b"\0\0"), tmp_path))
