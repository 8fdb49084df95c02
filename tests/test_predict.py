import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from dicom_exports import classic, export
from fedlv.cli.predicting import predict_scans
from fedlv.data.images.image import volume_ml
from fedlv.data.phantoms import save_nifti
from fedlv.errors import UserError
from fedlv.hospital.evaluation import dice
from fedlv.prediction import Predictor, predict
from support import fedlv, load_csv, load_json, rewrite, voxels

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture(scope="module")
def predictor(demo):
    return Predictor(demo / "global")


@pytest.fixture
def scan(heart, tmp_path):
    save_nifti(heart[0].voxels[0], heart[0].spacing, tmp_path / "in" / "heart.nii.gz")
    return tmp_path / "in" / "heart.nii.gz"


def test_nifti_and_dicom_cines_give_the_true_function(demo, heart, scan, tmp_path):
    volume, truth = heart
    save_nifti(volume.voxels, volume.spacing, tmp_path / "cine.nii")
    export(classic(volume), tmp_path / "export")
    out = tmp_path / "out"
    fedlv(
        "predict", demo / "sites/site-1/model", scan, tmp_path / "cine.nii", tmp_path / "export", "--out", out
    )
    still, cine, dicom = load_csv(out / "measurements.csv")
    assert (
        ",".join(list(still)[:10])
        == "scan,lv_ml,edv_ml,esv_ml,sv_ml,ef_percent,mass_g,ed_frame,es_frame,flags"
    )
    edv, esv = (volume_ml(truth[frame] == 1, volume.spacing) for frame in (0, 4))
    assert (float(still["lv_ml"]), still["ef_percent"]) == (pytest.approx(edv, rel=0.08), "")
    assert float(cine["ef_percent"]) == pytest.approx(100 * (1 - esv / edv), abs=5)
    assert (cine["lv_ml"], cine["ed_frame"], cine["es_frame"], cine["flags"]) == ("", "0", "4", "")
    assert float(dicom["edv_ml"]) == pytest.approx(float(cine["edv_ml"]), rel=1e-3)
    mask = voxels(out / "cine_seg.nii.gz")
    assert dice(np.moveaxis(mask, (3, 2), (0, 1)) == 1, truth == 1) > 0.9
    assert float(cine["mass_g"]) == pytest.approx(
        1.05 * (mask[..., 0] == 2).sum() * np.prod(volume.spacing) / 1000, abs=0.01
    )
    written = {path.name for path in out.glob("export*")}
    assert written == {
        "export_seg.nii.gz",
        "export_image.nii.gz",
        "export_overlay.png",
        "export_ED_seg.dcm",
        "export_ES_seg.dcm",
    }


def in_noise(image):
    field = np.abs(np.random.default_rng(0).normal(0, 15, (500, 450, image.shape[2]))).astype(np.float32)
    field[-len(image) :, : image.shape[1]] = image
    return field


@pytest.mark.parametrize(
    ("change", "affine", "tolerance"),
    [
        (lambda image: image * 1e-4 - 3, None, 0.005),
        (lambda image: np.pad(image, ((300, 7), (0, 211), (0, 0))), None, 0.001),
        (lambda image: image[..., None], None, 0),
        (lambda image: image[::-1, :, ::-1], None, 0.02),
        (lambda image: image.transpose(2, 1, 0), np.diag([10, 1.6, 1.6, 1]), 0.02),
        (lambda image: image.repeat(2, axis=0), np.diag([0.8, 1.6, 10, 1]), 0.02),
        (in_noise, None, 0.02),
    ],
)
def test_the_same_heart_gives_the_same_volume_however_it_was_stored(
    predictor, scan, change, affine, tolerance
):
    expected = predictor(scan).measurement.lv_ml
    prediction = predictor(rewrite(scan, change, affine))
    assert prediction.measurement.lv_ml == pytest.approx(expected, rel=tolerance)
    prediction.save_mask(scan.with_name("mask.nii.gz"))
    assert nib.load(scan.with_name("mask.nii.gz")).shape == nib.load(scan).shape


@pytest.mark.parametrize(
    "change",
    [
        np.zeros_like,
        lambda image: np.random.default_rng(0).rayleigh(100, image.shape),
        lambda image: image[:25],
    ],
)
def test_no_heart_gives_no_numbers(predictor, scan, change):
    prediction = predictor(rewrite(scan, change))
    assert (prediction.measurement.lv_ml, prediction.measurement.flags) == (None, ("no_heart_found",))
    assert not prediction.mask.any()


def test_a_blank_frame_or_slice_is_flagged_and_spoils_nothing_else(predictor, heart, tmp_path):
    volume = heart[0]
    spoilt = volume.voxels.copy()
    spoilt[7] = spoilt[:, 3] = 0
    save_nifti(spoilt, volume.spacing, tmp_path / "cine.nii")
    prediction = predictor(tmp_path / "cine.nii")
    assert (prediction.measurement.es_frame, prediction.measurement.flags) == (
        4,
        ("slice_gap", "volume_jump"),
    )
    assert prediction.mask[0, :6].any(axis=(1, 2)).tolist() == [True, True, True, False, True, True]


def test_mixed_up_axes_and_shuffled_frames_give_no_numbers(predictor, heart, tmp_path):
    voxels, spacing = heart[0].voxels, heart[0].spacing
    save_nifti(voxels[:, 3], spacing, tmp_path / "slice.nii")
    with pytest.raises(UserError, match=r"slice\.nii: the axes are mixed up"):
        predictor(tmp_path / "slice.nii")
    save_nifti(voxels[[0, 4, 9, 3, 8, 5, 1, 6, 2, 7], :6], spacing, tmp_path / "cine.nii")
    measurement = predictor(tmp_path / "cine.nii").measurement
    assert measurement.failed and measurement.flags[0].startswith("frames_out_of_order")


def test_a_heart_cut_by_the_images_edge_is_flagged(predictor, heart, scan):
    middle = int(np.nonzero(heart[1][0] == 1)[1].mean())
    assert (
        "mask_at_crop_edge" in predictor(rewrite(scan, lambda image: image[middle - 10 :])).measurement.flags
    )


def test_a_batch_outlives_a_bad_scan_and_keeps_namesakes_apart(demo, scan, tmp_path, capsys):
    twin = rewrite(scan, lambda image: image[:, :, :8], target=tmp_path / "HEART.nii")
    broken = tmp_path / "=1+1.nii.gz"
    broken.write_text("broken")
    out = tmp_path / "out"
    with pytest.raises(UserError, match="2 of 4"):
        predict_scans(demo / "global", [broken, scan, tmp_path / "absent", twin], out, "cpu")
    assert capsys.readouterr().out.startswith("Device: cpu\n")
    rows = load_csv(out / "measurements.csv")
    assert [row["scan"] for row in rows] == ["'=1+1.nii.gz", "heart.nii.gz", "absent", "HEART.nii"]
    assert (rows[0]["lv_ml"], rows[0]["flags"][:24]) == ("", "unreadable: not readable")
    assert "saved_as: HEART-2" in rows[3]["flags"]
    assert [voxels(out / name).shape[2] for name in ("heart_seg.nii.gz", "HEART-2_seg.nii.gz")] == [10, 8]
    predict(demo / "global", [scan], out)
    assert load_csv(out / "measurements.csv") == rows


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "model.json").unlink(), "not a model package"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"\x80\x04N."), "damaged"),
        (
            lambda folder: (folder / "model.json").write_text(
                json.dumps(load_json(folder / "model.json") | {"format_version": 99})
            ),
            "Upgrade",
        ),
    ],
)
def test_a_bad_package_is_refused(demo, tmp_path, spoil, cause):
    spoil(shutil.copytree(demo / "global", tmp_path / "model"))
    with pytest.raises(UserError, match=cause):
        Predictor(tmp_path / "model")
