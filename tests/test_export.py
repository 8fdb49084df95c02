"""A model as a MONAI bundle."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedlv.cli.exporting import export_model
from fedlv.data.phantoms import save_nifti
from fedlv.errors import UserError
from fedlv.learning.package import Model
from fedlv.prediction import Predictor
from support import load_json, voxels

# The keys that MONAI's schema of 2024-07-25 requires. `verify_metadata` would download it.
REQUIRED = {
    "schema",
    "version",
    "monai_version",
    "pytorch_version",
    "numpy_version",
    "required_packages_version",
}
REQUIRED |= {"task", "description", "authors", "copyright", "network_data_format"}


def modules_not_installed_by(readme):
    """Those of this environment that the README's `pip install` would not bring."""
    waiting, brought = re.search(r"pip install (.*)", readme)[1].split(), set()
    while waiting:
        wanted = Requirement(waiting.pop())
        name = canonicalize_name(wanted.name)
        if name not in brought and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            brought.add(name)
            waiting += requires(name) or []
    return [
        module
        for module, names in packages_distributions().items()
        if module != "fedlv" and brought.isdisjoint(map(canonicalize_name, names))
    ]


def test_monai_runs_the_bundle_with_only_the_listed_packages_and_gets_the_mask_of_predict(
    demo, heart, tmp_path
):
    pytest.importorskip("fire", reason="MONAI's command line needs it")
    package, bundle, scan = demo / "sites/site-1/model", tmp_path / "the bundle", tmp_path / "heart.nii.gz"
    save_nifti(heart[0].voxels[0], heart[0].spacing, scan)
    export_model(package, bundle)
    with (bundle / "fedlv/__init__.py").open("a") as code:
        code.write("print('the copy in the bundle')\n")
    arguments = ["--config_file", "configs/inference.json", "--image", scan, "--output_dir", tmp_path / "out"]
    absent = modules_not_installed_by((bundle / "docs/README.md").read_text())
    assert {"nvflare", "pytest"} <= set(absent)
    # A module that is None in sys.modules cannot be imported.
    start = f"import runpy, sys; sys.modules |= dict.fromkeys({absent}); "
    start += "runpy.run_module('monai.bundle', {}, '__main__')"
    done = subprocess.run(
        [sys.executable, "-c", start, "run", *arguments], cwd=bundle, capture_output=True, text=True
    )
    assert load_json(bundle / "configs/metadata.json").keys() >= REQUIRED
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


def test_a_package_with_a_whole_amplitude_spectrum_is_not_passed_on(demo, tmp_path):
    package = shutil.copytree(demo / "global", tmp_path / "package")
    described = load_json(package / "model.json")
    size = described["preprocessing"]["crop_size"]
    described["preprocessing"]["amplitude"] = [[0.1] * (size // 2 + 1)] * size
    (package / "model.json").write_text(json.dumps(described))
    with pytest.raises(UserError, match="Fourier spectrum"):
        export_model(package, tmp_path / "bundle")
