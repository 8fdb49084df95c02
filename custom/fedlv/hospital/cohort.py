"""Recognising a study's training subjects in a site's data, by the mean histogram that the study kept."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice

import numpy as np
from scipy.optimize import nnls

from fedlv.data.site import Site
from fedlv.data.splits import SUBSETS, draw_order, split_subjects
from fedlv.histogram import digest, mean_histogram
from fedlv.hospital.dataset import training_histogram
from fedlv.settings import Settings

_ROUNDING = 2e-4  # the share of pixels that another machine may round to another grey level
# Real sites that lack a training subject came within 0.0014 of their histogram, and no other within 0.005.
_NEAR, _MOSTLY = 0.004, 0.7
_MAX_GUESSES = 10_000


class CohortFinder:
    """`settings` are the study's. The scans are read once, and only if a question needs them."""

    def __init__(self, site: Site, settings: Settings) -> None:
        self._site, self._settings = site, settings
        self._splits = split_subjects(site.rows, settings.split_seed)
        self._drawn = not any(row.split for row in site.rows)
        self._order = (
            draw_order(site.subjects, settings.split_seed)
            if self._drawn
            else [subject for subset in SUBSETS for subject in self._splits[subset]]
        )

    def by_histogram(self, histogram: Sequence[float]) -> set[str]:
        """The subjects, under whatever names, whose scans have this mean histogram. Empty if none do."""
        weights, _ = self._fit(histogram)
        least = 0.5 / len(self._site.scans)  # a training subject's weight is its share of the scans
        found = {subject for subject, weight in weights.items() if weight > least}
        return found if found and np.abs(self._mean(found) - histogram).sum() < _ROUNDING else set()

    def by_resemblance(self, histogram: Sequence[float]) -> set[str]:
        """Who may have been seen, if the draw's training subjects nearly give it: one has left, say."""
        weights, residual = self._fit(histogram)
        drawn = sum(weights[subject] for subject in self._splits["train"])
        resembles = residual < _NEAR and drawn > _MOSTLY * sum(weights.values())
        return {*self._splits["train"], *self._splits["validation"]} if resembles else set()

    def by_digest(self, digests: Collection[str]) -> set[str]:
        """The same from digests, which can only confirm a guess: it copes with a few added subjects."""
        for guess in islice(self._guesses(), _MAX_GUESSES):
            if digest(self._mean(guess).tolist()) in digests:
                return guess
        return set()

    def maybe_seen(self, training: set[str]) -> set[str]:
        """Every subject that can have trained or validated a model whose histogram is that of `training`.

        A site that has gained a few patients sends its earlier histogram, so `training` may not be all.
        """
        if not self._drawn:
            held_out = self._splits["test"] if training <= set(self._splits["train"]) else []
            return set(self._order) - set(held_out)
        # The draw put training first, then validation, then at least half as many test subjects as
        # training ones. Subjects added since lie anywhere among them.
        later = self._order[max(map(self._order.index, training)) + 1 :]
        if len(later) < len(training) - 1:
            return set(self._order)  # this is not the order of that draw
        return set(self._order[: len(self._order) - len(training) // 2])

    def _guesses(self) -> Iterator[set[str]]:
        """The first subjects of the draw, less those that came later: none, then any one, then any two."""
        for added in range(len(self._order)):
            for size in range(min(len(self._splits["train"]), len(self._order) - added), 0, -1):
                first = self._order[: size + added]
                yield from (set(first) - set(new) for new in combinations(first[:-1], added))

    def _fit(self, histogram: Sequence[float]) -> tuple[dict[str, float], float]:
        """The subjects' weights in the mixture that comes nearest to `histogram`, and its distance."""
        means = np.array([mean_histogram(each) for each in self._histograms.values()])
        weights, residual = nnls(means.T, np.array(histogram), maxiter=100 * len(means))
        return dict(zip(self._histograms, weights, strict=True)), residual

    def _mean(self, subjects: set[str]) -> np.ndarray:
        return mean_histogram(
            [scan for name, each in self._histograms.items() if name in subjects for scan in each]
        )

    @cached_property
    def _histograms(self) -> dict[str, list[np.ndarray]]:
        found: dict[str, list[np.ndarray]] = {}
        for scan in self._site.reader().each(self._site.scans):
            found.setdefault(scan.scan.subject, []).append(training_histogram([scan], self._settings))
        return found
