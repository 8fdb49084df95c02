"""Folders that `predict` wrote, for the tests of what a reader does with them."""

import shutil

import numpy as np
import pytest

from dicom_exports import changed, classic, export
from fedlv.data.phantoms import save_nifti
from fedlv.files import write_bytes
from fedlv.prediction import Predictor, predict
from fedlv.prediction.outputs import Outputs
from fedlv.prediction.results_store import connect
from support import load_csv, voxels

ODD_NAME = "=<img src=x onerror=alert(1)>"
ML = 10 * 1.6**2 / 1000  # of a phantom's voxel


@pytest.fixture(scope="module")
def model(demo):
    return Predictor(demo / "global")


@pytest.fixture(scope="module")
def cohort(demo, heart, made_once):
    """A DICOM study, an ED and ES pair, a stack that lacks its apex, and a broken file; and their results."""

    def make(root):
        volume = heart[0]
        headers = {"PatientID": "007", "PatientSize": 1.8, "PatientWeight": 80, "NominalInterval": 900}
        export(changed(classic(volume), **headers, StudyDate="20240131"), root / "in/export")
        for phase, frame in (("ED", 0), ("ES", 4)):
            save_nifti(volume.voxels[frame, ::-1], volume.spacing, root / f"in/pair_{phase}.nii.gz")
        save_nifti(volume.voxels[0, :4], volume.spacing, root / f"in/{ODD_NAME}.nii.gz")
        (root / "in/broken.nii").touch()
        predict(demo / "global", [root / "in"], root / "out")

    return made_once("cohort", make)


@pytest.fixture
def out(cohort, tmp_path):
    return shutil.copytree(cohort / "out", tmp_path / "out")


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing them takes most of the time."""
    monkeypatch.setattr(Outputs, "_write_overlay", lambda self, path: write_bytes(path, b""))
    monkeypatch.setattr(Outputs, "_write_beat", lambda self, structures, path: write_bytes(path, b""))


def rows_of(out):
    return {row["scan"]: row for row in load_csv(out / "measurements.csv")}


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def history(out, stem):
    """A study's versions with their masks, in a NIfTI file's axis order, and its decisions."""
    with connect(out) as store:
        (entry,) = (each for each in store.entries() if each.stem == stem)
        versions = store.versions(entry)
        masks = [store.mask(entry, each.frames).transpose(2, 3, 1, 0) for each in versions]
        return versions, masks, store.decisions(entry)


def labels_of(out):
    """The labels in accepted/, by subject and phase."""
    cases = out / "accepted/cases.csv"
    rows = load_csv(cases) if cases.exists() else []
    return {(row["subject"], row["phase"]): voxels(cases.parent / row["label"]) for row in rows}


def cavity_ml(mask):
    return pytest.approx(np.count_nonzero(mask == 1) * ML, abs=0.011)
