"""Joining a study: studies that fedlv 0.1.0 began, the store of decoded scans, and the data's safety."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedlv.data import reader
from fedlv.data.site import open_site
from fedlv.hospital.enrolment import enrol, with_store
from fedlv.hospital.state import RoundState, SiteState
from fedlv.protocol.reports import Fault, SiteError
from fedlv.settings import Settings
from labelled_dicom import write_dicom_site
from layouts import write_acdc, write_mnms, write_nnunet
from support import load_json, release_environment, rewrite

_BEGIN = """
import sys
from pathlib import Path
from fedlv.data.site import open_site
from fedlv.hospital.state import SiteState, enrol
from fedlv.settings import Settings
for folder in Path(sys.argv[1]).glob("*/site"):
    state = SiteState(folder.parent / "state")
    enrol(open_site(folder), state, Settings(split_seed=3))
    state.histograms.write_text("{}")
"""
SIX = range(1, 7)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """Sites, each with the state of a study that fedlv 0.1.0 began."""
    root = tmp_path_factory.mktemp("begun")
    write_acdc(root / "acdc/site")
    write_mnms(root / "mnms/site")
    description = write_nnunet(root / "nnunet/site") / "dataset.json"
    labels = load_json(description)["labels"] | {"papillary": 4, "ignore": 5}
    description.write_text(json.dumps({"labels": labels}))
    write_nnunet(root / "hyphens/site", SIX, "P{number}-{phase}")
    write_nnunet(root / "unrelated/site", SIX, "case{index:03d}")
    for path in write_nnunet(root / "diastole/site", SIX, "{phase}.P{number}").glob("*/ES.*"):
        path.unlink()
    subprocess.run([sys.executable, "-c", _BEGIN, root], env=release_environment(), check=True)
    return root


def resume(folder, **options):
    state = SiteState(folder / "state")
    settings = Settings.from_stored(load_json(state.enrolment)["settings"])
    return enrol(open_site(folder / "site"), state, settings, **options)


@pytest.mark.parametrize("name", ["acdc", "mnms", "nnunet", "diastole"])
def test_a_stored_study_resumes_with_its_splits(begun, name):
    before = {path: path.read_bytes() for path in (begun / name / "state").glob("*.json")}
    stored = load_json(begun / name / "state/splits.json")["subjects"]
    renamed = {subset: [each.removeprefix("ED.") for each in names] for subset, names in stored.items()}
    assert resume(begun / name) == resume(begun / name) == renamed
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(("name", "cause"), [("hyphens", "two of its subsets"), ("unrelated", "one heart")])
def test_a_study_that_took_one_patient_for_two_is_refused(begun, name, cause):
    with pytest.raises(SiteError, match=cause) as refusal:
        resume(begun / name)
    assert refusal.value.fault == Fault.MIS_SPLIT


def test_one_that_had_not_begun_is_split_anew(begun, tmp_path):
    folder = shutil.copytree(begun / "hyphens", tmp_path / "copy")
    SiteState(folder / "state").histograms.unlink()
    assert sorted(name for names in resume(folder).values() for name in names) == [f"P{n}" for n in SIX]


@pytest.mark.parametrize("change", ["sparse_labels: true", "labels: {lv: 3, myocardium: 2, rv: null}"])
def test_reading_the_labels_otherwise_changes_the_data(tmp_path, change):
    folder, state = write_acdc(tmp_path / "site"), SiteState(tmp_path / "state")
    enrol(open_site(folder), state, Settings())
    state.histograms.write_text("{}")
    (folder / "site.yaml").write_text(change)
    with pytest.raises(SiteError, match="the data changed"):
        enrol(open_site(folder), state, Settings())


@pytest.mark.parametrize(("data", "state"), [("pilot", "pilot"), ("pilot/cache", "pilot"), ("a", "a/state")])
def test_a_state_folder_that_meets_the_data_is_refused_untouched(tmp_path, data, state):
    site = open_site(write_acdc(tmp_path / data))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(SiteError, match="one inside the other"):
        enrol(site, SiteState(tmp_path / state), Settings())
    assert sorted(tmp_path.rglob("*")) == before


def test_a_study_may_be_given_more_rounds_and_keeps_what_it_made(tmp_path):
    site, state = open_site(write_acdc(tmp_path / "site")), SiteState(tmp_path / "state")
    splits = enrol(site, state, Settings(rounds=4))
    state.model.mkdir()
    for path in (state.histograms, state.scores, state.model / "model.json"):
        path.write_text("{}")
    RoundState().save(state.checkpoints, 4, previous=3)
    for refused in (Settings(rounds=3), Settings(rounds=6, seed=1)):
        with pytest.raises(SiteError, match="rounds was 4"):
            enrol(site, state, refused)
    assert enrol(site, state, Settings(rounds=6)) == splits
    assert load_json(state.enrolment)["settings"]["rounds"] == 6
    kept = [path.relative_to(state.root).as_posix() for path in sorted(state.root.glob("earlier/**/*.json"))]
    assert kept == ["earlier/round-4/model/model.json", "earlier/round-4/scores.json"]


@pytest.fixture
def decoded(monkeypatch):
    """The images that have been decoded."""
    paths, read_pair = [], reader.read_pair
    monkeypatch.setattr(reader, "read_pair", lambda path, *rest: paths.append(path) or read_pair(path, *rest))
    return paths


def every_scan(site):
    return [
        (each.scan, each.voxels.tobytes(), each.mask.tobytes(), each.spacing, str(each.labelled), each.notes)
        for each in site.reader().each(site.scans)
    ]


def test_a_study_decodes_each_export_once(tmp_path, decoded):
    folder, state = write_dicom_site(tmp_path / "site", subjects=2), SiteState(tmp_path / "state")
    enrol(open_site(folder), state, Settings())
    kept = every_scan(with_store(open_site(folder), state))
    assert decoded == sorted(folder.glob("*/"))
    assert kept == every_scan(open_site(folder))
    shutil.rmtree(decoded[0])
    enrol(open_site(folder), state, Settings())
    assert len(list((state.cache / "scans").iterdir())) == 1


def test_the_store_never_serves_a_stale_or_damaged_scan(tmp_path):
    folder, state = write_acdc(tmp_path / "site", [1]), SiteState(tmp_path / "state")
    first = open_site(folder).scans[0]
    changes = [
        lambda: None,
        lambda: rewrite(first.label, lambda label: np.roll(label, 1, axis=0)),
        lambda: rewrite(first.image, lambda image: image * np.float32(0.37)),
        lambda: (folder / "site.yaml").write_text("labels: {lv: 3}"),
        lambda: [path.write_bytes(path.read_bytes()[:-99]) for path in state.cache.rglob("*.scan")],
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert every_scan(with_store(open_site(folder), state)) == every_scan(open_site(folder))
