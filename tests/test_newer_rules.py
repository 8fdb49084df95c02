"""What an upgrade of fedlv does to a row whose mask and numbers stay the same."""

# ruff: noqa: F811  (fixtures are imported)
from copy import copy
from dataclasses import replace

from fedlv.data.phantoms import save_nifti
from fedlv.prediction import predict
from results_folders import model, no_pictures  # noqa: F401
from support import load_csv


def test_a_new_flag_joins_the_row_and_adds_no_other(model, heart, no_pictures, tmp_path):
    def without_flags(image, study):
        found = model.segment(image, study)
        return replace(found, measurement=replace(found.measurement, flags=(), doubts=()))

    older, scan, out = copy(model), tmp_path / "no_apex.nii.gz", tmp_path / "out"
    older.method, older.segment = "an older fedlv", without_flags
    save_nifti(heart[0].voxels[0, :4], heart[0].spacing, scan)
    predict(older, [scan], out)
    (before,) = load_csv(out / "measurements.csv")
    predict(model, [scan], out)
    (after,) = load_csv(out / "measurements.csv")
    assert before.pop("flags") == "" and "misses_apex" in after.pop("flags")
    assert before == after
