"""The server's means: plain ones, and its side of secure aggregation (Bonawitz et al., CCS 2017).

Plain means sum in name order, so the order of arrival cannot change the result.

Each round's shares are dealt with the round before's unmasking, so a round takes two exchanges, not four.
One that loses a site takes a third, in which the others confirm who is left.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from fedlv.errors import UserError
from fedlv.histogram import BINS, mean_histogram
from fedlv.measures.means import MAX_COUNT
from fedlv.protocol.message import RefusedError
from fedlv.protocol.orders import ConfirmOrder, KeyOrder, SharesOrder, UnmaskOrder
from fedlv.protocol.reports import KeyReport, SharesReport, UnmaskReport
from fedlv.protocol.secure_aggregation import (
    add_mask,
    decode,
    pairwise_seed,
    recover,
    threshold_for,
    zero_words,
)
from fedlv.settings import Settings
from fedlv.study.roster import Roster
from fedlv.weights import Weights

Contributions = Mapping[str, tuple[Weights, float]]  # by site: the arrays and their sample count


class Aggregator(Protocol):
    """What a study needs in order to average. federation/ provides it through NVFlare's components."""

    def begin(self, start: Weights) -> None:
        """Forget all contributions. The next ones are changes to `start`."""

    def add(self, site: str, arrays: Weights, count: float) -> None:
        """Take a site's contribution, or raise `RefusedError`."""

    def result(self) -> Weights:
        """The weighted mean."""


def require_sound(arrays: Weights, count: object, problem_with: Callable[[Weights], str | None]) -> None:
    """Refuse a contribution that would corrupt the mean."""
    counted = isinstance(count, int | float) and 1 <= count <= MAX_COUNT
    if problem := problem_with(arrays) if counted else f"has no sample count from 1 to {MAX_COUNT:,}":
        raise RefusedError(f"sent a contribution that {problem}")


def histogram_problem(arrays: Weights) -> str | None:
    """Why `arrays["histogram"]` is none, or None if it is one."""
    histogram = arrays["histogram"]
    valid = histogram.shape == (BINS,) and histogram.min() >= 0 and np.isclose(histogram.sum(), 1)
    return None if valid else f"is not a normalised histogram of {BINS} bins"


def average_histograms(contributions: Contributions) -> Weights:
    """Weighted by scan count, the mean of the sites' histograms is the mean over all their scans."""
    arrays, counts = zip(*(contributions[site] for site in sorted(contributions)), strict=True)
    return {"histogram": mean_histogram([each["histogram"] for each in arrays], counts)}


def average_changes(start: Weights, contributions: Contributions) -> Weights:
    """`start` plus the weighted mean of the sites' changes.

    Sites send changes, not weights, because NVFlare's privacy filters clip and thin out small values.
    Batch-norm means and variances are averaged like any weight, and a variance never falls below zero.
    """
    ordered = [contributions[site] for site in sorted(contributions)]
    total_count = sum(count for _, count in ordered)
    averaged = {}
    for name, values in start.items():
        total = values.astype(np.float64)
        for change, count in ordered:
            total += change[name] * np.float64(count / total_count)
        averaged[name] = (total.clip(0) if name.endswith("running_var") else total).astype(np.float32)
    return averaged


class SecureSum:
    """For each round: `begin`, send every site what was `dealt_to` it, `add` the answers, then `unmask`."""

    def __init__(self, roster: Roster, settings: Settings) -> None:
        self._roster, self._settings = roster, settings
        self._keys: dict[str, KeyReport] = {}
        self._members: list[str] = []
        self._dealt: dict[str, SharesReport] = {}
        self._number, self._premise = 0, ""
        self._like: Weights = {}
        self._total: Weights = {}
        self._summed: list[str] = []

    def begin(self, number: int, premise: str, like: Weights) -> None:
        """Start round `number`, whose arrays are `like` these, and which every site makes from `premise`.

        Keys are exchanged first, and again after a dropout.
        """
        self._number, self._premise = number, premise
        while not self._dealt or list(self._dealt) != self._members:
            self._keys = self._roster.ask(lambda site: KeyOrder(round=number))
            self._members = self._enough(list(self._keys))
            order = SharesOrder(keys=self._keys)
            self._dealt = self._roster.ask(lambda site: order, accept=self._check_dealt)  # noqa: B023
        self._like, self._total, self._summed = like, zero_words(like), []

    def dealt_to(self, site: str) -> dict[str, SharesReport]:
        """Each member's mask key, and the shares that it sealed for `site`."""
        place = self._members.index(site)
        return {
            member: SharesReport(mask_key=dealt.mask_key, sealed=[dealt.sealed[place]])
            for member, dealt in self._dealt.items()
        }

    def add(self, site: str, words: Weights) -> None:
        """Take a masked update. Nothing but its form can be checked."""
        if _form(words) != _form(self._total):
            raise RefusedError("sent an update that is not masked, or does not fit the network")
        for kind, total in self._total.items():
            total += words[kind]
        self._summed.append(site)

    def unmask(self) -> Weights | None:
        """The weighted mean change, or None if the sites would not release it, which voids the round."""
        members, dealt, summed = self._members, self._dealt, self._enough(sorted(self._summed))
        threshold = threshold_for(self._settings, [self._keys[site].floor for site in members])

        def accept(site: str, report: UnmaskReport, arrays: Weights) -> None:
            self._check_dealt(site, report.dealt, arrays)
            if report.shares is not None and len(report.shares) != len(members):
                raise RefusedError("released the wrong number of shares")

        confirmed = {} if summed == members else self._roster.ask(lambda site: ConfirmOrder(sites=summed))
        signatures = {site: report.signature for site, report in confirmed.items()}
        self._members, order = summed, UnmaskOrder(sites=summed, confirmations=signatures)
        answers: dict[str, UnmaskReport] = self._roster.ask(lambda site: order, accept=accept)
        self._dealt = {site: report.dealt for site, report in answers.items()}
        released = {members.index(site): report.shares for site, report in answers.items() if report.shares}
        if len(released) < max(threshold, len(answers)):
            return None
        for place, member in enumerate(members):
            secret = recover({holder: shares[place] for holder, shares in released.items()})
            if member in summed:
                add_mask(self._total, secret, subtract=True)
                continue
            for site in summed:  # supply the pairwise masks that the missing member would have
                seed = pairwise_seed(secret, dealt[site].mask_key, self._number, self._premise)
                add_mask(self._total, seed, subtract=site < member)
        share = sum(self._keys[site].weight for site in summed) / sum(
            self._keys[site].weight for site in members
        )
        if (change := decode(self._total, self._like, parts=len(summed), share=share)) is None:
            raise UserError("The masks did not cancel: one site's update or shares were corrupt.")
        return change

    def _enough(self, sites: list[str]) -> list[str]:
        floors = {site: self._keys[site].floor for site in sites}
        if len(sites) < (needed := threshold_for(self._settings, floors.values())):
            whose = next((site for site, floor in floors.items() if floor == needed), "masking")
            raise UserError(
                f"{'; '.join([*self._roster.dropped.values(), f'the sum would hold {len(sites)}'])}, "
                f"but {whose} allows no sum of fewer than {needed} sites, whatever the quorum."
            )
        return sites

    def _check_dealt(self, site: str, report: SharesReport, arrays: Weights) -> None:
        if len(report.sealed) != len(self._members):
            raise RefusedError("dealt the wrong number of shares")


def _form(words: Weights) -> dict[str, object]:
    return {kind: isinstance(each, np.ndarray) and (each.dtype, each.shape) for kind, each in words.items()}
