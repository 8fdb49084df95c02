import gzip
from itertools import permutations

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from fedlv.data.images.nifti import NiftiFile
from fedlv.errors import UserError

STORED = np.arange(12 * 14 * 5, dtype=np.int16).reshape(12, 14, 5)
AFFINE = np.diag([1.5, 1.25, 10, 1])


def write(
    folder, array=STORED, affine=AFFINE, *, zooms=None, units=None, name="scan.nii.gz", kind=nib.Nifti1Image
):
    image = kind(array, affine)
    if zooms:
        image.header.set_zooms(zooms)
    if units:
        image.header.set_xyzt_units(units)
    nib.save(image, folder / name)
    return folder / name


@pytest.mark.parametrize(
    "header",
    [
        {"affine": np.diag([-1, -1, 1, 1.0]), "zooms": (1.5, 1.25, 10)},  # ACDC
        {"zooms": (1, 1, 1)},
        {"affine": np.diag([0.0015, 0.00125, 0.01, 1]), "units": "meter"},
        {"affine": np.diag([1500, 1250, 10000, 1]), "units": "micron"},
        {"affine": AFFINE + np.diag([3.0, 0], k=2), "zooms": (1.5, 1.25, 10)},  # sheared
        {"name": "SCAN.NII.GZ"},
        {"name": "Scan.Nii"},
        {"name": "scan.nii.GZ"},
        {"kind": nib.Nifti2Image},
        {"array": STORED[..., None]},
        {"array": STORED.astype(">f8")},
    ],
)
def test_the_same_scan_reads_the_same_and_its_mask_keeps_its_geometry(tmp_path, header):
    name = header.get("name", "scan.nii.gz")
    plain = write(tmp_path, **header | {"name": name.lower()})
    original = nib.load(plain)
    file = NiftiFile(plain.rename(tmp_path / name))
    volume = file.read()
    assert volume.spacing == pytest.approx((10, 1.5, 1.25))
    assert np.array_equal(volume.voxels, np.moveaxis(STORED, 2, 0)[None])
    file.grid().save_mask(volume.voxels % 3, tmp_path / "mask.nii.gz")
    mask = nib.load(tmp_path / "mask.nii.gz")
    assert (mask.shape, mask.header.get_zooms()) == (original.shape, original.header.get_zooms())
    assert np.array_equal(mask.affine, original.affine)


@given(st.sampled_from(list(permutations(range(3)))), st.integers(0, 1000))
def test_slices_stay_the_acquired_slices_in_any_axis_order_and_obliquity(tmp_path_factory, order, seed):
    folder = tmp_path_factory.mktemp("oblique")
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=seed).as_matrix() @ AFFINE[:3, order]
    file = NiftiFile(write(folder, STORED.transpose(order), affine))
    volume = file.read()
    assert volume.spacing[0] == pytest.approx(10)
    assert np.array_equal(volume.voxels[0].sum(axis=(1, 2)), STORED.sum(axis=(0, 1)))
    file.grid().save_mask(volume.voxels % 3, folder / "mask.nii.gz")
    assert np.array_equal(nib.load(folder / "mask.nii.gz").dataobj, STORED.transpose(order) % 3)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"affine": np.diag([0.0015, 0.0015, 0.01, 1])}, "implausible spacing"),
        ({"affine": np.eye(4)}, "implausible spacing"),
        ({"zooms": (2, 2, 8)}, "two spacings"),
        ({"array": STORED[..., 0]}, "3D stack"),
        ({"array": STORED.astype(np.complex64)}, "magnitude"),
        ({"array": np.where(STORED % 2, np.nan, STORED)}, "NaN"),
    ],
)
def test_what_cannot_be_trusted_is_refused(tmp_path, header, cause):
    with pytest.raises(UserError, match=f"scan.nii.gz: .*{cause}"):
        NiftiFile(write(tmp_path, **header)).read()


@given(st.floats(0, 0.9), st.sampled_from(["scan.nii", "scan.nii.gz"]))
def test_a_file_cut_short_gets_a_message(tmp_path_factory, kept, name):
    path = write(tmp_path_factory.mktemp("cut"), name=name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=name):
        NiftiFile(path).read()


def test_a_few_non_finite_voxels_are_background(tmp_path):
    spoilt = STORED.astype(np.float32)
    spoilt[3, 3, :2] = np.nan, np.inf
    assert NiftiFile(write(tmp_path, spoilt)).read().voxels[0, :2, 3, 3].tolist() == [0, 0]


def test_a_mask_carries_no_text_from_the_input(tmp_path):
    image = nib.Nifti1Image(STORED, AFFINE)
    for field in ("descrip", "aux_file", "intent_name", "db_name"):
        image.header[field] = b"CANARY"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"CANARY"))
    nib.save(image, tmp_path / "scan.nii")
    NiftiFile(tmp_path / "scan.nii").grid().save_mask(np.zeros((1, 5, 12, 14)), tmp_path / "mask.nii.gz")
    assert b"CANARY" not in gzip.decompress((tmp_path / "mask.nii.gz").read_bytes())
