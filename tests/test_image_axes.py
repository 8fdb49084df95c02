"""Files that a converter got wrong are told from sound ones, and NRRD and MetaImage read as NIfTI does."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.data.images.mixed_axes import check_axes, check_taper, order_notes
from fedlv.data.phantoms import Scanner, beating_heart
from fedlv.errors import UserError


@pytest.fixture(scope="module")
def cine():
    return beating_heart(Scanner(spacing=(10, 3, 3)), [99, 2], np.arange(17) / 17)[0]


def blanked(voxels):
    voxels = voxels.copy()
    voxels[7] = voxels[:, 0] = voxels[:, -1] = 0
    return voxels


@pytest.mark.parametrize(
    "change",
    [
        lambda voxels: voxels,
        lambda voxels: voxels[:1],
        lambda voxels: voxels[[0, 7]],
        lambda voxels: voxels[[7, 7, 0, 0], :6],
        lambda voxels: voxels[::2, ::-1],
        lambda voxels: np.roll(voxels, 4, axis=0),
        lambda voxels: voxels[:1].repeat(12, axis=0),
        blanked,
        np.zeros_like,
    ],
)
def test_a_sound_scan_passes(cine, change):
    volume = Volume(change(cine.voxels), cine.spacing)
    check_axes(volume)
    assert order_notes(volume) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda voxels: voxels[None, :, 3], "time lies on the slice axis"),
        (lambda voxels: voxels.swapaxes(0, 1), "time lies on the slice axis"),
        (lambda voxels: voxels.swapaxes(0, 1).reshape(voxels.shape), "scrambled"),
        (lambda voxels: voxels.reshape(10, 17, *voxels.shape[2:]).swapaxes(0, 1), "scrambled"),
        (lambda voxels: np.concatenate(voxels)[None], "frames are stacked as slices"),
        (lambda voxels: np.concatenate(voxels[[0, 1], :7])[None], "phases are stacked"),
        (lambda voxels: voxels[:, 3:4], "only one slice"),
    ],
)
def test_mixed_up_axes_are_refused_with_the_cause(cine, change, cause):
    with pytest.raises(UserError, match=f"{cause}.*DICOM folder"):
        check_axes(Volume(change(cine.voxels), cine.spacing))


@pytest.mark.parametrize("slices", [slice(None), 2])
def test_shuffled_frames_are_noticed(cine, slices):
    voxels = cine.voxels.copy()
    voxels[:, slices] = np.random.default_rng(0).permutation(voxels[:, slices])
    assert [note.flag for note in order_notes(Volume(voxels, cine.spacing))] == ["frames_out_of_order"]


def test_slices_stored_odd_then_even_are_noticed(cine):
    stack = np.concatenate([cine.voxels[:1, ::2], cine.voxels[:1, 1::2]], axis=1)
    assert [note.flag for note in order_notes(Volume(stack, cine.spacing))] == ["slices_out_of_order"]


def test_part_of_a_beat_on_the_slice_axis_is_told_from_a_stack_by_its_cavity():
    volume, mask = beating_heart(Scanner(spacing=(10, 3, 3)), [99, 2], np.arange(8) / 20)
    check_taper(volume, mask[0] == 1)
    with pytest.raises(UserError, match="time lies on the slice axis"):
        check_taper(Volume(volume.voxels[None, :, 1], volume.spacing), mask[:, 1] == 1)


def test_an_affine_with_a_zero_column_asks_for_the_dicom(tmp_path):
    image = nib.Nifti1Image(np.ones((9, 9, 9), np.int16), None)
    image.header.set_sform(np.diag([1.5, 1.5, 0, 1]), code=1)
    nib.save(image, tmp_path / "a.nii")
    with pytest.raises(UserError, match=r"axes are mixed up.*DICOM folder"):
        read_image(tmp_path / "a.nii")


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mhd", "a.nii.gz"])
@pytest.mark.parametrize("join", [lambda frames: frames[0], sitk.JoinSeries, sitk.Compose])
def test_what_itk_wrote_lies_where_itk_says(tmp_path, name, join):
    stored = np.random.default_rng(0).integers(0, 900, (2, 12, 5, 14), np.int16)  # slices on the middle axis
    frames = [sitk.GetImageFromArray(frame) for frame in stored]
    for frame in frames:
        frame.SetSpacing((1.5, 8, 1.25))
        frame.SetOrigin((10, -20, 30))
        frame.SetDirection(Rotation.from_rotvec([0.3, -0.5, 0.8]).as_matrix().ravel())
    sitk.WriteImage(join(frames), tmp_path / name, useCompression=True)
    image = read_image(tmp_path / name)
    assert np.array_equal(image.volume.voxels, stored.transpose(0, 2, 3, 1)[: len(image.volume.voxels)])
    expected = frames[0].TransformIndexToPhysicalPoint((7, 3, 9))
    assert image.affine[:3] @ [3, 7, 9, 1] == pytest.approx(expected, abs=1e-3)
    image.grid.save_mask(image.volume.voxels % 3, tmp_path / "mask.nii.gz")
    mask = read_image(tmp_path / "mask.nii.gz")
    assert np.array_equal(mask.volume.voxels, image.volume.voxels % 3)
    assert mask.affine == pytest.approx(image.affine, abs=1e-3)
