"""A site's subjects as its records know them: by their hearts, whatever they are called today."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedlv.data.hearts import same_hearts, texture_of
from fedlv.data.scan import LabelledScan
from fedlv.data.site import Site
from fedlv.files import atomic_writer
from fedlv.hospital.differencing import VERSION_LENGTH
from fedlv.hospital.state import SiteState

_EJECTION = "ED and ES"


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
            textures[name] = texture_of(each.image)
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
    for array in (scan.image, scan.mask, scan.ignored):
        found.update(b"" if array is None else array.tobytes())
    return found.digest()


def read_hearts(site: Site) -> dict[str, np.ndarray]:
    """Each subject's texture. This reads one scan of each."""
    first = {scan.subject: scan for scan in reversed(site.scans)}
    return {each.scan.subject: texture_of(each.image) for each in site.reader().each(first.values())}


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
