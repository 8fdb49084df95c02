"""No rerun, failure or kill takes anything from a `predict` folder."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedlv.data.phantoms import save_nifti
from fedlv.errors import UserError
from fedlv.prediction import Predictor, outputs, predict
from fedlv.prediction.measurement import LEADING_COLUMNS
from support import load_csv, release_environment, rewrite, voxels


@pytest.fixture(scope="module")
def model(demo):
    return Predictor(demo / "global")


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


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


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
    before, content = contents(out), scan.read_bytes()
    scan.write_bytes(content[:500])
    predict(model, [scan, scan], out)
    kept, failed = load_csv(out / "measurements.csv")
    assert kept["lv_ml"] and failed["flags"].startswith("unreadable")
    scan.write_bytes(content)
    predict(model, [scan], out)
    assert contents(out) == before


def test_a_rerun_keeps_an_edited_mask_and_restores_what_was_deleted(model, scan, out):
    rewrite(out / "heart_seg.nii.gz", np.zeros_like)
    before = contents(out)
    (out / "heart_overlay.png").unlink()
    (out / "measurements.csv").unlink()
    predict(model, [scan], out)
    assert contents(out) == before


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
        patch.setattr(outputs, "_write_overlay", killed)
        predict(model, [scan], tmp_path / "out")
    predict(model, [scan], tmp_path / "out")
    assert set(contents(tmp_path / "out", "[!.]*")) == {
        "heart_seg.nii.gz",
        "heart_overlay.png",
        "measurements.csv",
        "review.html",
    }
    assert len(load_csv(tmp_path / "out/measurements.csv")) == 1


@pytest.mark.parametrize(
    ("separator", "decimal", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ".", "utf-8")],
)
def test_a_table_that_was_edited_and_saved_from_excel_keeps_every_cell(
    model, scan, out, monkeypatch, separator, decimal, encoding
):
    monkeypatch.setattr(outputs, "_write_overlay", lambda prediction, path: path.touch())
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


@pytest.mark.parametrize("spoil", [lambda text: text.encode("utf-16"), lambda text: f'{text}"open'.encode()])
def test_a_table_that_cannot_take_rows_is_left_alone(model, scan, out, spoil):
    (out / "measurements.csv").write_bytes(spoil((out / "measurements.csv").read_text()))
    before = contents(out)
    with pytest.raises(UserError, match="CSV UTF-8"):
        predict(model, [scan], out)
    assert contents(out) == before


# The first release cannot load today's models, so it is handed the masks that today's gives.
RELEASED_PREDICT = """
import sys, types, numpy as np
from unittest.mock import MagicMock
sys.modules.update({f"fedlv.learning.{name}": MagicMock() for name in ("device", "inference", "package")})
from fedlv.prediction import predict, predictor
mask, checksum, out, *scans = sys.argv[1:]
predictor.Model.load().checksum.return_value = checksum
found = types.SimpleNamespace(mask=np.load(mask), confidence=1, touches_crop_edge=False)
predictor.Segmenter().segment.return_value = found
predict("model", scans, out)
"""


def test_a_folder_of_the_first_release_keeps_its_results(model, heart, tmp_path):
    # With a blank slice past the base, so that today's rule adds no flag, which would earn a row of its own.
    scan = tmp_path / "scans/heart.nii.gz"
    save_nifti(np.pad(heart[0].voxels[0], ((1, 0), (0, 0), (0, 0))), heart[0].spacing, scan)
    out, later, edited = tmp_path / "out", tmp_path / "later.nii.gz", shutil.copy(scan, tmp_path)
    np.save(tmp_path / "mask.npy", model(scan).mask)
    arguments = [tmp_path / "mask.npy", model.checksum, out, scan, edited, later]
    subprocess.run(
        [sys.executable, "-c", RELEASED_PREDICT, *arguments], env=release_environment(), check=True
    )
    rewrite(out / "heart-2_seg.nii.gz", np.zeros_like)
    files, before = contents(out, "heart*"), load_csv(out / "measurements.csv")
    predict(model, [scan, edited, shutil.copy(scan, later)], out)
    after = load_csv(out / "measurements.csv")
    assert files.items() <= contents(out).items()
    assert all(old.items() <= new.items() for old, new in zip(before[:2], after, strict=False))
    assert [row["mask_file"] for row in after] == [
        f"{stem}_seg.nii.gz" for stem in ("heart", "heart-2", "later", "heart-3")
    ]
    assert after[1]["input_path"] == after[3]["input_path"] == edited and after[2]["lv_ml"]
