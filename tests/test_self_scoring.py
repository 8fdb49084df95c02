"""A label that began as a model's mask scores it only where a reader changed that."""

# ruff: noqa: F811  (fixtures are imported)
import numpy as np

from fedlv.cli.scoring import evaluate_model, personalize_site
from fedlv.prediction import accept, predict
from results_folders import model, no_pictures  # noqa: F401
from support import load_csv, load_json, rewrite


def test_what_the_reader_left_is_not_scored(model, federation, no_pictures, tmp_path, capsys):
    out, scans = tmp_path / "out", sorted(federation.glob("site-1/images/*_ED.nii.gz"))[:5]
    names = [each.scan.removesuffix(".nii.gz") for each in predict(model, scans, out)]
    accept(out, names)
    personalize_site(model.path, out / "accepted", tmp_path / "tuned", ["fine_tune_epochs=1"])
    assert load_json(tmp_path / "tuned/results.json")["overall"]["global"]["lv"]["dice"] is None
    assert "the reader left 5 of those unchanged" in capsys.readouterr().out
    evaluate_model(model.path, out / "accepted", tmp_path / "unchanged")
    assert not any(row["lv_dice"] for row in load_csv(tmp_path / "unchanged/scores.csv"))

    def moved(mask):
        mask[..., 3] = np.roll(mask[..., 3], 2, axis=0)
        return mask

    rewrite(out / f"{names[0]}_seg.nii.gz", moved)
    accept(out, names[0])
    evaluate_model(model.path, out / "accepted", tmp_path / "corrected")
    scored = {row["subject"]: row["lv_dice"] for row in load_csv(tmp_path / "corrected/scores.csv")}
    assert 0.7 < float(scored.pop(names[0])) < 0.95 and not any(scored.values())
    assert "the reader left 4 of those unchanged" in (tmp_path / "corrected/report.html").read_text()
