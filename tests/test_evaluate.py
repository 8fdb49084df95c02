"""`evaluate` and `personalize`, and what they know of the subjects that a model was trained on."""

import shutil
from itertools import combinations

import numpy as np
import pytest

from fedlv.cli.scoring import evaluate_model, personalize_site
from fedlv.data.phantoms import write_federation
from fedlv.data.site import open_site
from fedlv.data.splits import UNSEEN, split_subjects
from fedlv.errors import UserError
from fedlv.files import write_bytes
from fedlv.hospital.latecomer import _with_clean_test_set, personalize
from fedlv.hospital.learner import Learner
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.report.pages import write_reports
from support import load_csv, load_json, rewrite


def rows_of(site):
    return (site / "cases.csv").read_text().splitlines(keepends=True)


def copy_site(demo, folder, *, name="site-1", only=None):
    """One of the demo's sites, or `only` the subjects with these numbers."""
    shutil.copytree(demo / "phantoms" / name, folder)
    header, *rows = rows_of(folder)
    kept = [row for row in rows if only is None or int(row.split(",")[0][-4:]) in only]
    (folder / "cases.csv").write_text("".join([header, *kept]))
    return folder


def new_hospital(folder, subjects):
    write_federation(folder.with_name("five"), sites=5, subjects=subjects)
    return folder.with_name("five").joinpath("site-5").rename(folder)


def add_patients(site, count):
    """Subjects that no site of the demo has."""
    other = new_hospital(site.with_name("others"), count)
    rows = [row.replace("phantom", "new") for row in rows_of(other)[1 : 1 + 2 * count]]
    for path in other.glob("*/*.nii*"):
        shutil.copy(path, site / path.parent.name / path.name.replace("phantom", "new"))
    (site / "cases.csv").write_text("".join([*rows_of(site), *rows]))


def package_with(evidence, demo, folder):
    """The global package beside the sites' records, beside those of an earlier release, or alone."""
    if evidence == "hearts":
        return demo / "global"
    if evidence == "names":
        for name in ("splits.json", "study.json"):
            for record in demo.glob(f"sites/*/{name}"):
                write_bytes(folder / record.relative_to(demo), record.read_bytes())
    return shutil.copytree(demo / "global", folder / "global")


def roles_at(site, package):
    return find_exposure(package, Model.load(package).description, open_site(site)).roles


@pytest.fixture
def splits(demo):
    return load_json(demo / "sites/site-1/splits.json")["subjects"]


def test_the_records_find_their_subjects_in_a_renamed_folder_that_has_grown_and_shrunk(
    demo, splits, tmp_path
):
    left, *trained = splits["train"]
    site = copy_site(demo, tmp_path / "renamed", only=set(range(1, 13)) - {int(left[-4:])})
    add_patients(site, 3)
    header, *rows = rows_of(site)
    (site / "cases.csv").write_text("".join([header, *(f"x{row}" for row in rows)]))
    for package in ("global", "sites/site-1/model"):
        roles = roles_at(site, demo / package)
        found = {
            role: [subject[1:] for subject in sorted(roles) if roles[subject] == role]
            for role in roles.values()
        }
        assert found == splits | {"train": trained, "unseen": ["new0001", "new0002", "new0003"]}


def test_an_earlier_releases_records_go_by_name(demo, splits, tmp_path):
    site = copy_site(demo, tmp_path / "site-1")
    add_patients(site, 1)
    package = package_with("names", demo, tmp_path / "run")
    roles = roles_at(site, package)
    assert ([subject for subject in roles if roles[subject] == "train"], roles["new0001"]) == (
        splits["train"],
        "unseen",
    )
    roles = roles_at(site.rename(tmp_path / "renamed"), package)
    assert not any(roles[subject] in (*UNSEEN, "unchecked") for subject in splits["train"])


def test_another_hospital_is_unseen_only_where_that_was_checked(demo, tmp_path):
    site = new_hospital(tmp_path / "late", 4)
    found = {
        evidence: set(roles_at(site, package_with(evidence, demo, tmp_path / evidence)).values())
        for evidence in ("hearts", "names", "nothing")
    }
    assert found["hearts"] == {"unseen"}
    assert found["names"] - {"unchecked"} == {"unknown"}  # its subjects are named as those of the study were
    assert found["nothing"] == {"unchecked"}


def test_a_package_alone_cannot_say_who_trained_it(demo, tmp_path):
    site = copy_site(demo, tmp_path / "renamed")
    shutil.copy(demo / "results.json", tmp_path)
    assert set(roles_at(site, package_with("nothing", demo, tmp_path)).values()) == {"unchecked"}


def test_personalize_never_scores_subjects_that_went_into_the_model(demo, splits, tmp_path):
    site, out = copy_site(demo, tmp_path / "renamed"), tmp_path / "out"
    personalize(demo / "global", site, out, {"split_seed": 1, "fine_tune_epochs": 0})
    assert {row["subject"] for row in load_csv(out / "scores.csv")} == set(splits["test"])


def test_subjects_keep_their_subsets_in_a_folder_whose_draw_has_changed(demo, splits, tmp_path):
    site = open_site(copy_site(demo, tmp_path / "renamed"))
    exposure = find_exposure(demo / "global", Model.load(demo / "global").description, site)
    assert split_subjects(site.rows, 2) != splits
    assert split_subjects(_with_clean_test_set(site, exposure, 2).rows, 2) == splits


def test_personalize_refuses_a_site_that_took_part_with_subjects_unknown(demo, tmp_path):
    with pytest.raises(UserError, match="no fair test"):
        personalize(package_with("nothing", demo, tmp_path), demo / "phantoms/site-1", tmp_path / "out", {})
    assert not (tmp_path / "out/scores.csv").exists()


def test_three_patients_personalise_a_model_and_none_is_scored_by_one_that_it_trained(
    demo, tmp_path, capsys, monkeypatch
):
    site, out = new_hospital(tmp_path / "site", 3), tmp_path / "late"
    for path in site.glob("labels/*"):  # this hospital draws one side of the wall thicker
        rewrite(path, lambda label: np.where((label == 1) & (np.roll(label, 2, axis=0) != 1), 2, label))
    trained, tune = [], Learner.fine_tuned
    monkeypatch.setattr(
        Learner,
        "fine_tuned",
        lambda self, *given: trained.append(self._splits["train"]) or tune(self, *given),
    )
    personalize_site(demo / "global", site, out, [])
    subjects = load_json(out / "splits.json")["subjects"]["train"]
    assert (sorted(trained[:-1]), trained[-1]) == (
        [list(pair) for pair in combinations(subjects, 2)],
        subjects,
    )
    results = load_json(out / "results.json")
    before, after = (results["overall"][model]["myocardium"] for model in ("global", "personalized"))
    assert f"{before['dice']:.3f} / {after['dice']:.3f}" in capsys.readouterr().out
    assert (results["fine_tuning"]["kept_fine_tuned"], results["folds"], after["scans"]) == (True, 3, 6)
    assert after["dice"] > before["dice"]
    usual, own = (load_json(each / "model.json")["provenance"] for each in (demo / "global", out / "model"))
    assert own["settings"]["fine_tune_epochs"] == 3 * usual["settings"]["fine_tune_epochs"]
    frozen, adopted = (
        load_json(folder / "model.json")["preprocessing"]["histogram"]
        for folder in (demo / "global", out / "model")
    )
    assert adopted == frozen
    with pytest.raises(UserError, match="would replace it"):
        personalize(out / "model", site, out, {})
    with pytest.raises(UserError, match="no fair test"):
        personalize(out / "model", site, tmp_path / "again", {})


def test_a_model_that_was_found_worse_is_not_delivered(demo, tmp_path):
    site, out = new_hospital(tmp_path / "site", 3), tmp_path / "late"
    results = personalize(demo / "global", site, out, {"fine_tune_epochs": 1, "fine_tune_rate": 0.5})
    assert results["fine_tuning"]["after"]["lv"]["dice"] < results["fine_tuning"]["before"]["lv"]["dice"]
    assert results["overall"]["personalized"]["lv"]["dice"] == results["overall"]["global"]["lv"]["dice"]
    given, kept = Model.load(demo / "global"), Model.load(out / "model")
    assert (kept.checksum(), kept.description.preprocessing) == (
        given.checksum(),
        given.description.preprocessing,
    )


def test_no_folds_are_reported_where_nothing_is_fine_tuned(demo, tmp_path):
    site = new_hospital(tmp_path / "site", 3)
    results = personalize(demo / "global", site, tmp_path / "late", {"fine_tune_epochs": 0})
    assert results["folds"] == 0 and "cross-validation" not in results["exposure"]


def test_a_model_from_phantoms_says_so_after_a_real_hospital_personalised_it(demo, tmp_path):
    site = new_hospital(tmp_path / "site", 3)
    config = site / "site.yaml"
    config.write_text(config.read_text().replace("phantom: true", "phantom: false"))
    assert not personalize(demo / "global", site, tmp_path / "late", {"fine_tune_epochs": 0})["phantom"]
    assert Model.load(tmp_path / "late/model").description.provenance["phantom"]


def test_a_sites_own_split_is_followed(demo, tmp_path):
    site, out = new_hospital(tmp_path / "site", 3), tmp_path / "late"
    header, *rows = rows_of(site)
    subsets = ["split", *(subset for subset in ("train", "validation", "test") for _ in "ds")]
    (site / "cases.csv").write_text(
        "".join(f"{row.strip()},{subset}\n" for row, subset in zip([header, *rows], subsets, strict=True))
    )
    personalize(demo / "global", site, out, {"fine_tune_epochs": 0})
    assert {row["subject"] for row in load_csv(out / "scores.csv")} == {"phantom0003"}


def test_evaluate_scores_every_scan_and_sets_apart_the_subjects_it_trained_on(demo, splits, tmp_path):
    trained, tested = splits["train"][0], splits["test"][0]
    site = copy_site(demo, tmp_path / "site-1", only=[int(trained[-4:]), int(tested[-4:])])
    out = tmp_path / "out"
    evaluate_model(demo / "global", site, out, "cpu")
    rows = {(row["subject"], row["phase"]): row for row in load_csv(out / "scores.csv")}
    assert {key: row["role"] for key, row in rows.items()} == {
        (subject, phase): role
        for subject, role in ((trained, "train"), (tested, "test"))
        for phase in ("ED", "ES")
    }
    study = load_csv(demo / "sites/site-1/scores.csv")
    for row in (row for row in study if (row["model"], row["subject"]) == ("global", tested)):
        for column in ("lv_dice", "lv_ml", "reference_ml"):
            assert float(rows[tested, row["phase"]][column]) == pytest.approx(float(row[column]), rel=0.02)
    summary = {
        (row["subjects"], row["measure"], row["statistic"]): row for row in load_csv(out / "summary.csv")
    }
    errors = [
        float(rows[each, "ED"]["lv_ml"]) - float(rows[each, "ED"]["reference_ml"])
        for each in (trained, tested)
    ]
    assert float(summary["all", "edv_ml", "bias"]["value"]) == pytest.approx(np.mean(errors))
    assert float(summary["unseen", "edv_ml", "bias"]["value"]) == pytest.approx(errors[1])
    limit = np.mean(errors) + 1.96 * np.std(errors, ddof=1)
    assert float(summary["all", "edv_ml", "upper_limit"]["value"]) == pytest.approx(limit)
    page = (out / "report.html").read_text()
    assert all(
        words in page for words in ("1 trained the model", "Papillary", "synthetic phantoms", "Mass, g")
    )


def test_evaluating_again_destroys_nothing(demo, tmp_path):
    site, out = copy_site(demo, tmp_path / "one", only=[3]), tmp_path / "out"
    header, row, _ = rows_of(site)
    (site / "cases.csv").write_text(header + row.replace("phantom0003", "=<b>", 1))
    evaluate_model(demo / "global", site, out, "cpu")
    assert load_csv(out / "scores.csv")[0]["subject"] == "'=<b>"
    assert "=&lt;b&gt;" in write_reports(out)[0].read_text()
    evaluate_model(demo / "global", site, out, "cpu")
    assert not list(out.glob("earlier-*"))
    annotated = (out / "scores.csv").read_text() + "checked on Monday\n"
    (out / "scores.csv").write_text(annotated)
    evaluate_model(demo / "global", site, out, "cpu")
    assert (out / "earlier-1/scores.csv").read_text() == annotated
    model = Model.load(demo / "global")
    Model(model.description, {name: each + 1 for name, each in model.weights.items()}).save(
        tmp_path / "other"
    )
    with pytest.raises(UserError, match="another model"):
        evaluate_model(tmp_path / "other", site, out, "cpu")
