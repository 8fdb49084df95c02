"""Another package adds a structure and a method, as docs/development.md shows, with no edit to fedlv."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from fedlv.errors import UserError
from fedlv.hospital.state import RoundState
from fedlv.learning.package import Model
from support import ROOT, code_blocks, load_csv, load_json, rewrite, voxels

STUDY = """
import sys
from pathlib import Path
from fedlv.prediction import predict
from fedlv.report.pages import write_reports
from in_process import run_study
sites, out = map(Path, sys.argv[1:])
run_study(
    sites, out, method="two-passes", structures="lv,myocardium,rv,fat", batch_size=8,
    rounds=5, fine_tune_epochs=0, crop_size=48, spacing_mm=3, channels="16,16,32", test_time_flips=False,
)
write_reports(out)
predict(out / "global", [sites / "site-1/images/phantom0001_ED.nii.gz"], out / "predicted")
"""


def install_the_manuals_example(folder):
    (folder / "fedlv_extras.py").write_text(code_blocks("development.md", "python")[0])
    declared = code_blocks("development.md", "toml")[0]
    metadata = folder / "fedlv_extras-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: fedlv-extras\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(declared.replace("project.entry-points.", "").replace('"', ""))


def with_fat(label):
    """A rim outside the wall, which the phantoms' site.yaml does not yet know."""
    rim = ndimage.binary_dilation(np.isin(label, (1, 2)), np.ones((5, 5, 1)))
    return np.where(rim & (label == 0), 9, label).astype(np.uint8)


@pytest.fixture(scope="module")
def extended(federation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    install_the_manuals_example(folder)
    site = shutil.copytree(federation / "site-1", folder / "sites/site-1")
    for label in site.glob("labels/*"):
        rewrite(label, with_fat)
    (site / "site.yaml").write_text("phantom: true\nlabels: {lv: 1, myocardium: 2, rv: 3, fat: 9}\n")
    paths = [str(folder), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-c", STUDY, folder / "sites", folder / "run"], env=env, check=True)
    return folder / "run"


def test_a_fourth_structure_is_learnt_scored_reported_and_predicted(extended):
    assert load_json(extended / "global/model.json")["labels"]["fat"] == 4
    assert load_json(extended / "results.json")["overall"]["global"]["fat"]["dice"] > 0.3
    assert "fat_dice" in load_csv(extended / "sites/site-1/scores.csv")[0]
    assert "epicardial fat" in (extended / "report.html").read_text().lower()
    assert np.unique(voxels(extended / "predicted/phantom0001_ED_seg.nii.gz")).tolist() == [0, 1, 2, 3, 4]


def test_an_added_method_is_the_one_that_trains(extended):
    slices = sum(
        len(scan["labelled"]) for scan in load_json(extended / "sites/site-1/cache/train.json")["scans"]
    )
    adam = RoundState.after_round(extended / "sites/site-1/checkpoints", 5).optimiser
    assert adam["0.step"] == 5 * 2 * -(-slices // 8)


def test_an_installation_without_the_package_says_what_it_lacks(extended):
    with pytest.raises(UserError, match="this installation has no structure 'fat'"):
        Model.load(extended / "global")
