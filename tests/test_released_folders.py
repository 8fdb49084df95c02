"""The `predict` folders of both releases, made by their own code, open with all that they held."""

# ruff: noqa: F811  (fixtures are imported)
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedlv.data.phantoms import save_nifti
from fedlv.prediction import accept, predict, remeasure
from results_folders import cavity_ml, contents, history, labels_of, model, no_pictures, rows_of  # noqa: F401
from support import RELEASE, SECOND_RELEASE, load_csv, release_environment, rewrite, voxels

pytestmark = pytest.mark.usefixtures("no_pictures")
# A release cannot load today's models, so it is handed the masks that today's gives.
PREDICT = """
import csv, sys, types, pathlib, nibabel as nib, numpy as np
from unittest.mock import MagicMock
sys.modules.update({f"fedlv.learning.{name}": MagicMock() for name in ("device", "inference", "package")})
found = lambda mask, confidence=1: types.SimpleNamespace(mask=mask, confidence=1, touches_crop_edge=False)
sys.modules["fedlv.learning.inference"].Segmentation = found
from fedlv.prediction import predict, predictor
mask, checksum, out, *scans = sys.argv[1:]
predictor.Model.load().checksum.return_value = checksum
predictor.Model.load().description.model_dump_json.return_value = ""
predictor.Segmenter().segment.return_value = found(np.load(mask))
"""
DECIDE = """
from fedlv.anatomy import STRUCTURES
from fedlv.prediction import outputs, remeasure
predictor.Segmenter().structures = tuple(STRUCTURES.values())
outputs._write_overlay = outputs._write_beat = lambda prediction, path: outputs.write_bytes(path, b"")
predict("model", scans, out := pathlib.Path(out))

def decide(name, **cells):
    rows = list(csv.DictReader((out / "measurements.csv").open()))
    next(row for row in rows if row["scan"] == f"{name}.nii.gz").update(cells)
    with (out / "measurements.csv").open("w") as file:
        writer = csv.DictWriter(file, {**rows[0], **cells})
        writer.writeheader(), writer.writerows(rows)

def erase(name, index, target=None):
    image = nib.load(out / f"{name}_seg.nii.gz")
    mask = np.asarray(image.dataobj)
    mask[..., index, 0] = 0
    image = nib.Nifti1Image(mask[..., 0] if target else mask, image.affine)
    nib.save(image, out / (target or f"{name}_seg.nii.gz"))

decide("dropped", accepted="yes", dropped_slices="1", notes="atrium", accepted_by="R1")
erase("phase", 0, "phase_ED_edited.nii.gz"), decide("phase", accepted="yes")
erase("saved", 0), decide("saved", accepted="x")
erase("since", 0), decide("since", accepted="yes")
assert remeasure(out).accepted == 4
header, *rows = (cases := out / "accepted/cases.csv").read_text().splitlines()
cases.write_text("\\n".join([header + ",split", *(row + ",test" for row in rows)]))
erase("since", 1), decide("typed", accepted="yes", dropped_slices="2")
"""


def released_folder(model, scans, out, script, commit):
    np.save(mask := out.with_name("mask.npy"), model(scans[0]).mask)
    command = [sys.executable, "-c", PREDICT + script, mask, model.checksum, out, *scans]
    subprocess.run(command, env=release_environment(commit), check=True)


def test_a_folder_of_the_first_release_keeps_its_results(model, heart, tmp_path):
    scan = tmp_path / "scans/heart.nii.gz"
    save_nifti(heart[0].voxels[0], heart[0].spacing, scan)
    out, later, edited = tmp_path / "out", tmp_path / "later.nii.gz", shutil.copy(scan, tmp_path)
    released_folder(model, [scan, edited, later], out, 'predict("model", scans, out)', RELEASE)
    rewrite(out / "heart-2_seg.nii.gz", lambda mask: mask * (np.arange(10) != 0).astype(np.uint8))
    files, before = contents(out, "heart*"), load_csv(out / "measurements.csv")
    predict(model, [scan, edited, shutil.copy(scan, later)], out)
    after = load_csv(out / "measurements.csv")
    assert files.items() <= contents(out).items() and after[2]["lv_ml"]
    assert all(old.items() <= new.items() for old, new in zip(before[:2], after, strict=False))
    assert [row["mask_file"] for row in after] == [
        f"{stem}_seg.nii.gz" for stem in ("heart", "heart-2", "later")
    ]
    corrected = voxels(out / "heart-2_seg.nii.gz")
    outcome = accept(out, ["heart", "heart-2"])
    assert (outcome.accepted, outcome.renewed[0].lv_ml) == (2, cavity_ml(corrected))
    assert np.array_equal(labels_of(out)["heart-2", "single"], corrected)


def test_a_folder_of_the_second_release_keeps_its_masks_decisions_and_notes(model, heart, tmp_path):
    names, out = ("plain", "dropped", "phase", "saved", "since", "typed", "bad"), tmp_path / "out"
    scans = [tmp_path / f"{name}.nii.gz" for name in names]
    for scan in scans[:-1]:
        save_nifti(heart[0].voxels[[0, 4]], heart[0].spacing, scan)
    released_folder(model, scans, out, DECIDE, SECOND_RELEASE)
    before, labels, own = rows_of(out), labels_of(out), voxels(out / "plain_seg.nii.gz")
    files, notes = {name: voxels(out / f"{name}_seg.nii.gz") for name in names[:5]}, []
    outcome = remeasure(out, on_progress=notes.append)
    after = rows_of(out)
    assert (outcome.accepted, outcome.problems, [*after]) == (4, [], [*before])
    assert all(np.array_equal(voxels(out / f"{name}_seg.nii.gz"), mask) for name, mask in files.items())
    for row in before.values():
        row["accepted_by_own"] = row.pop("accepted_by")
    for name in ("plain", "dropped", "phase", "bad"):
        assert before[f"{name}.nii.gz"].items() <= after[f"{name}.nii.gz"].items()
    assert [bool(row["accepted"]) for row in after.values()] == [False, True, True, True, False, True, False]
    assert float(after["typed.nii.gz"]["edv_ml"]) == cavity_ml(np.delete(own[..., 0], 1, axis=2))
    assert any(note.startswith("since: the acceptance is withdrawn") for note in notes)
    kept = {key: label for key, label in labels.items() if key[0] != "since"}
    assert all(np.array_equal(labels_of(out)[key], label) for key, label in kept.items())
    assert [row["split"] for row in load_csv(out / "accepted/cases.csv")] == ["test"] * 6 + [""] * 2
    # The label that was accepted outlives the file that was saved over, and a drop can still be taken back.
    assert np.array_equal(history(out, "since")[1][1][..., 0], labels["since", "ED"])
    accept(out, "dropped", keep=1)
    assert rows_of(out)["dropped.nii.gz"]["edv_ml"] == before["plain.nii.gz"]["edv_ml"]
    predict(model, scans[1:6], out)
    assert len(load_csv(out / "measurements.csv")) == len(names)
