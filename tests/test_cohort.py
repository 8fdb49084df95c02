"""A folder or table of many studies is measured in one call, corrected, accepted and reviewed."""

import os
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from pydicom.uid import generate_uid

from dicom_exports import changed, classic, export
from fedlv.data.checks import check_site
from fedlv.data.images.volume import Volume
from fedlv.data.phantoms import save_nifti
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.measures.function import body_surface_area, peak_rates
from fedlv.prediction import Predictor, predict, remeasure
from fedlv.prediction.cohort import find_studies, read_ahead
from fedlv.prediction.dicom_cohort import DicomIndex
from fedlv.prediction.results import ResultsFolder
from support import load_csv, rewrite, voxels

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")
TINY = Volume(np.random.default_rng(0).integers(0, 900, (2, 3, 8, 8), np.int16), (10, 2, 2))
OTHER = Volume(TINY.voxels + 1, TINY.spacing)
ODD_NAME = "=<img src=x onerror=alert(1)>"


def found(path, tmp_path):
    studies = find_studies(path, DicomIndex(tmp_path / "index.json"), print)
    return {study.name: study for study in studies}


def test_ed_and_es_files_are_paired_and_labels_are_passed_over(tmp_path, capsys):
    names = "a/p1_frame01 a/p1_frame12 a/p1_frame01_gt b/ED b/ES c/cine d/cine P2-es P2-ed P3_ED labels/P3_ED"
    for name in names.split():
        save_nifti(TINY.voxels[0], TINY.spacing, tmp_path / f"in/{name}.nii.gz")
    kinds = {name: study.kind for name, study in found(tmp_path / "in", tmp_path).items()}
    pairs, scans = ("p1", "b", "P2"), ("c/cine.nii.gz", "d/cine.nii.gz", "P3_ED.nii.gz")
    assert kinds == dict.fromkeys(pairs, "pair") | dict.fromkeys(scans, "scan")
    assert "passed over 2 files" in capsys.readouterr().out


def test_a_table_pairs_its_rows_and_gives_height_and_weight(tmp_path):
    save_nifti(TINY.voxels[0], TINY.spacing, tmp_path / "x.nii")
    save_nifti(TINY.voxels[1, :2], TINY.spacing, tmp_path / "y.nii")
    rows = "Subject;Phase;Image;Height;Weight\nA;systole;Y.nii;180;80,5\nA;ED;x.nii;;\n"
    rows += "B;ED;x.nii;;\nB;ES;x.nii;;\n"
    (tmp_path / "list.csv").write_text(rows)
    pair, single = found(tmp_path / "list.csv", tmp_path).values()
    assert (pair.height_m, pair.weight_kg, single.name, single.kind) == (1.8, 80.5, "B", "scan")
    cine = pair.read().volume.voxels
    assert np.array_equal(cine[:, :2], TINY.voxels[:, :2]) and not np.ptp(cine[1, 2])


def test_two_subjects_with_one_scan_are_refused_rather_than_given_one_row(tmp_path):
    (tmp_path / "list.csv").write_text("subject,image\nA,x.nii\nB,x.nii\n")
    with pytest.raises(UserError, match="'A' and 'B' have the same scan"):
        found(tmp_path / "list.csv", tmp_path)


def test_a_pacs_export_is_divided_by_study_whatever_its_folders(tmp_path):
    root = tmp_path / "pacs"
    export(changed(classic(TINY), PatientID="A"), root / "own folder/DICOM")
    (root / "own folder/lost").mkdir()
    (root / "own folder/lost/IM9").touch()
    flat = changed(classic(TINY), PatientID="B") + changed(
        classic(OTHER), PatientID="B", StudyInstanceUID="1.2"
    )
    for file in (one_uid_each := changed(classic(TINY), PatientID="C")):
        file.StudyInstanceUID = generate_uid()
    export(flat + one_uid_each, root / "flat")
    studies = found(root, tmp_path)
    assert set(studies) == {"own folder", "B 20120000", "B 20120000 2", "C 20120000"}
    for name, study in studies.items():
        image = study.read()
        assert any(np.array_equal(image.volume.voxels, each.voxels) for each in (TINY, OTHER))
        assert ["IM9" in note.cause for note in image.notes] == [True] * (name == "own folder")
    assert list(found(root / "own folder", tmp_path)) == ["own folder"]


def test_folders_indexed_side_by_side_give_the_same_studies_and_are_not_read_again(tmp_path, monkeypatch):
    root = tmp_path / "pacs"
    for name in "ABC":
        export(changed(classic(TINY), PatientID=name), root / name)
    one_by_one, index = found(root, tmp_path), DicomIndex(tmp_path / "other.json")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("fedlv.prediction.dicom_cohort._FILES_WORTH_A_WORKER", 1)
    read_ahead([root, root / "B", tmp_path / "missing"], index)
    monkeypatch.setattr("fedlv.data.images.dicom_files.read_partial", None)
    assert list(one_by_one) == ["A", "B", "C"]
    assert find_studies(root, index, print) == list(one_by_one.values())


def test_slices_that_an_anonymiser_gave_to_many_patients_are_one_scan(tmp_path):
    files = [changed([file], PatientID=f"{number}")[0] for number, file in enumerate(classic(TINY))]
    (study,) = found(export(files, tmp_path / "export"), tmp_path).values()
    with pytest.raises(UserError, match="anonymiser"):
        study.read()


def test_rates_and_surface_area():
    times = np.arange(50) * 20.0
    assert peak_rates(100 + 40 * np.cos(2 * np.pi * times / 1000), times) == pytest.approx(
        [80 * np.pi] * 2, rel=0.01
    )
    assert (body_surface_area(1.8, 80), body_surface_area(0, 80)) == (pytest.approx(2), None)


@pytest.fixture(scope="module")
def model(demo):
    return Predictor(demo / "global")


@pytest.fixture(scope="module")
def cohort(model, heart, tmp_path_factory):
    """A DICOM study, an ED and ES pair, a stack that lacks its apex, and a broken file; and their results."""
    root, volume = tmp_path_factory.mktemp("cohort"), heart[0]
    headers = {"PatientID": "007", "PatientSize": 1.8, "PatientWeight": 80, "NominalInterval": 900}
    headers["StudyDate"] = "20240131"
    export(changed(classic(volume), **headers), root / "in/export")
    for phase, frame in (("ED", 0), ("ES", 4)):
        save_nifti(volume.voxels[frame, ::-1], volume.spacing, root / f"in/pair_{phase}.nii.gz")
    save_nifti(volume.voxels[0, :4], volume.spacing, root / f"in/{ODD_NAME}.nii.gz")
    (root / "in/broken.nii").touch()
    predict(model, [root / "in"], root / "out")
    return root


@pytest.fixture
def out(cohort, tmp_path):
    return shutil.copytree(cohort / "out", tmp_path / "out")


def rows_of(out):
    return {row["scan"]: row for row in load_csv(out / "measurements.csv")}


def decide(out, name, **cells):
    table = ResultsFolder(out).table()
    (row,) = table.find("scan", name)
    table.clear(row, list(cells))
    table.fill(row, cells)
    table.save()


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
    monkeypatch.setattr("fedlv.data.images.dicom_files.read_partial", None)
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
    decide(out, "export", accepted="Yes")
    outcome = remeasure(out)
    after = rows_of(out)
    row = after.pop("export")
    assert (len(outcome.renewed), outcome.accepted, outcome.problems) == (1, 1, [])
    assert float(row["edv_ml"]) == pytest.approx((painted[0] == 1).sum() * 10 * 1.6**2 / 1000, abs=0.02)
    assert (row["ed_frame"], row["flags"].split("; ")[-1]) == (
        "0",
        "edited",
    ) and after.items() < before.items()
    assert dcmread(out / "export_ED_seg.dcm").pixel_array.sum() == np.count_nonzero(painted[0])
    assert load_csv(out / "earlier/export.1/measurements.csv")[0]["edv_ml"] == before["export"]["edv_ml"]

    site = open_site(out / "accepted")
    assert check_site(site) == [] and [(scan.subject, scan.phase) for scan in site.scans] == [
        ("export", "ED"),
        ("export", "ES"),
    ]
    assert np.array_equal(voxels(site.scans[0].label), painted[0].T)
    decide(out, "export", accepted="no")
    assert not remeasure(out).renewed and not list(out.glob("accepted/*/*.nii.gz"))


def test_one_phase_is_corrected_in_a_file_of_its_own_and_slices_drop_from_the_base(out):
    stored = nib.load(out / "pair_seg.nii.gz")
    ed, es = np.moveaxis(np.asarray(stored.dataobj), 3, 0).copy()
    es[..., 5] = 0
    nib.save(
        nib.Nifti1Image(es, stored.affine).as_reoriented([[0, -1], [1, 1], [2, 1]]),
        out / "pair_ES_edited.nii",
    )
    decide(out, "pair", dropped_slices="1")
    (renewed,) = remeasure(out).renewed
    expected = [
        (each[..., :-1] == 1).sum() * 10 * 1.6**2 / 1000 for each in (ed, es)
    ]  # the base is stored last
    assert [renewed.edv_ml, renewed.esv_ml] == pytest.approx(expected, rel=0.002)


def test_a_mask_is_measured_without_its_input_but_never_trains_on_another_image(model, heart, tmp_path):
    scan, out = tmp_path / "a.nii.gz", tmp_path / "out"
    save_nifti(heart[0].voxels[0], heart[0].spacing, scan)
    (first,) = predict(model, [scan], out)
    rewrite(scan, np.flip)
    decide(out, "a.nii.gz", accepted="yes", dropped_slices="1")
    outcome, row = remeasure(out), rows_of(out)["a.nii.gz"]
    assert float(row["lv_ml"]) < first.lv_ml and row["flags"].startswith("input_missing")
    assert outcome.accepted == 0 and "image is needed" in outcome.problems[0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda out: rewrite(out / "pair_seg.nii.gz", lambda mask: mask * 9), "no structure"),
        (lambda out: rewrite(out / "pair_seg.nii.gz", lambda mask: mask[..., 0]), "lost frames"),
        (lambda out: shutil.copy(out / "pair_seg.nii.gz", out / "pair_edited.nii.gz"), "pair_ED_edited"),
        (lambda out: (out / "Pair_seg.nrrd").touch(), "Pair_seg.nrrd looks like a correction"),
        (lambda out: decide(out, "pair", accepted="maybe"), "'accepted' is 'maybe'"),
        (lambda out: decide(out, "pair", dropped_slices="1-3"), "each slice's number"),
        (lambda out: decide(out, "pair", dropped_slices="11"), "1 to 10"),
    ],
)
def test_an_unclear_correction_changes_nothing(out, spoil, cause):
    spoil(out)
    before = rows_of(out)
    (problem,) = remeasure(out).problems
    assert cause in problem and rows_of(out) == before


def test_a_drop_that_is_taken_back_restores_the_models_row_and_other_files_are_named(out):
    before, lines = rows_of(out), []
    decide(out, "pair", dropped_slices="2")
    assert remeasure(out).renewed[0].edited
    decide(out, "pair", dropped_slices="")
    (out / "Untitled.nii.gz").touch()
    assert not remeasure(out, on_progress=lines.append).problems and rows_of(out) == before
    assert lines[0].startswith("Not read") and lines[0].endswith(": Untitled.nii.gz")


def test_only_a_predict_folder_is_measured(tmp_path):
    with pytest.raises(UserError, match="not made by 'fedlv predict'"):
        remeasure(tmp_path)


def test_the_review_page_in_a_browser(out, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        page, events = browser.new_page(), []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda each: events.append(each))
        page.on("request", lambda each: each.url.startswith(("file:", "data:")) or events.append(each))
        page.goto((out / "review.html").as_uri())
        names = page.locator("#list button").evaluate_all("all => all.map(each => each.firstChild.data)")
        assert names[:2] == ["broken.nii", f"{ODD_NAME}.nii.gz"]
        page.keyboard.press("j")
        api.expect(page.locator("figure")).to_have_count(4)

        page.locator("#list button", has_text="export").click()
        api.expect(page.locator("figure")).to_have_count(10)
        api.expect(page.locator("#moment")).to_contain_text("frame 2, ")  # it plays by itself
        pictures = []
        for key in "dsc":
            page.keyboard.press(key)
            pictures.append(page.locator("figure canvas").first.evaluate("canvas => canvas.toDataURL()"))
        assert len(set(pictures)) == 3 and page.locator("#moment").inner_text().endswith("ms, ES")
        assert page.locator("figure canvas").first.bounding_box()["width"] >= 270
        assert page.locator("#bullseye svg").is_visible()

        page.locator("figure", has_text="1 base").get_by_label("drop").check()
        page.keyboard.press("a")
        page.reload()
        with page.expect_download() as download:
            page.get_by_text("Save decisions").click()
        download.value.save_as(tmp_path / "review.csv")
        page.locator("#list button", has_text="pair").click()
        page.keyboard.press("a")
        with page.expect_download() as download:
            page.get_by_text("Save decisions").click()
        download.value.save_as(tmp_path / "both.csv")
        outcome = remeasure(out, review=tmp_path / "review.csv")
        assert (outcome.accepted, [each.scan for each in outcome.renewed]) == (1, ["export"])
        assert rows_of(out)["export"]["dropped_slices"] == "1"

        # An acceptance that was taken back must not return from the browser's memory.
        assert remeasure(out, review=tmp_path / "both.csv").accepted == 2
        decide(out, "pair", accepted="no")
        remeasure(out)
        page.reload()
        api.expect(page.locator("#count")).to_contain_text("; 1 accepted")
        assert events == []
