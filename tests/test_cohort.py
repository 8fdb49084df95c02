"""A cohort is measured in one call, and then accepted, or corrected in other programs."""

# ruff: noqa: F811  (fixtures are imported)
import csv
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread

from dicom_exports import export, series_for_each_slice
from fedlv.anatomy import STRUCTURES
from fedlv.data.checks import check_site
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.data.labels.corrected import as_reference
from fedlv.data.phantoms import save_nifti
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.prediction import accept, predict, remeasure
from fedlv.prediction.outputs import seg_series, write_seg
from labelled_dicom import save_slicer
from results_folders import ODD_NAME, cavity_ml, cohort, history, labels_of, model, no_pictures, out, rows_of  # noqa: F401
from support import fedlv, load_csv, rewrite, voxels

pytestmark = [
    pytest.mark.filterwarnings("ignore:Invalid value for VR"),
    pytest.mark.usefixtures("no_pictures"),
]


def less_a_voxel(frame):
    def change(mask):
        mask[..., frame][tuple(np.argwhere(mask[..., frame] == 3)[0])] = 0
        return mask

    return change


def test_a_cohort_gets_a_row_a_study_with_what_can_be_known(out):
    rows = rows_of(out)
    dicom, pair = rows["export"], rows["pair"]
    assert set(rows) == {"export", "pair", f"'{ODD_NAME}.nii.gz", "broken.nii"}
    assert float(pair["ef_percent"]) == pytest.approx(float(dicom["ef_percent"]), abs=2)
    assert (dicom["patient_id"], dicom["heart_rate_bpm"], dicom["bsa_m2"]) == ("007", "66.67", "2.0")
    assert dicom["study_date"] == "2024-01-31"
    assert float(dicom["co_l_min_m2"]) == pytest.approx(float(dicom["sv_ml"]) / 15 / 2, abs=0.02)
    assert float(dicom["per_ml_s"]) > float(dicom["pfr_ml_s"]) > 0  # the phantom fills more slowly
    assert 4 < float(dicom["wall_8_mid_anteroseptal_mm"]) < 12
    assert not any(pair[name] for name in ("patient_id", "co_l_min", "per_ml_s", "edv_ml_m2"))


def test_a_second_run_reads_no_image(model, cohort, out, monkeypatch):
    before, lines = rows_of(out), []
    monkeypatch.setattr("fedlv.data.images.dicom_files.read_dataset", None)
    monkeypatch.setattr("fedlv.data.images.nifti.ArrayProxy", None)
    predict(model, [cohort / "in"], out, on_progress=lines.append)
    assert rows_of(out) == before and sum(line.endswith("(done earlier)") for line in lines) == 3


def test_a_mask_that_itk_saved_is_measured_again_and_only_accepted_ones_train(out):
    before = rows_of(out)
    mask = sitk.ReadImage(out / "export_seg.nii.gz")
    painted = sitk.GetArrayFromImage(mask)
    painted[0, 0] = 0  # the basal slice, at ED alone
    edited = sitk.GetImageFromArray(painted.astype(np.int16), isVector=False)
    edited.CopyInformation(mask)
    sitk.WriteImage(edited, out / "export_seg.nii.gz")
    outcome = accept(out, "export", reader="R1")
    after = rows_of(out)
    row = after.pop("export")
    assert (len(outcome.renewed), outcome.accepted, outcome.problems) == (1, 1, [])
    assert float(row["edv_ml"]) == cavity_ml(painted[0]) and after.items() < before.items()
    assert (row["ed_frame"], row["accepted"], row["accepted_by"]) == ("0", "yes", "R1")
    assert "edited" in row["flags"] and row["confidence"] == before["export"]["confidence"]
    assert dcmread(out / "export_ED_seg.dcm").pixel_array.sum() == np.count_nonzero(painted[0])
    assert load_csv(out / "earlier/export.1/measurements.csv")[0]["edv_ml"] == before["export"]["edv_ml"]
    site = open_site(out / "accepted")
    assert check_site(site) == [] and [*labels_of(out)] == [("export", "ED"), ("export", "ES")]
    assert np.array_equal(labels_of(out)["export", "ED"], painted[0].T)
    at_ed, at_es = (as_reference(scan).labelled["lv"] for scan in site.reader().each(site.scans))
    assert np.flatnonzero(at_ed).tolist() == [0] and not at_es.any()

    # One voxel of another frame withdraws the acceptance, and leaves ED where it was corrected.
    rewrite(out / "export_seg.nii.gz", less_a_voxel(7))
    assert remeasure(out).accepted == 0 and not list(out.glob("accepted/*/*"))
    assert [rows_of(out)["export"][name] for name in ("accepted", "ed_frame")] == ["", "0"]
    assert [(each.version, each.accepted) for each in history(out, "export")[2]] == [(1, True), (1, False)]


def test_a_mask_that_is_only_saved_again_stays_accepted_and_a_rerun_notices_a_change(model, cohort, out):
    accept(out, "pair_seg.nii.gz")
    rewrite(out / "pair_seg.nii.gz", lambda mask: mask.astype(np.int16))
    assert remeasure(out).accepted == 1 and len(history(out, "pair")[0]) == 1
    rewrite(out / "pair_seg.nii.gz", less_a_voxel(0))
    predict(model, [cohort / "in"], out)
    assert not rows_of(out)["pair"]["accepted"] and not labels_of(out)


def test_the_command_drops_a_slice_of_one_phase_chooses_frames_and_takes_both_back(out):
    before, own = rows_of(out), voxels(out / "export_seg.nii.gz")
    assert "Did you mean 'export'" in fedlv("accept", out, "pair", "exprot", succeeds=False)
    fedlv("accept", out, "export", "--drop", "2:lv:ES", "--ed", "9", "--es", "rv:5")
    row, mask = rows_of(out)["export"], voxels(out / "export_seg.nii.gz")
    own[..., 1, 4][own[..., 1, 4] < 3] = 0
    assert np.array_equal(mask, own) and [*labels_of(out)] == [("export", "ED"), ("export", "ES")]
    assert [float(row["edv_ml"]), float(row["esv_ml"])] == [cavity_ml(mask[..., 9]), cavity_ml(mask[..., 4])]
    assert (row["dropped_slices"], row["rv_es_frame"]) == ("2:lv:ES", "5") and "jump" not in row["flags"]
    accept(out, ["export"], withdraw=True, keep=2, ed=0, es=f"rv:{before['export']['rv_es_frame']}")
    assert rows_of(out) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"drop": 11}, "1 to 10"),
        ({"drop": "1-3"}, "no slice"),
        ({"drop": "1:la"}, "no ventricle"),
        ({"ed": 2}, "0 to 1"),
    ],
)
def test_an_unclear_option_accepts_nothing(out, options, cause):
    before = rows_of(out)
    (problem,) = accept(out, "pair", **options).problems
    assert cause in problem and rows_of(out) == before


def test_one_phase_is_corrected_in_a_file_of_its_own_and_slices_drop_from_the_base(out):
    stored = nib.load(out / "pair_seg.nii.gz")
    ed, es = np.moveaxis(np.asarray(stored.dataobj), 3, 0).copy()
    es[..., 5] = 0
    turned = nib.Nifti1Image(es, stored.affine).as_reoriented([[0, -1], [1, 1], [2, 1]])
    nib.save(turned, out / "pair_ES_edited.nii")
    assert "has not been taken in" in accept(out, "pair").problems[0]
    remeasure(out)
    (renewed,) = accept(out, "pair", drop=1).renewed
    assert [renewed.edv_ml, renewed.esv_ml] == [cavity_ml(each[..., :-1]) for each in (ed, es)]  # base last
    assert not remeasure(out).renewed and rows_of(out)["pair"]["dropped_slices"] == "1"


@pytest.mark.parametrize(
    ("name", "frame"),
    [("export_ED_edited.dcm", 9), ("export_ED_seg.dcm", 0), ("export_frame0_edited.seg.nrrd", 0)],
)
def test_a_seg_or_slicers_default_names_come_in_and_withdraw_the_acceptance(cohort, out, name, frame):
    accept(out, "export")
    mask = voxels(out / "export_seg.nii.gz")[..., frame]
    mask[..., 0] = 0
    if name.endswith(".dcm"):
        image = read_image(cohort / "in/export")
        sources = seg_series(image, frame)[""]
        write_seg(image, sources, np.moveaxis(mask, 2, 0), [*STRUCTURES.values()], "ED", out / name)
    else:
        labels = sitk.GetImageFromArray(mask.T)
        labels.CopyInformation(sitk.ReadImage(out / "export_seg.nii.gz")[..., 0])
        segments = [{"Name": f"Segment_{at}", "LabelValue": at, "Layer": 0} for at in (1, 2, 3)]
        save_slicer(labels, segments, out / name)
    outcome = remeasure(out)
    assert (outcome.accepted, outcome.problems) == (0, [])
    assert (outcome.renewed[0].edv_ml, outcome.renewed[0].ed_frame) == (cavity_ml(mask), frame)
    assert np.array_equal(voxels(out / "export_seg.nii.gz")[..., frame], mask) and not remeasure(out).renewed


def test_one_seg_of_a_stack_of_several_series_corrects_its_own_slice(model, heart, tmp_path):
    export(series_for_each_slice(Volume(heart[0].voxels[[0, 4], :7], heart[0].spacing)), tmp_path / "p")
    predict(model, [tmp_path / "p"], out := tmp_path / "out")
    image, mask = read_image(tmp_path / "p"), voxels(out / "p_seg.nii.gz")
    series, sources = next(iter(seg_series(image, 0).items()))
    mask[..., 0, 0] = 0  # which leaves that SEG empty
    write_seg(
        image,
        sources,
        np.moveaxis(mask[..., 0], 2, 0),
        [*STRUCTURES.values()],
        "ED",
        out / f"p_ED{series}_seg.dcm",
    )
    assert not remeasure(out).problems and np.array_equal(voxels(out / "p_seg.nii.gz"), mask)


def test_a_mask_is_measured_without_its_input_but_never_trains_on_another_image(model, heart, tmp_path):
    scan, out = tmp_path / "a.nii.gz", tmp_path / "out"
    save_nifti(heart[0].voxels[0], heart[0].spacing, scan)
    (first,) = predict(model, [scan], out)
    rewrite(scan, np.flip)
    outcome, row = accept(out, "a", drop=1), rows_of(out)["a.nii.gz"]
    assert float(row["lv_ml"]) < first.lv_ml and row["flags"].startswith("input_missing")
    assert outcome.accepted == 0 and "image is needed" in outcome.problems[0]
    rewrite(scan, np.flip)
    assert remeasure(out).accepted == 1 and "input_missing" not in rows_of(out)["a.nii.gz"]["flags"]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("pair_seg.nii.gz", lambda mask: mask * 9, "no structure"),
        ("pair_seg.nii.gz", lambda mask: mask[..., 0], "lost frames"),
        ("pair_ED_edited.nii", lambda mask: np.uint8([0, 1, 3, 2])[mask[..., 0]], "look swapped"),
        ("pair_edited.nii.gz", lambda mask: mask, "pair_ED_edited"),
        ("Pair_seg.nii.seg.nii", lambda mask: mask, "Pair_seg.nii.seg.nii looks like a correction"),
        ("pairED_edited.nii", lambda mask: mask[..., 0], "looks like a correction"),
        ("pair final.nii", lambda mask: mask, "looks like a correction"),
    ],
)
def test_an_unread_correction_bars_the_study_until_it_is_gone_and_loses_no_split(out, name, change, cause):
    before = rows_of(out)
    accept(out, "pair")
    cases = load_csv(out / "accepted/cases.csv")
    with (out / "accepted/cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*cases[0], "split"], *([*row.values(), "test"] for row in cases)])
    spoilt = rewrite(out / "pair_seg.nii.gz", change, target=out / name).read_bytes()
    for outcome in (remeasure(out), accept(out, "pair")):
        assert cause in outcome.problems[0] and rows_of(out) == before and not labels_of(out)
    assert (out / name).read_bytes() == spoilt
    (out / name).unlink()
    assert accept(out, "pair").accepted == 1
    assert load_csv(out / "accepted/cases.csv") == [row | {"split": "test"} for row in cases]


def test_a_program_that_was_opened_before_a_drop_does_not_undo_it(out):
    opened = less_a_voxel(4)(voxels(out / "export_seg.nii.gz"))
    accept(out, "export", drop="3:ED")
    rewrite(out / "export_seg.nii.gz", lambda _: opened)
    remeasure(out)
    mask = voxels(out / "export_seg.nii.gz")
    assert not mask[..., 2, 0].any() and np.array_equal(mask[..., 4], opened[..., 4])


def test_a_label_that_was_saved_over_is_kept_but_does_not_train(out):
    accept(out, "pair")
    labels, path = labels_of(out), next(out.glob("accepted/fedlv-labels/*.nii.gz"))
    own = rewrite(path, np.flip, target=path.with_name("mine.nii.gz"))
    shutil.copy(own, path)
    remeasure(out)
    assert all(np.array_equal(labels_of(out)[key], label) for key, label in labels.items())
    assert (out / "earlier/pair.1" / path.name).read_bytes() == own.read_bytes()


def test_other_files_are_named_and_only_a_predict_folder_is_measured(out, tmp_path):
    lines = []
    shutil.copy(out / "pair_seg.nii.gz", out / "Untitled.nii.gz")
    assert not remeasure(out, on_progress=lines.append).problems
    assert lines[0].startswith("Not read") and lines[0].endswith(": Untitled.nii.gz")
    with pytest.raises(UserError, match="not made by 'fedlv predict'"):
        remeasure(tmp_path)
