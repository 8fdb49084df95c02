"""What a server learns from one site over several studies, and what a run inherits from an earlier one."""

import shutil

import pytest

import in_process
from fedlv.data.config import KitConfig
from fedlv.data.site import open_site
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from fedlv.histogram import quantiles_of
from fedlv.hospital.approval import Terms, approve
from fedlv.hospital.client import SiteClient
from fedlv.hospital.enrolment import enrol
from fedlv.hospital.state import SitePlace, SiteState
from fedlv.hospital.tracing import inherit_subsets
from fedlv.launch.bundle import JobRequest, job_settings
from fedlv.protocol.message import order_message, read_order
from fedlv.protocol.orders import HistogramOrder, MatchOrder, TrainingOrder
from in_process import BRIEF, client, run_study
from layouts import write_acdc
from support import load_json

QUICK = BRIEF | {"rounds": 1, "matching": "site", "batch_size": 4}


def deployed(data, state, settings, repeatable=True):
    """A client whose kit has this state folder, and which has approved the study."""
    approve(SiteState(state / settings.study), Terms(settings))
    return client(data, state / settings.study, KitConfig(state=state, data=data, repeatable=repeatable))


def study_at_a_hospital(root, name):
    """Everything that the site sends in a whole study, by task."""
    settings, sent = job_settings("personalized", QUICK | {"study": name, "sites": ["a"]}), {}

    def record(site, order, answer):
        message = answer()
        sent[read_order(order)[0].task] = message.fields["report"]
        return message

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_process, "client", lambda data, _: deployed(data, root / "state", settings))
        run_study(root / "sites", root / name, intercept=record, study=name, **QUICK)
    return sent


def fractions(value):
    """Every number in a report that is not a count."""
    if isinstance(value, dict | list):
        return [
            each
            for part in (value.values() if isinstance(value, dict) else value)
            for each in fractions(part)
        ]
    return [value] if isinstance(value, float) else []


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospital")
    write_acdc(root / "sites/a", range(1, 13))
    return root, study_at_a_hospital(root, "first")


def test_with_one_patient_more_the_site_trains_but_sends_no_new_mean(first, tmp_path):
    root = shutil.copytree(first[0], tmp_path / "copy")
    write_acdc(root / "sites/a", [13])
    before, after = first[1], study_at_a_hospital(root, "second")
    assert after.keys() == before.keys()
    assert after["histogram"]["training_subjects"] == before["histogram"]["training_subjects"] + 1
    assert after["histogram"]["quantiles"] == before["histogram"]["quantiles"]
    assert after["histogram"]["quantiles"] != quantiles_of(
        load_json(root / "state/second/histograms.json")["before"]
    )
    for task in after.keys() - {"histogram", "match"}:
        assert fractions(before[task]), task
        assert not fractions(after[task]), task
    assert (root / "state/second/model/model.json").exists()


@pytest.mark.slow
def test_fourteen_seeds_get_one_histogram(tmp_path):
    data, answers = write_acdc(tmp_path / "a", range(1, 13)), []
    for seed in range(14):
        settings = job_settings(
            "personalized", QUICK | {"study": f"s{seed}", "split_seed": seed, "sites": ["a"]}
        )
        order = order_message(HistogramOrder(resuming=False), settings, {})
        answers.append(deployed(data, tmp_path / "state", settings).answer(order).fields)
    assert "report" in answers[0]
    assert [answer.get("fault") for answer in answers[1:]] == [{"code": "settings_changed"}] * 13


def test_a_run_that_starts_from_a_model_tests_on_none_of_its_training_subjects(first, tmp_path):
    data, package = shutil.copytree(first[0] / "sites/a", tmp_path / "a"), first[0] / "state/first/global"
    trained = load_json(first[0] / "state/first/splits.json")["subjects"]["train"]
    renamed = {(data / name).rename(data / f"new-{name}").name for name in trained}
    site, state = open_site(write_acdc(data, [13, 14])), SiteState(tmp_path / "state")
    assert renamed & set(split_subjects(site.rows, 0)["test"])
    settings = job_settings("personalized", QUICK)
    with pytest.raises(UserError, match="split_seed=0"):
        JobRequest.of("personalized", ["split_seed=1"], package)
    inherit_subsets(package, "a", site, state, settings)
    splits = enrol(site, state, settings, checked=True)
    assert renamed <= set(splits["train"])
    assert splits["test"]


def test_a_deployed_site_that_lost_its_records_says_that_its_test_is_in_doubt(first, tmp_path):
    package = shutil.copytree(first[0] / "first/global", tmp_path / "job/start")
    settings = JobRequest.of("personalized", ["sites=a,b"], package).settings
    kept = shutil.copytree(first[0] / "state", tmp_path / "kept")

    def in_doubt(name, folder):
        state = SiteState(folder / settings.study)
        place = SitePlace(first[0] / "sites/a", state, KitConfig(state=folder), start=package)
        approve(state, Terms(settings))
        site = SiteClient(name, lambda settings: place, tmp_path / "early.log")
        return site.answer(order_message(HistogramOrder(), settings, {})).fields["report"]["test_may_be_seen"]

    assert in_doubt("a", tmp_path / "new")
    assert not in_doubt("a", kept)
    assert not in_doubt("b", tmp_path / "newcomer")


def test_the_coordinator_cannot_choose_a_deployed_sites_batches(first, tmp_path):
    def loss(folder, study, **kit):
        settings = job_settings("personalized", QUICK | {"study": study, "sites": ["a"], "matching": "none"})
        site = deployed(first[0] / "sites/a", tmp_path / folder, settings, **kit)
        start = site.answer(
            order_message(MatchOrder(histogram=None, first_weights=True), settings, {})
        ).arrays
        return site.answer(order_message(TrainingOrder(round=1), settings, start)).fields["report"]["loss"]

    secret = [loss("state", study, repeatable=False) for study in ("plumless", "buckeroo", "plumless")]
    assert secret[0] == secret[2] != secret[1]  # the two names have one CRC32
    assert loss("one", "plumless") == loss("other", "plumless") != secret[0]


def test_a_model_is_not_scored_again_over_other_cases(first, tmp_path, monkeypatch):
    root = shutil.copytree(first[0], tmp_path / "copy")
    assert fractions(study_at_a_hospital(root, "same")["test"]["global_model"])
    monkeypatch.setattr("fedlv.hospital.learner.missed_cases", lambda scores: [("other", "ED", "lv")])
    assert not fractions(study_at_a_hospital(root, "other")["test"]["global_model"])
