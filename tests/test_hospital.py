"""One site's steps, called as the executor calls them."""

import hashlib
import resource
from contextlib import contextmanager

import numpy as np
import pytest

from fedlv.data.config import KitConfig
from fedlv.data.site import open_site
from fedlv.data.splits import split_subjects
from fedlv.federation.outbox import Outbox
from fedlv.hospital.enrolment import enrol, require_enough_subjects
from fedlv.hospital.evaluation import score_scan
from fedlv.hospital.memory import Memory
from fedlv.hospital.participant import Participant
from fedlv.hospital.state import SiteState
from fedlv.learning.device import choose_device
from fedlv.learning.inference import Segmenter
from fedlv.learning.network import build_network, get_weights
from fedlv.learning.package import Model
from fedlv.protocol.reports import Fault, MatchReport, SiteError
from fedlv.settings import Settings
from support import TINY, load_csv, rewrite

SETTINGS = Settings.parse(TINY, source="test")
START = get_weights(build_network(SETTINGS.channels))


def join(folder, state, settings=SETTINGS, **options):
    site, state = open_site(folder), SiteState(state)
    participant = Participant(
        "a", site, enrol(site, state, settings, checked=True), state, settings, min_scored=3, **options
    )
    participant.data.match(participant.data.histogram().histogram)
    return participant


def spoil(folder, subsets, kind, change):
    splits = split_subjects(open_site(folder).scans, 0)
    for name in (name for subset in subsets for name in splits[subset]):
        for path in folder.glob(f"{kind}/{name}_*"):
            rewrite(path, change)


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def test_only_training_subjects_feed_the_histogram_and_the_weights(site, tmp_path):
    def outcome(state):
        participant = join(site, tmp_path / state)
        return participant.data.histogram(), participant.train(START, number=1, previous=0, validate=False)[1]

    histogram, change = outcome("clean")
    spoil(site, ["validation", "test"], "images", np.sqrt)
    other_histogram, other_change = outcome("held out")
    assert other_histogram == histogram
    assert same(other_change, change)
    spoil(site, ["train"], "images", np.sqrt)
    assert outcome("training")[0] != histogram


def test_changing_a_test_label_changes_no_prediction(site, demo, tmp_path):
    model = Model.load(demo / "global")
    settings = Settings.parse(model.description.provenance["settings"], source="test").changed(
        fine_tune_epochs=1
    )

    def predictions(state):
        participant = join(site, tmp_path / state, settings)
        participant.fine_tune(model.weights, previous=0, myocardium=True)
        segmenter = Segmenter(Model.load(tmp_path / state / "model"), choose_device())
        return [score_scan("personalized", segmenter, scan) for scan in participant.data.scans("test")]

    before = predictions("before")
    spoil(site, ["test"], "labels", lambda label: np.roll(label, 40, axis=0))
    for (old, old_mask), (new, new_mask) in zip(before, predictions("after"), strict=True):
        assert np.array_equal(old_mask, new_mask)
        assert old.lv_dice > 0.8 > 0.3 > new.lv_dice


def test_fine_tuning_that_does_harm_is_not_kept(site, demo, tmp_path):
    model = Model.load(demo / "global")
    settings = Settings.parse(model.description.provenance["settings"], source="test")
    spoil(site, ["train"], "labels", lambda label: np.roll(label, 12, axis=0))
    report = join(site, tmp_path / "state", settings).fine_tune(model.weights, previous=0, myocardium=True)
    kept = Model.load(tmp_path / "state" / "model")
    assert report.after.mean < report.before.mean
    assert report.kept_fine_tuned is False
    assert same(kept.weights, model.weights)
    assert kept.description.preprocessing.rule == model.description.preprocessing.rule


def test_a_round_repeats_exactly_in_a_fresh_process_even_after_the_next_was_saved(site, tmp_path):
    participant = join(site, tmp_path / "state")
    participant.train(START, number=1, previous=0, validate=False)
    _, first = participant.train(START, number=2, previous=1, validate=True)
    _, again = join(site, tmp_path / "state").train(START, number=2, previous=1, validate=True)
    _, forgetful = participant.train(START, number=2, previous=0, validate=True)
    assert same(first, again)
    assert not same(first, forgetful)


def test_fedprox_keeps_a_site_nearer_the_global_weights(site, tmp_path):
    def distance(mu):
        participant = join(site, tmp_path / str(mu), SETTINGS.changed(proximal_mu=mu))
        change = participant.train(START, number=1, previous=0, validate=False)[1]
        return sum(float((values**2).sum()) for name, values in change.items() if "running" not in name)

    assert distance(100) < distance(0) / 2


def test_training_stops_within_a_batch_of_being_told(site, tmp_path):
    allowed = [10**6]

    def count_down():
        allowed[0] -= 1
        if allowed[0] < 0:
            raise InterruptedError

    participant = join(site, tmp_path / "state", on_step=count_down)
    allowed[0] = 3
    with pytest.raises(InterruptedError):
        participant.train(START, number=1, previous=0, validate=False)
    assert not (tmp_path / "state" / "checkpoints").exists()


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_runs_out_of_room_leaves_the_last_checkpoint_whole(tmp_path):
    Memory(optimiser=START).save(tmp_path, 1, previous=0)
    for number in (1, 2):
        with pytest.raises(OSError, match="too large"), files_limited_to(1000):
            Memory(best=START).save(tmp_path, number, previous=number - 1)
    assert [path.name for path in tmp_path.iterdir()] == ["round-00001.safetensors"]
    assert same(Memory.after_round(tmp_path, 1).optimiser, START)


def test_a_study_under_way_refuses_other_data_settings_or_lost_state(site, tmp_path):
    participant = join(site, tmp_path / "state")

    def fault(action):
        with pytest.raises(SiteError) as caught:
            action()
        return caught.value.fault

    assert fault(lambda: participant.train(START, number=5, previous=4, validate=False)) == Fault.STATE_LOST
    assert fault(lambda: join(site, tmp_path / "state", SETTINGS.changed(seed=1))) == Fault.SETTINGS_CHANGED
    spoil(site, ["test"], "images", np.sqrt)
    assert fault(lambda: join(site, tmp_path / "state")) == Fault.DATA_CHANGED


def test_the_stricter_of_the_kits_and_the_sites_limit_wins(site):
    (site / "site.yaml").write_text("privacy: {min_training_subjects: 7}")
    opened = open_site(site)
    kit = KitConfig.parse({"state": "/state", "privacy": {"min_scored_subjects": 4}}, source="test")
    assert dict(opened.config.under(kit).privacy) == {"min_training_subjects": 7, "min_scored_subjects": 4}
    with pytest.raises(SiteError, match="6 training subjects"):
        require_enough_subjects(opened, split_subjects(opened.scans, 0))


def test_the_outbox_admits_only_declared_messages_and_enters_each_in_the_ledger(tmp_path):
    outbox, report = Outbox(tmp_path / "ledger.csv"), MatchReport(histogram=[1 / 256] * 256)
    for task, message, arrays in (
        ("test", report, None),
        ("match", {"path": "/x"}, None),
        ("match", report, START),
    ):
        with pytest.raises(TypeError):
            outbox.send(task, message, arrays)
    outbox.send("match", report)
    outbox.send_fault(Fault.BAD_DATA)
    sent, fault = load_csv(tmp_path / "ledger.csv")
    content = report.model_dump_json().encode()
    assert (sent["kind"], int(sent["bytes"]), sent["sha256"]) == (
        "match",
        len(content),
        hashlib.sha256(content).hexdigest(),
    )
    assert fault["kind"] == "fault:bad_data"
