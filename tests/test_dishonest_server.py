"""A server that replays, splits lists and repeats rounds, and then tries every secret that it has got."""

from collections import defaultdict
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedlv.protocol import orders
from fedlv.protocol.reports import SharesReport, SiteError
from fedlv.protocol.secure_aggregation import add_mask, digest_of, pairwise_seed, public_key, recover
from masked_sums import Consortium, changes_of

SITES, FLOOR = "abcdefg", 4
WEIGHTS = {"w": np.zeros(3)}


class Server:
    """Gives any order to any site, and keeps every answer. A refusal is just no answer."""

    def __init__(self, folder):
        self.maskers = Consortium(folder, dict.fromkeys(SITES, 1)).maskers
        self.updates = []  # (round, site, masked words, each peer's mask key, what the masks are bound to)
        self.shares = defaultdict(dict)  # by dealer's mask key and "seed" or "key", then by holder's place

    def start(self, number, sites=SITES):
        keys = {site: self.maskers[site].advertise(number, 1) for site in sites}
        self.dealt = {
            site: (list(sites), self.maskers[site].share(orders.SharesOrder(keys=keys))) for site in sites
        }
        self.held = {}

    def train(self, number, sites=SITES, *, dealt=None, weights=WEIGHTS, state=""):
        for site in set(sites) & self.dealt.keys():
            given = {}
            for member in self.dealt[site][0]:
                members, deal = (self.dealt | (dealt or {}))[member]
                place = members.index(site) if site in members else 0
                given[member] = SharesReport(mask_key=deal.mask_key, sealed=[deal.sealed[place]])
            with suppress(SiteError):
                words = self.maskers[site].mask(
                    changes_of(SITES)[site], number, given, digest_of(weights), state
                )
                self.held[site] = {member: deal.mask_key for member, deal in given.items()}
                self.updates.append((number, site, words, self.held[site], (number, digest_of(weights))))

    def unmask(self, told, *, confirming=None):
        """Tell each site its own list of who is in the sum, with every signature that could be had."""
        signatures, dealt = {}, dict(self.dealt)
        for site, summed in (told if confirming is None else confirming).items():
            with suppress(SiteError):
                signatures[site] = (
                    self.maskers[site].confirm(orders.ConfirmOrder(sites=list(summed))).signature
                )
        for site, summed in told.items():
            with suppress(SiteError):
                report = self.maskers[site].unmask(
                    orders.UnmaskOrder(sites=list(summed), confirmations=signatures)
                )
                members, dealt[site] = self.dealt[site][0], (sorted(summed), report.dealt)
                for member, share in zip(members, report.shares or [], strict=False):
                    kind = "seed" if member in summed else "key"
                    self.shares[self.held[site][member], kind][members.index(site)] = share
        self.dealt = dealt

    def sums(self):
        """Each round and set of sites whose sum comes out: its count word then holds their number."""
        secrets = {name: recover(shares) for name, shares in self.shares.items()}
        private = {public_key(secret): secret for (_, kind), secret in secrets.items() if kind == "key"}
        groups = defaultdict(list)
        for number, site, words, keys, about in self.updates:
            if (keys[site], "seed") in secrets:
                bare = {kind: each.copy() for kind, each in words.items()}
                add_mask(bare, secrets[keys[site], "seed"], subtract=True)
                for peer in keys.keys() - {site}:
                    for one, other in ((site, peer), (peer, site)):
                        if keys[one] in private:
                            seed = pairwise_seed(private[keys[one]], keys[other], *about)
                            add_mask(bare, seed, subtract=peer > site)
                            break
                groups[number, keys[site]].append((site, int(bare["statistics"][-1])))
        rounds = defaultdict(list)
        for (number, _), found in groups.items():
            rounds[number] += found
        return {
            (number, "".join(sorted(site for site, _ in chosen)))
            for number, found in rounds.items()
            for size in range(1, len(SITES) + 1)
            for chosen in combinations(found, size)
            if sum(word for _, word in chosen) % 2**64 == size
        }


def everyone(summed):
    return dict.fromkeys(summed, summed)


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.start(1)
    return server


def test_it_gets_the_sums_that_an_honest_server_gets(server):
    server.train(1)
    server.unmask(everyone(SITES))
    server.train(2)
    server.unmask(everyone("abcd"))
    assert server.sums() == {(1, SITES), (2, "abcd")}


def test_an_old_deal_does_not_buy_an_old_key(server):
    old = {"a": server.dealt["a"]}
    server.train(1)
    server.unmask(everyone(SITES))
    for number in (2, 1):
        server.train(number, SITES[1:], dealt=old)
    server.unmask(everyone(SITES[1:]))
    assert server.sums() == {(1, SITES)}


def test_a_site_deals_once_under_its_keys(tmp_path):
    maskers = Server(tmp_path).maskers
    order = orders.SharesOrder(keys={site: masker.advertise(1, 1) for site, masker in maskers.items()})
    maskers["a"].share(order)
    with pytest.raises(SiteError, match="second deal"):
        maskers["a"].share(order)


def test_different_lists_give_no_sum_under_the_floor(server):
    server.train(1)
    # Four or more holders would release the seeds of a and b, and the mask key of each of the others.
    server.unmask({"a": "abcd", "b": "abef", "c": "abcg", "d": "abde", "e": "abef", "f": "abfg", "g": "abcg"})
    assert server.sums() == set()


def test_a_site_that_confirmed_a_dropout_does_not_also_release_for_all(server):
    server.train(1)
    server.unmask(everyone(SITES) | dict.fromkeys("abc", "abcd"), confirming=everyone("abcd"))
    assert server.sums() == set()


def test_a_round_is_not_summed_again_over_other_sites_whatever_its_weights(server):
    server.train(1)
    server.unmask(everyone(SITES))
    server.start(1, SITES[:-1])
    server.train(1, weights={"w": np.full(3, 1e-9)})
    server.unmask(everyone(SITES[:-1]))
    assert server.sums() == {(1, SITES)}


def test_one_site_is_not_made_to_train_a_round_again_from_another_state(server):
    server.train(1)
    server.start(1)
    server.train(1, "a", state="another")
    assert len(server.updates) == len(SITES)


def test_the_keys_that_weight_the_histograms_mask_no_update(tmp_path):
    server = Server(tmp_path)
    server.start(orders.HISTOGRAM_ROUND)
    for number in (orders.HISTOGRAM_ROUND, 1):
        server.train(number)
        server.unmask(everyone(SITES))
    assert server.sums() == {(orders.HISTOGRAM_ROUND, SITES)}


def test_a_site_that_alone_gets_the_true_weights_is_not_exposed(server):
    server.train(1, "a")
    server.train(1, SITES[1:], weights={"w": np.ones(3)})  # on which the others would learn nothing
    server.unmask(everyone(SITES))
    assert server.sums() == set()


lists = st.sets(st.sampled_from(SITES), min_size=FLOOR).map(lambda sites: "".join(sorted(sites)))


@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.booleans(), lists, lists, st.sets(st.sampled_from(SITES))), min_size=2, max_size=3)
)
def test_no_mixture_of_these_gives_two_sums_of_a_round_or_one_under_the_floor(tmp_path_factory, steps):
    server, number = Server(tmp_path_factory.mktemp("masks")), 1
    server.start(number)
    for restart, usual, other, misled in steps:
        old = dict(server.dealt)
        server.train(number)
        server.unmask({site: other if site in misled else usual for site in SITES})
        if restart:
            server.start(number)
        else:
            number += 1
            server.train(number, misled, dealt={"a": old["a"]})
    found = server.sums()
    assert all(len(sites) >= FLOOR for _, sites in found)
    assert len({number for number, _ in found}) == len(found)
