"""The cine is what the scanner did: every export of it gives its volumes, or says why it cannot."""

import warnings

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, dcmwrite
from pydicom.uid import generate_uid
from scipy.spatial.transform import Rotation

from dicom_changes import ADDITIONS, ALTERATIONS, as_series, copied, spoilt
from dicom_exports import AXIAL, SHORT_AXIS, changed, classic, export, position, rounded
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume, volume_ml
from fedlv.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")
FRAMES, SLICES, SPACING = 12, 4, (10.0, 2.0, 2.0)


def beating_cone(frames=FRAMES, slices=SLICES):
    """A bright cavity, off the image's centre, that a threshold segments."""
    distance = np.hypot(*np.ogrid[-21:19, -26:22])
    radii = np.outer(1 - 0.3 * np.sin(np.pi * np.arange(frames) / frames) ** 2, np.linspace(12, 7, slices))
    return Volume(np.rint(800 * np.clip(radii[..., None, None] - distance + 0.5, 0, 1)), SPACING)


CINE = beating_cone()


def cine_files(volume=None):
    return copied(USUAL_FILES) if volume is None else files_of(volume)


def files_of(volume):
    frames = len(volume.voxels)
    files = changed(classic(volume), NominalInterval=960, CardiacNumberOfImages=frames)
    for number, file in enumerate(files):
        file.TriggerTime, file.InstanceNumber = 960 / frames * (number % frames), number + 1
    return [files[start : start + frames] for start in range(0, len(files), frames)]


with warnings.catch_warnings(action="ignore"):
    USUAL_FILES = files_of(CINE)


def read(slices, folder):
    return read_image(export([file for files in slices for file in files], folder))


def flags(image):
    return {note.flag: note.cause for note in image.notes}


def assert_same_heart(image):
    """The same volumes, and each slice's cavity at the same place in the patient."""
    cavity = image.volume.voxels > 400
    curve = np.array([volume_ml(frame, image.volume.spacing) for frame in cavity])
    truth = np.array([volume_ml(frame > 400, SPACING) for frame in CINE.voxels])
    assert (curve.max(), curve.min()) == pytest.approx((truth.max(), truth.min()), rel=0.04)
    centres = [
        image.affine[:3] @ [index, *np.argwhere(each).mean(axis=0), 1] for index, each in enumerate(cavity[0])
    ]
    expected = [position(index, 10) + 2 * np.array([21, 26]) @ SHORT_AXIS for index in range(SLICES)]
    np.testing.assert_allclose(sorted(centres, key=lambda centre: centre[0]), expected[::-1], atol=0.5)


@pytest.mark.parametrize("name", [*ALTERATIONS, *ADDITIONS])
def test_each_change_gives_the_same_heart_and_only_a_retake_is_flagged(tmp_path, name):
    slices = cine_files()
    added = (ALTERATIONS | ADDITIONS)[name](slices, 1) or []
    image = read([*slices, added], tmp_path)
    assert_same_heart(image)
    assert set(flags(image)) == ({"slice_retaken"} if "take" in name else set())


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(ALTERATIONS)), st.integers(0, SLICES - 1)),
        min_size=2,
        max_size=5,
        unique_by=lambda each: each[0],
    ),
    st.lists(
        st.tuples(st.sampled_from(list(ADDITIONS)), st.integers(0, SLICES - 1)),
        max_size=2,
        unique_by=lambda each: each[0],
    ),
)
def test_changes_together_give_the_same_heart(tmp_path_factory, alterations, additions):
    slices = cine_files()
    for name, index in alterations:
        ALTERATIONS[name](slices, index)
    added = [ADDITIONS[name](slices, index) for name, index in additions]
    image = read([*slices, *added], tmp_path_factory.mktemp("changed"))
    assert_same_heart(image)
    assert set(flags(image)) <= {"slice_retaken"}


def test_slices_with_other_numbers_of_frames_meet_at_the_same_phase(tmp_path):
    slices = cine_files()
    slices[2] = as_series(cine_files(beating_cone(frames=24))[2], 6)
    image = read(slices, tmp_path)
    assert np.array_equal(image.volume.voxels[::2], CINE.voxels)
    assert (image.notes, image.series()) == ((), "5 + 6")


@pytest.mark.parametrize("numbers", ["kept", "lost"])
def test_uids_that_differ_in_every_file_and_files_with_no_preamble(tmp_path, numbers):
    for number, file in enumerate(file for files in cine_files() for file in files):
        file.SeriesInstanceUID, file.StudyInstanceUID = generate_uid(), generate_uid()
        file.SeriesNumber = number if numbers == "lost" else 5
        dcmwrite(tmp_path / f"{number}", Dataset(file), implicit_vr=True, little_endian=True)
    assert np.array_equal(read_image(tmp_path).volume.voxels, CINE.voxels)


def test_a_gap_keeps_every_slice_in_its_place_for_itk(tmp_path):
    slices = cine_files(beating_cone(slices=6))
    ALTERATIONS["a moved field of view"](slices, 5)
    image = read(slices[:2] + slices[3:], tmp_path / "export")
    assert "1 of 6 slices" in flags(image)["slice_gap"] and image.sources[2] == [None] * FRAMES
    image.grid.save_mask(image.volume.voxels > 400, tmp_path / "mask.nii.gz")
    image.grid.save_image(image.volume.voxels, tmp_path / "image.nii.gz")
    mask, grey = (sitk.ReadImage(tmp_path / name)[:, :, :, 0] for name in ("mask.nii.gz", "image.nii.gz"))
    assert (mask == (grey > 400)).GetSize() == (40, 48, 6)  # ITK refuses images that lie differently
    for index in range(6):
        centre = position(index, 10) + 2 * np.array([21, 26]) @ SHORT_AXIS
        assert mask.TransformPhysicalPointToContinuousIndex(centre) == pytest.approx(
            (21, 26, index), abs=0.01
        )
        assert mask[21, 26, index]


def tilted(files):
    turn = Rotation.from_rotvec(np.radians(8) * SHORT_AXIS[0])
    return as_series(files, 9, ImageOrientationPatient=rounded(turn.apply(SHORT_AXIS)))


def renumbered(slices):
    numbers = iter(np.random.default_rng(0).permutation(500).tolist())
    return [
        [changed([file], TriggerTime=None, InstanceNumber=next(numbers))[0] for file in files]
        for files in slices
    ]


def moved(files, index):
    return as_series(files, 9, ImagePositionPatient=position(index, 10))


@pytest.mark.parametrize(
    ("change", "flag", "cause"),
    [
        (lambda slices: [tilted(slices[0]), *slices[1:]], "left_out", "tilted by 8"),
        (lambda slices: [as_series(slices[0], 9, SequenceName="fl2d"), *slices[1:]], "left_out", "series 9"),
        (
            lambda slices: [as_series(slices[0], 9, SeriesDescription="sax pc"), *slices[1:]],
            "left_out",
            "described",
        ),
        (lambda slices: [as_series(slices[0], 9, PatientName="B"), *slices[1:]], "left_out", "name"),
        (lambda slices: [slices[0][:1], *slices[1:]], "left_out", "series 5"),
        (lambda slices: [*slices, moved(slices[0], 15)], "left_out", "series 9"),
        (lambda slices: [*slices[:3], moved(slices[3], 3.3)], "uneven_slices", "3.0 mm"),
        (
            lambda slices: [*slices, *(spoilt(as_series(files, 2)) for files in slices)],
            "slice_retaken",
            "series 5 was measured in place of series 2 on 4",
        ),
        (lambda slices: [slices[0][:3] + slices[0][4:], *slices[1:]], "missing_frames", "lacks 1 of 12"),
        (
            lambda slices: [slices[0][:3] + slices[0][7:], *slices[1:]],
            "incomplete_beat",
            "8 frames, of the 12",
        ),
        (lambda slices: [files[:7] for files in slices], "incomplete_beat", "7 frames, of the 12"),
        (lambda slices: [files[:11] for files in slices], "missing_frames", "most slices lack 1"),
        (lambda slices: [files[:9] for files in slices], "incomplete_beat", "9 frames, of the 12"),
        (lambda slices: [files[3:] for files in slices], "incomplete_beat", "9 frames, of the 12"),
        (
            lambda slices: [changed(files[:7], NominalInterval=None) for files in slices],
            "incomplete_beat",
            "of the 12",
        ),
        (lambda slices: [files[:1] for files in slices], "incomplete_beat", "only 1"),
        (lambda slices: [files[::6] for files in slices], "incomplete_beat", "only 2"),
        (
            lambda slices: [changed(files, NominalInterval=400) for files in slices],
            "frames_out_of_order",
            "several heartbeats",
        ),
        (renumbered, "frames_out_of_order", "no trigger times"),
    ],
)
def test_what_is_lost_or_doubtful_is_named(tmp_path, change, flag, cause):
    found = flags(read(change(cine_files()), tmp_path))
    assert list(found) == [flag] and cause in found[flag]


def test_a_deeper_stack_that_faces_another_way_is_not_the_short_axis(tmp_path):
    axial = classic(Volume(np.ones((2, 6, 8, 8)), SPACING), orientation=AXIAL, number=9)
    image = read([*cine_files(), axial], tmp_path)
    assert (image.series(), image.notes) == ("5", ())


def test_empty_files_with_a_cds_names_and_packed_ones_are_named(tmp_path):
    for name in ("KJZXWEPD", "a.dcm.gz", "LOCKFILE", "notes.txt"):
        (tmp_path / name).touch()
    assert flags(read(cine_files(), tmp_path))["damaged_files"].startswith("KJZXWEPD, a.dcm.gz (")


def test_a_twin_fills_what_the_original_lacks_and_a_copy_is_no_other_study(tmp_path):
    slices = cine_files()
    twin = [as_series(files, 6, ImageType=["DERIVED", "PRIMARY"]) for files in slices]
    copy = [as_series(files, 7, StudyInstanceUID="1.2") for files in slices[1:]]
    image = read([*slices[1:], *twin, *copy], tmp_path)
    assert np.array_equal(image.volume.voxels, CINE.voxels) and not image.notes


def test_a_retake_that_lies_a_little_off_is_still_the_one_measured(tmp_path):
    slices = [changed(files, SliceThickness=5) for files in cine_files()]
    again = moved(slices[3], 3.25)
    image = read([*slices[:3], spoilt(slices[3]), again], tmp_path)
    assert np.array_equal(image.volume.voxels, CINE.voxels) and "series 5" in flags(image)["left_out"]


def test_instance_numbers_order_frames_that_have_no_times(tmp_path):
    image = read([changed(files, TriggerTime=None) for files in cine_files()], tmp_path)
    assert np.array_equal(image.volume.voxels, CINE.voxels) and not image.notes


@pytest.mark.parametrize("kept", [0, 100, 400, -10])
def test_a_damaged_end_slice_is_named(tmp_path, kept):
    for number, file in enumerate(file for files in cine_files() for file in files):
        path = tmp_path / f"IM{number:04}"
        file.save_as(path, enforce_file_format=True)
        if number < FRAMES:
            path.write_bytes(path.read_bytes()[:kept])
    cause = flags(read_image(tmp_path))["damaged_files"]
    assert "IM0000" in cause and "IM0011" in cause and "IM0012" not in cause


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda slices: [changed(each, PatientID=f"{n}") for n, each in enumerate(slices)], "anonymiser"),
        (lambda slices: slices[:2], "Series 5: too few parallel slices"),
        (lambda slices: [ADDITIONS["perfusion"](slices, 0)], "Series 50: one image a heartbeat"),
        (lambda slices: [ADDITIONS["a T1 map"](slices, 0)], "Series 50: inversion recovery"),
        (
            lambda slices: [*slices, *(as_series(files, 6, PatientID="B") for files in slices)],
            "more than one patient",
        ),
        (
            lambda slices: [
                *slices,
                *(spoilt(as_series(files, 6, StudyInstanceUID="1.2")) for files in slices),
            ],
            "more than one patient or study",
        ),
    ],
)
def test_an_export_without_one_cine_is_refused_with_what_it_holds(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        read(change(cine_files()), tmp_path)
