"""No rerun, failure or kill takes anything from a `predict` folder."""

# ruff: noqa: F811  (fixtures are imported)
import csv
import errno
import os
import shutil

import numpy as np
import pytest

from dicom_exports import changed, classic, export
from fedlv.data.images.image import Volume
from fedlv.data.phantoms import save_nifti
from fedlv.prediction import accept, predict, remeasure
from fedlv.prediction.measurement import LEADING_COLUMNS
from fedlv.prediction.outputs import Outputs
from results_folders import contents, labels_of, model, no_pictures  # noqa: F401
from support import load_csv, rewrite, voxels

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture(scope="module")
def measured(model, heart, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    save_nifti(heart[0].voxels[0], heart[0].spacing, folder / "heart.nii.gz")
    predict(model, [folder / "heart.nii.gz"], folder / "out")
    return folder


@pytest.fixture
def scan(measured):
    """A scan that `out` has a result for. It is put back after the test."""
    content = (measured / "heart.nii.gz").read_bytes()
    yield measured / "heart.nii.gz"
    (measured / "heart.nii.gz").write_bytes(content)


@pytest.fixture
def out(measured, tmp_path):
    return shutil.copytree(measured / "out", tmp_path / "out")


def users_files(folder):
    return {name: content for name, content in contents(folder).items() if name != "results.sqlite"}


def test_a_row_says_where_it_came_from(model, scan, out):
    (row,) = load_csv(out / "measurements.csv")
    assert tuple(row)[:10] == LEADING_COLUMNS
    assert (row["input_path"], row["model_path"]) == (str(scan), str(model.path))
    assert (row["model_checksum"], row["mask_file"]) == (f"sha256:{model.checksum[:16]}", "heart_seg.nii.gz")


def test_a_rerun_without_the_input_fails_and_changes_nothing(model, scan, out):
    before = contents(out)
    scan.unlink()
    assert "no such file" in predict(model, [scan], out)[0].flags[0]
    assert contents(out) == before


def test_an_unreadable_input_gets_a_row_of_its_own_until_it_is_mended(model, scan, out):
    before, content = users_files(out), scan.read_bytes()
    scan.write_bytes(content[:500])
    predict(model, [scan, scan], out)
    kept, failed = load_csv(out / "measurements.csv")
    assert kept["lv_ml"] and failed["flags"].startswith("unreadable")
    scan.write_bytes(content)
    predict(model, [scan], out)
    assert users_files(out) == before


def test_a_rerun_keeps_an_edited_mask_and_restores_what_was_deleted(model, scan, out):
    rewrite(out / "heart_seg.nii.gz", np.zeros_like)
    before = users_files(out)
    (out / "heart_overlay.png").unlink()
    (out / "measurements.csv").unlink()
    predict(model, [scan], out)
    assert users_files(out) == before


def test_another_patient_at_the_same_path_is_another_result(model, scan, out):
    before, (row,) = contents(out, "heart_*"), load_csv(out / "measurements.csv")
    (out / "HEART-2_overlay.png").write_text("the user's own")
    rewrite(scan, lambda image: image[:, :, 1:])
    predict(model, [scan], out)
    first, second = load_csv(out / "measurements.csv")
    assert (first, contents(out, "heart_*")) == (row, before)
    assert second["input_checksum"] != first["input_checksum"] and second["lv_ml"] != first["lv_ml"]
    assert voxels(out / second["mask_file"]).shape[2] == 9 and second["mask_file"] == "heart-3_seg.nii.gz"


def test_an_interrupted_run_is_completed_under_the_same_name(model, scan, tmp_path, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Outputs, "_write_overlay", killed)
        predict(model, [scan], tmp_path / "out")
    predict(model, [scan], tmp_path / "out")
    assert set(contents(tmp_path / "out", "[!.]*")) == {
        "heart_seg.nii.gz",
        "heart_overlay.png",
        "measurements.csv",
        "results.sqlite",
        "review.html",
    }
    assert len(load_csv(tmp_path / "out/measurements.csv")) == 1


@pytest.mark.parametrize(
    ("separator", "decimal", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ".", "utf-8")],
)
def test_a_table_that_was_edited_and_saved_from_excel_keeps_every_cell(
    model, scan, out, no_pictures, separator, decimal, encoding
):
    header, row = csv.reader((out / "measurements.csv").read_text().splitlines())
    row[1] = row[1].replace(".", decimal)
    own, note = ["mean", "=AVERAGE(B3:B3)"], 'schön; "good",\nsays Zoë'
    with (out / "measurements.csv").open("w", encoding=encoding, newline="") as file:
        rows = [["Cohort A"], ["Notes", *map(str.upper, header)], [note, *row, "no heading"], [], ["", *own]]
        csv.writer(file, delimiter=separator).writerows(rows)
    predict(model, [scan, shutil.copy(scan, out.parent / "twin.nii.gz")], out)
    with (out / "measurements.csv").open(encoding=encoding, newline="") as file:
        title, names, first, empty, mean, added = csv.reader(file, delimiter=separator)
    assert (title, names, any(empty)) == (["Cohort A"], [*header[:10], "Notes", *header[10:], ""], False)
    assert (first, mean[:2]) == ([*row[:10], note, *row[10:], "no heading"], own)
    assert added[:2] == ["twin.nii.gz", row[1]]


def test_a_row_whose_name_was_saved_in_another_encoding_is_still_found(model, scan, tmp_path):
    scans, table = [shutil.copy(scan, tmp_path / "Müller.nii.gz")], tmp_path / "out/measurements.csv"
    predict(model, scans, table.parent)
    table.write_bytes(saved := table.read_bytes().decode().encode("cp1252"))
    predict(model, scans, table.parent)
    assert table.read_bytes() == saved


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda text: text.encode("utf-16"), None),
        (lambda text: text.replace("mask_file", "file").replace(",accepted,", ",ok,").encode(), None),
        (lambda text: f'{text}"open'.encode(), "not a CSV table"),
        (lambda text: b"", "it was empty"),
        (lambda text: text.replace("heart.nii.gz,", "heart.nii.gz,9", 1).encode(), "lv_ml of heart ('9"),
        (lambda text: text.replace(",yes,", ",no,").encode(), "accepted of heart ('no')"),
    ],
)
def test_no_way_of_saving_the_table_changes_a_number_or_a_decision(out, spoil, note):
    table, lines = out / "measurements.csv", []
    header, row = table.read_text().splitlines()
    table.write_text(f"{header},notes\n{row},seen\n")
    accept(out, "heart", drop=1)
    (before,) = load_csv(table)
    table.write_bytes(saved := spoil(table.read_text()))
    assert remeasure(out, on_progress=lines.append).accepted == len(labels_of(out)) == 1
    (after,) = load_csv(table)
    assert before.items() <= after.items() and after["notes"] == "seen"
    assert [note in line for line in lines] == [True] * bool(note)
    assert [path.read_bytes() for path in out.glob("earlier/*/*")] == [saved] * bool(note)


@pytest.mark.usefixtures("no_pictures")
def test_a_study_is_known_by_its_images_when_its_export_grows_or_moves(model, heart, tmp_path):
    root, out = tmp_path / "pacs", tmp_path / "out"
    volumes = [Volume(heart[0].voxels[frames], heart[0].spacing) for frames in ([0, 4], [1, 4])]

    def masks(*scans):
        predict(model, scans, out)
        return [(row["mask_file"], row["accepted"]) for row in load_csv(out / "measurements.csv")]

    export(changed(classic(volumes[0]), PatientID="A"), root / "a")
    assert masks(root) == [("pacs_seg.nii.gz", "")]
    accept(out, "pacs")
    export(changed(classic(volumes[1]), PatientID="B", StudyInstanceUID="1.2"), root / "b")
    both = [("pacs_seg.nii.gz", "yes"), ("b_seg.nii.gz", "")]
    assert masks(root) == both
    (root / "empty").touch()
    assert masks(root) == both
    root = root.rename(tmp_path / "renamed")
    assert masks(root) == both
    assert load_csv(out / "measurements.csv")[0]["input_path"] == str(root / "a")
    twin = shutil.copytree(root / "b", tmp_path / "twin")
    assert masks(twin) == masks(twin, root) == [*both, ("twin_seg.nii.gz", "")]


@pytest.mark.usefixtures("no_pictures")
def test_a_height_that_a_table_adds_indexes_the_row_that_is_there(model, heart, tmp_path):
    save_nifti(heart[0].voxels[[0, 4]], heart[0].spacing, tmp_path / "a.nii")
    for body in (",", "200,72"):
        (tmp_path / "list.csv").write_text(f"subject,image,height,weight\nA,a.nii,{body}\n")
        predict(model, [tmp_path / "list.csv"], tmp_path / "out")
        if body == ",":
            accept(tmp_path / "out", "A")
    (row,) = load_csv(tmp_path / "out/measurements.csv")
    assert (row["bsa_m2"], row["accepted"]) == ("2.0", "yes") and "edited" not in row["flags"]


def test_a_full_disk_stops_the_batch_and_blames_no_scan(model, scan, out, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(out)
    monkeypatch.setattr(Outputs, "_write_overlay", full)
    with pytest.raises(OSError, match="No space"):
        predict(model, [shutil.copy(scan, out.parent / "twin.nii.gz")], out)
    assert contents(out) == before
