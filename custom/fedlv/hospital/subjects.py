"""A site's subjects as its records know them, by their hearts, and whether a mean would single out a few."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from fedlv.data.hearts import same_hearts, texture_of
from fedlv.data.scan import LabelledScan
from fedlv.data.site import Site
from fedlv.files import atomic_writer
from fedlv.hospital.state import SiteState

_EJECTION = "ED and ES"

# Each heart in a mean, with a digest of its scans and labels: a corrected label changes the mean too.
Cohort = Mapping[str, str]
# The same, with the names of the scores that can count the heart: [digest, names].
Members = Mapping[str, Sequence[Any]]
VERSION_LENGTH, UNKNOWN_VERSION = 20, "unknown"  # a digest of any other length is unknown too
_MAX_TRIES = 4096


@dataclass(frozen=True)
class Subject:
    """`version` changes with any scan or label. `measurable` names the means that can count this subject."""

    texture: np.ndarray
    version: str
    measurable: list[str]


def read_subjects(site: Site) -> dict[str, Subject]:
    """Each subject by name. This reads every scan."""
    textures: dict[str, np.ndarray] = {}
    parts: dict[str, list[tuple[bytes, str, set[str]]]] = {}
    for each in site.reader().each(site.scans):
        name, digest = each.scan.subject, _digest(each)
        if name not in textures:
            textures[name] = texture_of(each.voxels)
        parts.setdefault(name, []).append((digest, each.scan.phase, set(each.labelled)))
    subjects = {}
    for name, scans in parts.items():
        digests, phases, labelled = zip(*scans, strict=True)
        measurable = set().union(*labelled) | ({_EJECTION} if {"ED", "ES"} <= set(phases) else set())
        version = hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:VERSION_LENGTH]
        subjects[name] = Subject(textures[name], version, sorted(measurable))
    return subjects


def _digest(scan: LabelledScan) -> bytes:
    """Of everything about a scan that a mean depends on."""
    labelled = sorted((name, slices.tolist()) for name, slices in scan.labelled.items())
    is_ed, is_es = (scan.scan.phase == phase for phase in ("ED", "ES"))
    found = hashlib.sha256(repr((np.round(scan.spacing, 4).tolist(), is_ed, is_es, labelled)).encode())
    for array in (scan.voxels, scan.mask, scan.ignored):
        found.update(b"" if array is None else array.tobytes())
    return found.digest()


def read_hearts(site: Site) -> dict[str, np.ndarray]:
    """Each subject's texture. This reads one scan of each."""
    first = {scan.subject: scan for scan in reversed(site.scans)}
    return {each.scan.subject: texture_of(each.voxels) for each in site.reader().each(first.values())}


def keep_hearts(site: Site, state: SiteState) -> None:
    """Record whose hearts a study had."""
    hearts = read_hearts(site)
    with atomic_writer(state.hearts) as file:
        np.savez_compressed(file, *hearts.values(), subjects=list(hearts))


def kept_hearts(state: SiteState) -> dict[str, np.ndarray]:
    """That record. A study of an earlier release has none."""
    if not state.hearts.exists():
        return {}
    with np.load(state.hearts) as stored:
        return {name: stored[f"arr_{place}"] for place, name in enumerate(stored["subjects"].tolist())}


def matching_hearts(
    today: Mapping[str, np.ndarray], known: Mapping[str, np.ndarray]
) -> list[tuple[str, str]]:
    """The pairs of keys, one of `today` and one of `known`, whose textures show the same heart."""
    old, new = list(known), list(today)
    pairs = same_hearts([*known.values(), *today.values()], ["old"] * len(old) + ["new"] * len(new))
    return [(new[other - len(old)], old[one]) for one, other in pairs]


def recognise(
    subjects: Mapping[str, Subject], names: Mapping[str, str], textures: Mapping[str, np.ndarray]
) -> dict[str, str]:
    """The known heart of each subject that has one: by its texture or, failing that, by its name.

    `names` and `textures` are by heart.
    """
    found: dict[str, str] = {}
    by_name = {name.casefold(): heart for heart, name in names.items()}
    by_texture = matching_hearts({name: subject.texture for name, subject in subjects.items()}, textures)
    for name, heart in (*by_texture, *((name, by_name.get(name.casefold())) for name in subjects)):
        if heart and name not in found and heart not in found.values():
            found[name] = heart
    return found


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
