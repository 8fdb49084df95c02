"""One site's side, given orders as the server gives them."""

import hashlib
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedlv.data.config import KitConfig
from fedlv.data.site import open_site
from fedlv.data.splits import split_subjects
from fedlv.histogram import histogram_from
from fedlv.hospital.approval import Terms, approve
from fedlv.hospital.enrolment import enrol
from fedlv.hospital.evaluation import score_beat
from fedlv.hospital.latecomer import on_a_split
from fedlv.hospital.learner import Learner
from fedlv.hospital.outbox import Outbox
from fedlv.hospital.state import RoundState, SiteState
from fedlv.learning.device import choose_device
from fedlv.learning.package import Model
from fedlv.learning.trainer import Trainer
from fedlv.protocol import orders
from fedlv.protocol.message import RefusedError, order_message, read_report
from fedlv.protocol.reports import BandsReport, Fault, MatchReport, ValidationReport
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import Settings
from fedlv.weights import load_checkpoint
from in_process import client
from support import ROOT, TINY, load_csv, rewrite

SETTINGS = Settings.parse(TINY | {"sites": ["site-1"]}, source="test")


class Server:
    """Takes a site through matching, and then gives it any order."""

    def __init__(self, data, state, settings=SETTINGS, **options):
        self._client, self._settings, self.start = client(data, state, **options), settings, {}
        quantiles = self.ask(orders.HistogramOrder())[0].quantiles
        self.histogram = histogram_from(quantiles).tolist()
        self.start = self.ask(orders.MatchOrder(histogram=self.histogram, first_weights=True))[1]

    def ask(self, order):
        answer = self._client.answer(order_message(order, self._settings, self.start))
        return read_report(answer, order), answer.arrays

    def train(self, number=1, previous=0):
        return self.ask(orders.TrainingOrder(round=number, previous=previous))[1]


def reports(fault):
    return pytest.raises(RefusedError, match=f"^reported {fault}$")


@pytest.fixture
def data(small_federation, tmp_path):
    return shutil.copytree(small_federation / "site-1", tmp_path / "site-1")


def spoil(folder, subsets, kind, change):
    site = open_site(folder)
    subjects = [name for subset in subsets for name in split_subjects(site.scans, 0)[subset]]
    for scan in site.scans:
        if scan.subject in subjects:
            rewrite(getattr(scan, kind), lambda array: change(array.copy()))


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def test_only_training_subjects_feed_the_histogram_and_the_weights(data, tmp_path):
    clean = Server(data, tmp_path / "clean")
    spoil(data, ["validation", "test"], "image", np.sqrt)
    held_out = Server(data, tmp_path / "held out")
    assert held_out.histogram == clean.histogram
    assert same(held_out.train(), clean.train())
    spoil(data, ["train"], "image", np.sqrt)
    assert Server(data, tmp_path / "training").histogram != clean.histogram


def personalised(site, demo, state, **changes):
    model, opened = Model.load(demo / "global"), open_site(site)
    settings = Settings.from_stored(model.description.provenance["settings"]).changed(**changes)
    splits = enrol(opened, SiteState(state), settings, checked=True)
    tuning, _ = on_a_split("a", opened, splits, SiteState(state), settings, model)
    return tuning, Learner("a", opened, splits, SiteState(state), settings, min_scored=1)


@pytest.mark.slow
def test_changing_a_test_label_changes_no_prediction(site, demo, tmp_path):
    def predictions(state):
        learner = personalised(site, demo, tmp_path / state, fine_tune_epochs=1)[1]
        segmenter = Segmenter(Model.load(tmp_path / state / "model"), choose_device())
        scored = [score_beat("personalized", segmenter, beat) for beat in learner.data.beats("test")]
        return [each for scores, masks in scored for each in zip(scores, masks, strict=True)]

    before = predictions("before")
    spoil(site, ["test"], "label", lambda label: np.roll(label, 40, axis=0))
    for (old, old_mask), (new, new_mask) in zip(before, predictions("after"), strict=True):
        assert np.array_equal(old_mask, new_mask)
        assert old.lv_dice > 0.8 > 0.3 > new.lv_dice


def test_fine_tuning_that_does_harm_is_not_kept(site, demo, tmp_path):
    spoil(site, ["train"], "label", lambda label: np.roll(label, 12, axis=0))
    report = personalised(site, demo, tmp_path / "state")[0]
    model, kept = Model.load(demo / "global"), Model.load(tmp_path / "state" / "model")
    assert report.after.mean < report.before.mean
    assert report.kept_fine_tuned is False
    assert same(kept.weights, model.weights)
    assert kept.description.preprocessing.rule == model.description.preprocessing.rule


@pytest.mark.slow
def test_a_round_repeats_exactly_in_a_fresh_process_even_after_the_next_was_saved(data, tmp_path):
    server = Server(data, tmp_path / "state")
    server.train()
    first = server.train(2, previous=1)
    script = """
import pathlib, sys
from fedlv.weights import save_checkpoint
from test_hospital import Server
data, state, out = map(pathlib.Path, sys.argv[1:])
save_checkpoint(out, {"change": Server(data, state).train(2, previous=1)}, None)
"""
    arguments = [data, tmp_path / "state", tmp_path / "again"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT / "tests", check=True)
    assert same(first, load_checkpoint(tmp_path / "again")[0]["change"])
    assert not same(first, server.train(2, previous=0))


def test_training_stops_within_a_batch_of_being_told(data, tmp_path):
    answers = []
    server = Server(data, tmp_path / "state", aborted=lambda: bool(answers) and answers.pop(0))
    answers += [False, False, False, True, "never asked for"]
    with reports("aborted"):
        server.train()
    assert answers == ["never asked for"]
    assert not (tmp_path / "state" / "checkpoints").exists()


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_reported_and_leaves_the_last_checkpoint_whole(data, tmp_path):
    server, checkpoints = Server(data, tmp_path / "state"), tmp_path / "state/checkpoints"
    server.train()
    saved = RoundState.after_round(checkpoints, 1).optimiser
    for number in (1, 2):
        with reports("disk_full"), files_limited_to(10_000):
            server.train(number, previous=number - 1)
    assert [path.name for path in checkpoints.iterdir()] == ["round-00001.safetensors"]
    assert same(RoundState.after_round(checkpoints, 1).optimiser, saved)


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_on_the_cpu_is_reported_as_such(data, tmp_path, monkeypatch, allocate):
    server = Server(data, tmp_path / "state")
    monkeypatch.setattr(Trainer, "backward", lambda *_: allocate(2**55))
    with reports("out_of_memory"):
        server.train()


def test_any_other_error_keeps_its_words_at_the_site(data, tmp_path, monkeypatch):
    server = Server(data, tmp_path / "state")
    monkeypatch.setattr(Trainer, "backward", lambda *_: int("Smith"))
    with reports("internal_error"):
        server.train()
    assert "Smith" in (tmp_path / "state/errors.log").read_text()


def test_divergence_is_reported_and_nothing_of_it_is_sent(data, tmp_path):
    server = Server(data, tmp_path / "state")
    server.start = {name: np.full_like(values, 1e30) for name, values in server.start.items()}
    with reports("diverged"):
        server.train()
    assert [row["kind"] for row in load_csv(tmp_path / "state/ledger.csv")][2:] == ["fault:diverged"]


def test_a_study_under_way_refuses_other_data_settings_or_lost_state(data, tmp_path):
    server = Server(data, tmp_path / "state")
    with reports("state_lost"):
        server.train(5, previous=4)
    with reports("bad_configuration"):
        server.ask(orders.BandsOrder(dealt={}))
    with reports("settings_changed"):
        Server(data, tmp_path / "state", SETTINGS.changed(seed=1))
    spoil(data, ["test"], "image", np.sqrt)
    with reports("data_changed"):
        Server(data, tmp_path / "state")


def test_a_deployed_site_refuses_to_pool_scans_and_keeps_the_stricter_limit(data, tmp_path):
    def kit(**limits):
        return KitConfig.parse({"state": tmp_path, "privacy": limits}, source="test")

    approve(SiteState(tmp_path / "state"), Terms(SETTINGS.changed(method="centralised")))
    with reports("simulation_only"):
        Server(data, tmp_path / "state", SETTINGS.changed(method="centralised"), kit=kit())
    approve(SiteState(tmp_path / "state"), Terms(SETTINGS))
    with reports("too_few_subjects"):
        Server(data, tmp_path / "state", kit=kit(min_training_subjects=6))
    (data / "site.yaml").write_text("privacy: {min_training_subjects: 7}")
    limits = open_site(data).config.under(kit(min_scored_subjects=4)).privacy
    assert (limits.min_training_subjects, limits.min_scored_subjects) == (7, 4)


def test_a_site_keeps_its_floors_on_steps_and_on_the_sites_in_a_sum(data, tmp_path):
    with reports("too_few_steps"):
        Server(data, tmp_path / "one step", SETTINGS.changed(batch_size=256)).train()
    assert "weights" not in (tmp_path / "one step/ledger.csv").read_text()
    (data / "site.yaml").write_text("privacy: {min_sites_in_sum: 2}")
    for unmasked in (
        {},
        {"sites": "site-1,b", "method": "cyclic"},
        {"sites": "site-1,b", "aggregation": "plain"},
    ):
        with reports("too_few_sites"):
            Server(data, tmp_path / "alone", SETTINGS.changed(**unmasked))
        shutil.rmtree(tmp_path / "alone")


def test_a_site_says_in_one_fault_that_it_speaks_another_protocol(data, tmp_path):
    order = orders.HistogramOrder()
    message = order_message(order, SETTINGS, {})
    answer = client(data, tmp_path / "state").answer(
        replace(message, fields=message.fields | {"protocol": 99})
    )
    with reports("other_protocol"):
        read_report(answer, order)
    assert "protocol version 99" in (tmp_path / "state/early.log").read_text()


def test_a_site_says_which_device_it_took(data, tmp_path):
    (data / "site.yaml").write_text("device: cpu")
    Server(data, tmp_path / "state")
    assert (tmp_path / "state/device.txt").read_text().startswith("cpu")


def test_the_outbox_admits_only_declared_messages_and_enters_each_in_the_ledger(tmp_path):
    outbox, report = Outbox(tmp_path / "ledger.csv"), MatchReport()
    matching = orders.MatchOrder(histogram=None)
    for order, message, arrays in (
        (orders.ValidationOrder(), report, {}),
        (orders.BandsOrder(dealt={}), BandsReport(), {"bands": np.zeros(16, np.float32)}),
        (matching, {"path": "/x"}, {}),
        (matching, report, {"pixels": np.zeros(3, np.uint8)}),
        (orders.ValidationOrder(), ValidationReport(validation={}), {"w": np.zeros(3, np.float32)}),
    ):
        with pytest.raises(TypeError):
            outbox.send(order, message, arrays)
    outbox.send(matching, report, {})
    outbox.send_fault(Fault.BAD_DATA)
    sent, fault = load_csv(tmp_path / "ledger.csv")
    content = report.model_dump_json().encode()
    assert (sent["kind"], int(sent["bytes"]), sent["sha256"]) == (
        "match",
        len(content),
        hashlib.sha256(content).hexdigest(),
    )
    assert fault["kind"] == "fault:bad_data"
