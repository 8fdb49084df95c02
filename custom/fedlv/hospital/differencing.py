"""Whether one more mean would let the server work out a mean over fewer people than the site's floor."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

# Each heart in a mean, with a digest of its scans and labels: a corrected label changes the mean too.
Cohort = Mapping[str, str]
# The same, with the names of the scores that can count the heart: [digest, names].
Members = Mapping[str, Sequence[Any]]
VERSION_LENGTH, UNKNOWN_VERSION = 20, "unknown"  # a digest of any other length is unknown too
_MAX_TRIES = 4096


def exposes_few(members: Members, earlier: Sequence[Members], floor: int, *, scored: bool) -> bool:
    """Whether a subset's means would single anyone out. If it is `scored`, each score has its own hearts."""

    def cohort(of: Members, score: str | None) -> Cohort:
        return {heart: version for heart, (version, scores) in of.items() if score is None or score in scores}

    def at_worst(sent: Members) -> Members:
        """Where the earlier scans are unknown, the worst case is that hardly any has changed."""
        return {
            h: each if len(each[0]) == VERSION_LENGTH else members.get(h, each) for h, each in sent.items()
        }

    assumed = [at_worst(sent) for sent in earlier]
    if members in assumed and members not in earlier:
        return True
    scores = {score for _, names in members.values() for score in names} if scored else set()
    return any(
        isolates(cohort(members, score), [cohort(sent, score) for sent in assumed], floor)
        for score in (None, *scores)
        if len(cohort(members, score)) >= floor  # a smaller mean never leaves
    )


def isolates(cohort: Cohort, earlier: Sequence[Cohort], floor: int) -> bool:
    """Whether sums and differences of the `earlier` means and this one newly single out under `floor` hearts.

    >>> five = dict.fromkeys("abcde", "")
    >>> isolates(five | {"f": ""}, [five], floor=3), isolates(five, [five], floor=3)
    (True, False)
    """
    cohorts = [*earlier, cohort]
    # Hearts that are in exactly the same means can be singled out only together.
    groups: dict[tuple[bool, ...], set[str]] = defaultdict(set)
    for heart, version in {member for each in cohorts for member in each.items()}:
        groups[tuple(each.get(heart) == version for each in cohorts)].add(heart)
    membership, hearts = np.array(list(groups), float), list(groups.values())

    def cancels_but_for(spared: Sequence[int]) -> bool:
        rest = np.delete(membership, list(spared), axis=0)
        weights = np.linalg.lstsq(rest[:, :-1], rest[:, -1])[0]
        return bool(np.allclose(rest[:, :-1] @ weights, rest[:, -1], atol=1e-6))

    small = [number for number, group in enumerate(hearts) if len(group) < floor]
    if not earlier or cancels_but_for([]) or not cancels_but_for(small):
        return False
    choices = chain.from_iterable(combinations(small, count) for count in range(1, len(small) + 1))
    for spared in islice(choices, _MAX_TRIES):
        if len(set().union(*(hearts[number] for number in spared))) < floor and cancels_but_for(spared):
            return True
    return next(choices, None) is not None  # too tangled to clear
