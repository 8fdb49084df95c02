"""Secure aggregation: the sum is right, and nothing that the server receives gives one site's update."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nvflare.lighter.utils import Identity, generate_cert, generate_keys, serialize_cert, serialize_pri_key

from fedlv.errors import UserError
from fedlv.federation.aggregators import FedAvgAggregator
from fedlv.hospital.credentials import Credentials, fingerprint
from fedlv.hospital.learner import Learner
from fedlv.hospital.masking import Masker
from fedlv.protocol import orders
from fedlv.protocol.message import read_order
from fedlv.protocol.reports import SiteError
from fedlv.protocol.secure_aggregation import (
    WORDS,
    add_mask,
    decode,
    encode,
    pairwise_seed,
    premise_of,
    public_key,
    recover,
    split,
)
from fedlv.weights import load_checkpoint
from in_process import BRIEF, run_study
from masked_sums import Consortium, changes_of
from small_sites import write_small_sites
from support import load_csv


@given(st.binary(min_size=32, max_size=32), st.integers(2, 9), st.randoms(use_true_random=False))
def test_enough_shares_give_the_secret_and_one_fewer_do_not(secret, threshold, random):
    shares = dict(random.sample(list(enumerate(split(secret, 9, threshold))), threshold))
    assert recover(shares) == secret
    shares.popitem()
    assert recover(shares) != secret


@given(
    st.lists(st.integers(1, 5000), min_size=5, max_size=7),
    st.sampled_from(["train.key", "train.shares", "train", "train.confirm", "train.unmask", None]),
    st.integers(0, 4),
)
def test_the_sum_is_the_weighted_mean_whenever_a_site_drops_out(tmp_path_factory, counts, when, who):
    weights = {f"s{number}": count for number, count in enumerate(counts)}
    consortium = Consortium(tmp_path_factory.mktemp("masks"), weights)
    consortium.away = {(f"s{who}", when)}
    for number in (1, 2):
        changes = changes_of(weights, number)
        summed = [
            site
            for site in weights
            if site != f"s{who}" or when in (None, "train.confirm") or (when, number) == ("train.unmask", 1)
        ]
        mean = consortium.mean_of(changes, number)
        resolution = len(counts) * 2**-22 * sum(counts) / sum(weights[site] for site in summed)
        for name, values in mean.items():
            expected = np.average(
                [changes[site][name] for site in summed], 0, [weights[site] for site in summed]
            )
            np.testing.assert_allclose(values, expected, rtol=1e-12, atol=resolution)


def test_the_sum_does_not_depend_on_the_masks_and_a_mask_left_in_it_is_noticed(tmp_path):
    weights = {"a": 3, "b": 5}
    first, second = (Consortium(tmp_path, weights).mean_of(changes_of(weights)) for _ in range(2))
    assert all(first[name].tobytes() == second[name].tobytes() for name in first)
    words = encode(first, 1)
    add_mask(words, bytes(32))
    assert decode(words, first, parts=1, share=1) is None


@pytest.mark.parametrize(("sites", "floors", "cause"), [("ab", {}, "masking"), ("abcd", {"b": 4}, "b")])
def test_a_sum_of_too_few_sites_fails_whatever_the_quorum(tmp_path, sites, floors, cause):
    consortium = Consortium(tmp_path, dict.fromkeys(sites, 1), floors)
    consortium.away = {("a", "train")}
    with pytest.raises(
        UserError, match=f"a is away; .* {cause} allows no sum of fewer than {len(sites)} sites"
    ):
        consortium.mean_of(changes_of(sites))


def test_masked_studies_of_other_names_draw_other_batches(small_federation, tmp_path):
    first, second = (
        run_study(
            small_federation, tmp_path / name, **BRIEF | {"rounds": 1, "fine_tune_epochs": 0}, study=name
        )
        for name in ("pilot", "again")
    )
    assert first["rounds"][0]["losses"]["site-1"] != second["rounds"][0]["losses"]["site-1"]


def new_root():
    key, public = generate_keys()
    return key, generate_cert(Identity("root"), Identity("root"), key, public, ca=True)


def provision(folder, names, root=None, role=None):
    root_key, root = root or new_root()
    for name in names:
        key, public = generate_keys()
        (folder / name).mkdir(parents=True)
        (folder / name / "rootCA.pem").write_bytes(serialize_cert(root))
        (folder / name / "client.key").write_bytes(serialize_pri_key(key))
        (folder / name / "fed_client.json").write_text('{"servers": [{"identity": "hub"}]}')
        certificate = generate_cert(Identity(name, role=role), Identity("root"), root_key, public)
        (folder / name / "client.crt").write_bytes(serialize_cert(certificate))
    return {name: folder / name for name in names}


@pytest.fixture(scope="module")
def startups(tmp_path_factory):
    """The consortium's kits, and others for the name b: from another root, and two more from its own."""
    folder, root = tmp_path_factory.mktemp("kits"), new_root()
    return provision(folder / "true", ["a", "b", "hub"], root) | {
        "false b": provision(folder / "false", "b")["b"],
        "second b": provision(folder / "second", "b", root)["b"],
        "admin b": provision(folder / "admin", "b", root, role="lead")["b"],
    }


@pytest.fixture
def kits(startups, tmp_path):
    return {name: Credentials(startup, tmp_path / name) for name, startup in startups.items()}


@pytest.mark.parametrize("swap", ["key", "weight", "unsigned", "hub", "false b", "admin b", "mask key", None])
def test_a_swapped_key_is_refused(tmp_path, kits, swap):
    consortium, other = Consortium(tmp_path, {"a": 1, "b": 1}, credentials=kits), public_key(bytes(32))

    def tamper(site, order):
        if (site, order.task, swap) == ("a", "train", "mask key"):
            forged = order.dealt["b"].model_copy(update={"mask_key": other})
            return order.model_copy(update={"dealt": order.dealt | {"b": forged}})
        if (site, order.task) != ("a", "train.shares") or swap in ("mask key", None):
            return order
        if swap in ("key", "weight"):
            forged = order.keys["b"].model_copy(update={"key": other} if swap == "key" else {"weight": 1e-9})
        else:
            forger = Masker("b", tmp_path / "forger/secrets", consortium.settings, kits.get(swap), floor=1)
            forged = forger.advertise(1, 1)
        return orders.SharesOrder(keys=order.keys | {"b": forged})

    (tmp_path / "forger").mkdir()
    consortium.tamper = tamper
    if swap:
        with pytest.raises(SiteError, match=r"given for b (is|are) not its own"):
            consortium.mean_of(changes_of("ab"))
    else:
        assert consortium.mean_of(changes_of("ab"))


def test_the_server_cannot_stand_in_as_a_site(tmp_path, kits):
    with pytest.raises(SiteError, match="is the server's"):
        Consortium(tmp_path, {"a": 1, "hub": 1}, credentials=kits).mean_of(changes_of(["a", "hub"]))


@pytest.mark.parametrize("pinned_by", ["approval", "first sight"])
def test_the_roots_holder_cannot_swap_a_pinned_peer(tmp_path, kits, pinned_by):
    def run(b):
        return Consortium(tmp_path, {"a": 1, "b": 1}, credentials=kits | {"b": b}).mean_of(changes_of("ab"))

    if pinned_by == "approval":
        kits["a"].pin({"b": fingerprint(kits["b"].certificate)})
    else:
        assert run(kits["b"])
    with pytest.raises(SiteError, match="is pinned"):
        run(kits["second b"])
    kits["a"].pin({"b": fingerprint(kits["second b"].certificate)})
    assert run(kits["second b"])


def flat(change):
    return encode(change, 1)["weights"][:-1].view(np.int32).astype(float)


def stripped(received):
    """Every update that the server received, less each mask that the shares which it received can undo."""
    histogram = next(
        order.fields["order"]["histogram"] for _, order, _ in received if order.fields["task"] == "match"
    )
    for start, (site, order, answer) in enumerate(received):
        if order.fields["task"] != "train":
            continue
        if answer.arrays.keys() != WORDS.keys():
            yield flat(answer.arrays)
            continue
        dealt, words = read_order(order)[0].dealt, {kind: each.copy() for kind, each in answer.arrays.items()}
        about = order.fields["order"]["round"], premise_of(order.arrays, histogram, None)
        members, shares, summed = sorted(dealt), {}, []
        for other, later, released in received[start:]:
            if later.fields["task"] == "train.unmask":
                summed = later.fields["order"]["sites"]
                shares[members.index(other)] = released.fields["report"]["shares"]
            elif shares:
                break
        shares = {holder: each for holder, each in shares.items() if each}
        for place, member in enumerate(members if shares else []):
            secret = recover({holder: bytes.fromhex(each[place]) for holder, each in shares.items()})
            if member == site and site in summed:
                add_mask(words, secret, subtract=True)
            elif member == site:
                for peer in set(members) - {site}:
                    add_mask(words, pairwise_seed(secret, dealt[peer].mask_key, *about), subtract=peer > site)
            elif member not in summed:
                add_mask(words, pairwise_seed(secret, dealt[site].mask_key, *about), subtract=member > site)
        yield words["weights"][:-1].view(np.int32).astype(float)


@pytest.mark.parametrize("aggregation", ["masked", "plain"])
def test_the_server_cannot_isolate_an_update_through_a_dropout_a_late_reply_and_a_kill(
    tmp_path, monkeypatch, aggregation
):
    sites, out = write_small_sites(tmp_path / "sites", 5), tmp_path / "out"
    received, updates, sums = [], [], []
    train, result = Learner.train, FedAvgAggregator.result

    def noting_updates(learner, order, weights):
        report, change = train(learner, order, weights)
        updates.append(flat(change))
        return report, change

    def noting_sums(aggregator):
        weights = result(aggregator)
        sums.append(flat({name: weights[name] - start for name, start in aggregator._start.items()}))
        if len(sums) == 3:
            raise KeyboardInterrupt  # it has the third round's sum, and has not saved it
        return weights

    def eventful(site, order, answer):
        number = order.fields["order"].get("round")
        if (site, number, order.fields["task"]) == ("site-5", 1, "train") or (
            site == "site-5" and len(sums) >= 3
        ):
            return "dropped out"
        received.append((site, order, answer()))
        return (
            "answered too late"
            if (site, number, order.fields["task"]) == ("site-4", 2, "train")
            else received[-1][2]
        )

    monkeypatch.setattr(Learner, "train", noting_updates)
    monkeypatch.setattr(FedAvgAggregator, "result", noting_sums)
    settings = BRIEF | {"rounds": 4, "fine_tune_epochs": 0, "quorum": 2, "aggregation": aggregation}
    with pytest.raises(KeyboardInterrupt):
        run_study(sites, out, **settings, intercept=eventful)
    results = run_study(sites, out, **settings, intercept=eventful)

    def isolates(*vectors):
        """How much of one true update the best combination of `vectors` explains."""
        basis = np.linalg.qr(np.transpose(vectors))[0]
        return max(np.linalg.norm(update @ basis) / np.linalg.norm(update) for update in updates)

    by_message = [isolates(vector) for vector in stripped(received)]
    by_difference = [isolates(one, other) for one, other in combinations(sums, 2)]
    assert (results["aggregation"], len(by_message)) == (aggregation, 4 + 4 + 3 + 4 + 4)
    if aggregation == "masked":
        assert [len(each["sites"]) for each in results["rounds"]] == [4, 3, 0, 4]
        assert max(by_message) < 0.05
        assert max(by_difference) < 0.95
    else:
        assert min(by_message) > 0.999
        assert max(by_difference) > 0.999


def test_masking_changes_no_more_than_the_rounding_and_adds_under_a_tenth(
    small_federation, tmp_path, monkeypatch
):
    monkeypatch.setattr("fedlv.hospital.learner._public_stream", lambda site, settings: site)
    sent, weights = {}, {}
    for aggregation in ("masked", "plain"):
        out = tmp_path / aggregation
        run_study(
            small_federation,
            out,
            **BRIEF | {"rounds": 1, "fine_tune_epochs": 0},
            aggregation=aggregation,
            matching="none",
        )
        weights[aggregation] = load_checkpoint(out / "server/checkpoint.safetensors")[0]["weights"]
        rows = load_csv(out / "sites/site-1/ledger.csv")
        sent[aggregation] = sum(
            int(row["bytes"]) for row in rows if row["kind"] in ("weights", "train.unmask")
        )
    for name, values in weights["plain"].items():
        np.testing.assert_allclose(weights["masked"][name], values, rtol=1e-6, atol=1e-6)
    assert sent["masked"] < 1.1 * sent["plain"]


def test_an_unmasked_update_is_refused_in_a_masked_study(small_federation, tmp_path):
    def bare(site, order, answer):
        return replace(answer(), arrays=order.arrays) if order.fields["task"] == "train" else answer()

    with pytest.raises(UserError, match="site-2 sent an update that is not masked"):
        run_study(small_federation, tmp_path, **BRIEF, intercept=bare)


def test_masks_do_not_cancel_if_the_sites_were_matched_differently(small_federation, tmp_path):
    def blinded(site, order, answer):
        if (site, order.fields["task"]) == ("site-2", "match"):
            order.fields["order"]["histogram"] = [1.0] + [0.0] * 255
        return answer()

    with pytest.raises(UserError, match="masks did not cancel"):
        run_study(small_federation, tmp_path, **BRIEF, intercept=blinded)
