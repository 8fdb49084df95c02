"""A model as a MONAI bundle."""

import subprocess
import sys

import numpy as np
import pytest

from fedlv.cli.exporting import export_model
from fedlv.data.phantoms import save_nifti
from fedlv.errors import UserError
from fedlv.learning.package import Model
from fedlv.prediction import Predictor
from support import voxels


def test_monai_runs_the_bundle_by_its_own_code_and_gets_the_mask_of_predict(demo, heart, tmp_path):
    pytest.importorskip("fire", reason="MONAI's command line needs it")
    package, bundle, scan = demo / "sites/site-1/model", tmp_path / "the bundle", tmp_path / "heart.nii.gz"
    save_nifti(heart[0].voxels[0], heart[0].spacing, scan)
    export_model(package, bundle)
    with (bundle / "fedlv/__init__.py").open("a") as code:
        code.write("print('the copy in the bundle')\n")
    arguments = ["--config_file", "configs/inference.json", "--image", scan, "--output_dir", tmp_path / "out"]
    done = subprocess.run(
        [sys.executable, "-m", "monai.bundle", "run", *arguments], cwd=bundle, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "the copy in the bundle" in done.stdout
    Predictor(package)(scan).save_mask(tmp_path / "predicted.nii.gz")
    exported = voxels(tmp_path / "out/heart_seg.nii.gz")
    assert (exported == 1).sum() > 1000
    assert np.array_equal(exported, voxels(tmp_path / "predicted.nii.gz"))

    model = Model.load(package)
    Model(model.description, {name: each + 1 for name, each in model.weights.items()}).save(
        tmp_path / "other"
    )
    with pytest.raises(UserError, match="another model"):
        export_model(tmp_path / "other", bundle)
