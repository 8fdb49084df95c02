"""Secure aggregation: the sum is right, and nothing that the server receives gives one site's update."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nvflare.lighter.utils import Identity, generate_cert, generate_keys, serialize_cert, serialize_pri_key

from fedlv.checkpoint import load_checkpoint
from fedlv.errors import UserError
from fedlv.federation.aggregators import FedAvgAggregator
from fedlv.hospital.credentials import Credentials
from fedlv.hospital.masking import Masker
from fedlv.hospital.participant import Participant
from fedlv.protocol import orders
from fedlv.protocol.faults import SiteError
from fedlv.protocol.masks import WORDS, add_mask, agreed_key, decode, encode, public_key
from fedlv.protocol.message import read_order, report_message
from fedlv.protocol.reports import TrainingReport
from fedlv.protocol.secret_sharing import recover, split
from fedlv.settings import Settings
from fedlv.study.roster import Roster
from fedlv.study.secure_sum import SecureSum
from in_process import BRIEF, run_study
from small_sites import write_small_sites
from support import load_csv


@given(st.binary(min_size=32, max_size=32), st.integers(2, 9), st.randoms(use_true_random=False))
def test_enough_shares_give_the_secret_and_one_fewer_do_not(secret, threshold, random):
    shares = dict(random.sample(list(enumerate(split(secret, 9, threshold))), threshold))
    assert recover(shares) == secret
    shares.popitem()
    assert recover(shares) != secret


class Consortium:
    """Real maskers and the real server's side, with given updates in place of training."""

    def __init__(self, folder, weights, floors=(), credentials=None):
        self.settings = Settings(sites=list(weights), quorum=1)
        self.weights, self.away, self.tamper = weights, set(), lambda site, order: order
        self.maskers = {
            site: Masker(
                site,
                folder / site / "secrets",
                self.settings,
                credentials and credentials[site],
                floor=dict(floors).get(site, 1),
            )
            for site in weights
        }
        self.start()

    def start(self):
        self.roster = Roster(self._ask, self.settings, print)
        self.server = SecureSum(self.roster, self.settings)

    def _ask(self, messages):
        for site, message in messages.items():
            order, masker, arrays = self.tamper(site, read_order(message)[0]), self.maskers[site], {}
            if (site, order.task) in self.away:
                yield site, "is away"
                continue
            if order.task == "train":
                report, arrays = (
                    TrainingReport(slices=1, steps=1, loss=0, validation=None),
                    masker.mask(order, {}, self.changes[site]),
                )
            elif order.task == "train.key":
                report = masker.advertise(self.weights[site])
            else:
                report = masker.share(order) if order.task == "train.shares" else masker.unmask(order)
            yield site, report_message(report, arrays)

    def mean_of(self, changes, number=1):
        self.changes = changes
        self.server.begin(next(iter(changes.values())))
        self.roster.ask(
            lambda site: orders.TrainingOrder(round=number, dealt=self.server.dealt_to(site)),
            accept=lambda site, report, words: self.server.add(site, words),
        )
        return self.server.unmask()


def changes_of(sites, seed=0):
    rng = np.random.default_rng(seed)
    return {
        site: {"w": rng.uniform(-500, 500, (3, 4)), "n.running_var": rng.uniform(-1e9, 1e9, 5)}
        for site in sites
    }


@given(
    st.lists(st.integers(1, 5000), min_size=5, max_size=7),
    st.sampled_from(["train.key", "train.shares", "train", "train.unmask", None]),
    st.integers(0, 4),
)
def test_the_sum_is_the_weighted_mean_whenever_a_site_drops_out(tmp_path_factory, counts, when, who):
    weights = {f"s{number}": count for number, count in enumerate(counts)}
    consortium = Consortium(tmp_path_factory.mktemp("masks"), weights)
    consortium.away = {(f"s{who}", when)}
    for number in (1, 2):
        changes = changes_of(weights, number)
        summed = [
            site for site in weights if site != f"s{who}" or not when or (when, number) == ("train.unmask", 1)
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


def test_sites_keep_a_floor_that_the_server_ignores_and_never_mask_twice_alike(tmp_path):
    consortium = Consortium(tmp_path, dict.fromkeys("abcd", 1), {"d": 4})
    consortium.server.unmask = lambda: None
    consortium.mean_of(changes_of("abcd"))
    assert consortium.maskers["a"].unmask(orders.UnmaskOrder(sites=list("abc"))).shares is None
    with pytest.raises(SiteError, match="No such sum"):
        consortium.maskers["a"].unmask(orders.UnmaskOrder(sites=list("abcd")))
    with pytest.raises(SiteError, match="second update"):
        consortium.maskers["d"].mask(orders.TrainingOrder(round=1), {}, changes_of("d")["d"])


def test_no_earlier_round_is_unmasked_again_over_other_sites_when_the_server_starts_afresh(tmp_path):
    consortium = Consortium(tmp_path, dict.fromkeys("abcde", 1))
    assert all(consortium.mean_of(changes_of("abcde"), number) for number in (1, 2, 3))
    consortium.start()
    assert consortium.mean_of(changes_of("abcde"), 1)
    consortium.away = {("e", "train")}
    assert consortium.mean_of(changes_of("abcde"), 2) is None
    consortium.away = {("c", "train"), ("d", "train")}
    with pytest.raises(UserError, match="no sum of fewer than 3 sites"):
        consortium.mean_of(changes_of("abcde"), 3)


def test_masked_studies_of_other_names_draw_other_batches(small_federation, tmp_path):
    first, second = (
        run_study(
            small_federation, tmp_path / name, **BRIEF | {"rounds": 1, "fine_tune_epochs": 0}, study=name
        )
        for name in ("pilot", "again")
    )
    assert first["rounds"][0]["losses"]["site-1"] != second["rounds"][0]["losses"]["site-1"]


def provision(folder, names, root_name="root"):
    root_key, root_public = generate_keys()
    root = generate_cert(Identity(root_name), Identity(root_name), root_key, root_public, ca=True)
    for name in names:
        key, public = generate_keys()
        (folder / name).mkdir(parents=True)
        (folder / name / "rootCA.pem").write_bytes(serialize_cert(root))
        (folder / name / "client.key").write_bytes(serialize_pri_key(key))
        certificate = generate_cert(Identity(name), Identity(root_name), root_key, public)
        (folder / name / "client.crt").write_bytes(serialize_cert(certificate))
    return {name: Credentials(folder / name) for name in names}


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    """The consortium's credentials, and those for the name b from another root."""
    folder = tmp_path_factory.mktemp("kits")
    return provision(folder / "true", ["a", "b", "server"]) | {
        "false b": provision(folder / "false", "b")["b"]
    }


@pytest.mark.parametrize("swap", ["key", "weight", "unsigned", "server", "false b", "mask key", None])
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
            forged = Masker(
                "b", tmp_path / "forger/secrets", consortium.settings, kits.get(swap), floor=1
            ).advertise(1)
        return orders.SharesOrder(keys=order.keys | {"b": forged})

    consortium.tamper = tamper
    if swap:
        with pytest.raises(SiteError, match=r"given for b (is|are) not its own"):
            consortium.mean_of(changes_of("ab"))
    else:
        assert consortium.mean_of(changes_of("ab"))


def flat(change):
    return encode(change, 1)["weights"][:-1].view(np.int32).astype(float)


def stripped(received):
    """Every update that the server received, less each mask that the shares which it received can undo."""
    for start, (site, order, answer) in enumerate(received):
        if order.fields["task"] != "train":
            continue
        if answer.arrays.keys() != WORDS.keys():
            yield flat(answer.arrays)
            continue
        dealt, words = read_order(order)[0].dealt, {kind: each.copy() for kind, each in answer.arrays.items()}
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
                    add_mask(words, agreed_key(secret, dealt[peer].mask_key, "mask"), subtract=peer > site)
            elif member not in summed:
                add_mask(words, agreed_key(secret, dealt[site].mask_key, "mask"), subtract=member > site)
        yield words["weights"][:-1].view(np.int32).astype(float)


@pytest.mark.parametrize("aggregation", ["masked", "plain"])
def test_the_server_cannot_isolate_an_update_through_a_dropout_a_late_reply_and_a_kill(
    tmp_path, monkeypatch, aggregation
):
    sites, out = write_small_sites(tmp_path / "sites", 5), tmp_path / "out"
    received, updates, sums = [], [], []
    train, result = Participant.train, FedAvgAggregator.result

    def noting_updates(participant, order, weights):
        report, change = train(participant, order, weights)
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
        if (site, number) == ("site-5", 1) or (site == "site-5" and len(sums) >= 3):
            return "dropped out"
        received.append((site, order, answer()))
        return "answered too late" if (site, number) == ("site-4", 2) else received[-1][2]

    monkeypatch.setattr(Participant, "train", noting_updates)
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
    monkeypatch.setattr("fedlv.hospital.participant.random_stream", lambda site, settings: site)
    sent, weights = {}, {}
    for aggregation in ("masked", "plain"):
        out = tmp_path / aggregation
        run_study(
            small_federation, out, **BRIEF | {"rounds": 1, "fine_tune_epochs": 0}, aggregation=aggregation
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
