"""The server's side, with real sites in this process: quorum, convergence, resuming and bad answers."""

import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from fedlv.errors import UserError
from fedlv.federation.transport import pack_report, unpack
from fedlv.learning.package import Model
from fedlv.protocol.message import Message
from fedlv.study.record import Progress, StudyFolder
from in_process import BRIEF, run_study
from support import load_csv, load_json, weights_of

PLAIN = BRIEF | {"aggregation": "plain"}


def is_round(order, number):
    return order.fields["task"] == "train" and order.fields["order"]["round"] == number


def with_report(message, **fields):
    return replace(message, fields=message.fields | {"report": message.fields["report"] | fields})


def scripted(dice, seen):
    """Has the weights of round n validate at dice[n - 1], and notes those weights in `seen`."""

    def intercept(site, order, answer):
        message = answer()
        if not message.fields["report"].get("validation"):
            return message
        number = order.fields["order"]["previous"]
        seen[number] = order.arrays
        return with_report(message, validation={"lv": {"dice": dice[number - 1], "scans": 4}})

    return intercept


def test_the_global_model_is_the_best_round_and_not_the_last(small_federation, tmp_path):
    seen = {}
    intercept = scripted([0.5, 0.9, 0.7], seen)
    results = run_study(small_federation, tmp_path, **BRIEF | {"rounds": 3}, intercept=intercept)
    packaged = Model.load(tmp_path / "global").weights
    assert results["best_round"] == 2
    matching = [all(np.array_equal(packaged[name], seen[n][name]) for name in packaged) for n in (1, 2, 3)]
    assert matching == [False, True, False]


def test_training_stops_on_convergence(small_federation, tmp_path):
    intercept = scripted([0.9, 0.5, 0.6, 0.7, 1], {})
    results = run_study(small_federation, tmp_path, **BRIEF | {"rounds": 40}, patience=2, intercept=intercept)
    assert (results["best_round"], len(results["rounds"])) == (1, 4)


@pytest.mark.parametrize("job", ["personalized", "apfl"])
def test_a_killed_study_ends_with_the_same_weights(small_federation, tmp_path, job):
    def killed(site, order, answer):
        message = answer()
        if is_round(order, 2) and site == "site-1":
            raise KeyboardInterrupt
        return message

    run_study(small_federation, tmp_path / "unbroken", job, **BRIEF)
    with pytest.raises(KeyboardInterrupt):
        run_study(small_federation, tmp_path / "broken", job, **BRIEF, intercept=killed)
    assert run_study(small_federation, tmp_path / "broken", job, **BRIEF)["resumed_from_round"] == 1
    assert weights_of(tmp_path / "broken") == weights_of(tmp_path / "unbroken")


@pytest.mark.slow
def test_a_kill_at_every_exchange_changes_no_weight(small_federation, tmp_path):
    struck = []

    def killed_once(site, order, answer):
        message, task = answer(), order.fields["task"]
        if site == "site-2" and task not in struck:
            struck.append(task)
            raise KeyboardInterrupt
        return message

    run_study(small_federation, tmp_path / "unbroken", **BRIEF)
    while not (tmp_path / "broken/results.json").exists():
        with suppress(KeyboardInterrupt):
            run_study(small_federation, tmp_path / "broken", **BRIEF, intercept=killed_once)
    assert {"histogram", "match", "train.shares", "train", "train.unmask", "fine_tune", "test"} <= set(struck)
    assert weights_of(tmp_path / "broken") == weights_of(tmp_path / "unbroken")


def test_every_site_that_refuses_to_join_is_named(small_federation, tmp_path):
    with pytest.raises(UserError, match=r"^site-1 is away; site-2 is away"):
        run_study(small_federation, tmp_path, **BRIEF, intercept=lambda site, order, answer: "is away")


def test_a_lost_site_ends_the_study_unless_a_quorum_remains(small_federation, tmp_path):
    def silent(site, order, answer):
        return "is not connected" if site == "site-2" and is_round(order, 2) else answer()

    with pytest.raises(UserError, match=r"site-2 is not connected\. Every site is required"):
        run_study(small_federation, tmp_path, **PLAIN, intercept=silent)
    assert "site-2 is not connected" in Progress.read(StudyFolder(tmp_path).progress).reason
    results = run_study(small_federation, tmp_path, **PLAIN, quorum=1, intercept=silent)
    assert [each["sites"] for each in results["rounds"]] == [["site-1", "site-2"], ["site-1"]]
    assert (list(results["sites"]), results["dropped"]) == (["site-1"], {"site-2": "site-2 is not connected"})


@pytest.fixture(scope="module")
def under_way(small_federation, tmp_path_factory):
    """A study after its first round, and the sites' answers up to the second, by task."""
    out, answers = tmp_path_factory.mktemp("under way"), {}

    def recording(site, order, answer):
        answers[site, order.fields["task"]] = answer()
        if is_round(order, 2) and site == "site-1":
            raise KeyboardInterrupt
        return answers[site, order.fields["task"]]

    with pytest.raises(KeyboardInterrupt):
        run_study(small_federation, out, **PLAIN, intercept=recording)
    return out, answers


def with_change(message, value, dtype=np.float32):
    return replace(
        message, arrays={name: np.full(each.shape, value, dtype) for name, each in message.arrays.items()}
    )


@pytest.mark.parametrize(
    ("task", "spoil", "cause"),
    [
        ("train", lambda sound: with_report(sound, slices=10**12), "malformed answer to 'train'"),
        ("train", lambda sound: with_report(sound, slices=10**6), "claimed 1,000,000 slices from 10 scans"),
        ("train", lambda sound: with_report(sound, loss=1e300), "malformed"),
        ("train", lambda sound: with_report(sound, validation=None), "no validation"),
        ("train", lambda sound: with_report(sound, validation={"Smith": {}}), "malformed"),
        ("train", lambda sound: with_change(sound, 1e300, np.float64), "not a finite number within"),
        ("train", lambda sound: with_change(sound, 3e38), "not a finite number within"),
        ("train", lambda sound: with_change(sound, 1, np.int64), "other than arrays of real numbers"),
        ("train", lambda sound: replace(sound, arrays={}), "lacks"),
        ("train", lambda sound: Message({"protocol": sound.fields["protocol"]}), "malformed"),
        ("train", lambda sound: Message(sound.fields | {"fault": {"code": "Smith"}}), "malformed"),
        ("train", lambda sound: Message({"protocol": "Smith"}), "malformed"),
        ("histogram", lambda sound: with_report(sound, training_scans=10**12), "malformed"),
        ("histogram", lambda sound: with_report(sound, quantiles=[1] * 256), "malformed"),
        ("histogram", lambda sound: with_report(sound, quantiles=None), "no quantiles"),
        ("histogram", lambda sound: Message({"protocol": 99}), "speaks protocol version 99"),
        ("histogram", lambda sound: Message({}), "speaks protocol version 1, and the server"),
    ],
)
def test_a_bad_answer_is_refused_by_the_sites_name(small_federation, under_way, tmp_path, task, spoil, cause):
    begun, answers = under_way
    shutil.copytree(begun / "server", tmp_path / "server")

    def replay(site, order, answer):
        sound = answers[site, order.fields["task"]]
        return spoil(sound) if (site, order.fields["task"]) == ("site-2", task) else sound

    with pytest.raises(UserError, match=f"^site-2 .*{cause}") as refusal:
        run_study(small_federation, tmp_path, **PLAIN, intercept=replay)
    assert "Smith" not in str(refusal.value)


def test_answers_pass_through_nvflare_whole_and_only_updates_as_weights(under_way):
    for (_, task), message in under_way[1].items():
        shareable = pack_report(message)
        assert unpack(shareable).fields == message.fields
        assert unpack(shareable).arrays.keys() == message.arrays.keys()
        assert (shareable["DXO"]["kind"] == "WEIGHT_DIFF") == (task == "train")
    assert unpack(type(shareable)({"DXO": "nonsense"})) == Message({})


@pytest.mark.parametrize("quorum", [None, 1])
def test_a_finished_study_is_refused_once_a_site_has_other_data(small_federation, tmp_path, quorum):
    sites, out = shutil.copytree(small_federation, tmp_path / "sites"), tmp_path / "out"
    table = sites / "site-2/cases.csv"
    everyone = table.read_text()
    table.write_text("".join(everyone.splitlines(keepends=True)[:-2]))
    settings = BRIEF | {"rounds": 1, "quorum": quorum}
    results = run_study(sites, out, **settings)
    assert run_study(sites, out, **settings) == results
    table.write_text(everyone)
    with pytest.raises(UserError, match="finished, but site-2 reported data_changed"):
        run_study(sites, out, **settings)
    assert load_csv(out / "sites/site-2/ledger.csv")[-1]["kind"] == "fault:data_changed"
    shutil.rmtree(out / "sites/site-2")
    with pytest.raises(UserError, match="finished, but site-2 reported state_lost"):
        run_study(sites, out, **settings)
    assert load_json(out / "results.json") == results


def test_a_finished_study_takes_more_rounds_and_keeps_its_earlier_results(small_federation, tmp_path):
    before, model = run_study(small_federation, tmp_path, **BRIEF), weights_of(tmp_path)
    with pytest.raises(UserError, match="is away"):
        run_study(small_federation, tmp_path, **BRIEF | {"rounds": 3}, intercept=lambda *_: "is away")
    with pytest.raises(UserError, match="rounds was 2 and is now 1"):
        run_study(small_federation, tmp_path, **BRIEF | {"rounds": 1})
    assert load_json(tmp_path / "results.json") == before
    after = run_study(small_federation, tmp_path, **BRIEF | {"rounds": 3})
    assert (after["resumed_from_round"], after["rounds"][:2], len(after["rounds"])) == (
        2,
        before["rounds"],
        3,
    )
    assert load_json(tmp_path / "earlier/round-2/results.json") == before
    assert weights_of(tmp_path / "earlier/round-2").items() <= model.items()


@pytest.mark.parametrize("network", ["packed-dynunet", "unet"])
def test_a_study_starts_from_an_earlier_model_with_more_structures(small_federation, tmp_path, network):
    settings = BRIEF | {"rounds": 1, "fine_tune_epochs": 0, "network": network}
    run_study(small_federation, tmp_path / "first", **settings, structures="lv,rv", sites="site-1")
    earlier, sent = Model.load(tmp_path / "first/global"), []

    def noting(site, order, answer):
        sent.extend([order.arrays] * is_round(order, 1))
        return answer()

    settings |= {"start": tmp_path / "first/global", "intercept": noting}
    with pytest.raises(UserError, match="not the one that start_from names"):
        run_study(small_federation, tmp_path / "other", **settings, start_from="0" * 64)
    run_study(small_federation, tmp_path / "second", **settings, start_from=earlier.checksum())
    later = Model.load(tmp_path / "second/global")
    assert later.description.provenance["sites"] == ["site-1", "site-2"]
    grown = [name for name, values in sent[0].items() if values.shape != earlier.weights[name].shape]
    assert all(np.array_equal(sent[0][name], earlier.weights[name]) for name in sent[0] if name not in grown)
    for name in (name for name in grown if sent[0][name].ndim == 1):
        assert np.array_equal(sent[0][name].reshape(4, -1)[[0, 1, 3]].ravel(), earlier.weights[name])


def test_only_the_servers_own_files_are_handed_out(under_way, tmp_path):
    shared = shutil.copytree(under_way[0], tmp_path / "shared")
    shutil.copytree(shared / "sites/site-1", shared, dirs_exist_ok=True)
    (shared / "server/notes.txt").touch()
    handed_out = {path.relative_to(shared).as_posix() for path in StudyFolder(shared).outputs}
    assert handed_out == {"server/checkpoint.safetensors", "server/progress.json"}


def test_the_server_needs_neither_torch_nor_monai(under_way, tmp_path):
    script = f"""
import pathlib, sys
sys.modules.update(torch=None, monai=None)
import fedlv.federation.aggregators, fedlv.federation.controller
from fedlv.weights import load_checkpoint
from fedlv.learning.package import Model, preprocessing_for
from fedlv.methods import method_for
from fedlv.settings import Settings
groups, record = load_checkpoint(pathlib.Path({str(StudyFolder(under_way[0]).checkpoint)!r}))
settings = Settings.from_stored(record["settings"])
method_for(settings).turns(1)
rule = preprocessing_for(settings, record["global_histogram"])
Model.trained_with(settings, groups["weights"], rule, learnt=["lv"]).save(pathlib.Path({str(tmp_path)!r}))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [each.name for each in Model.load(tmp_path).structures] == ["lv"]
