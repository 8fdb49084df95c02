"""Tracing a model's training subjects in a site's data, from the package and the files beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedlv.data.site import Site
from fedlv.data.splits import SUBSETS
from fedlv.files import read_json
from fedlv.hospital.cohort import CohortFinder
from fedlv.hospital.state import SiteState
from fedlv.learning.package import Description
from fedlv.measures.exposure import Exposure, Role
from fedlv.settings import Settings

_ALONE = "alone"  # the method by which a model learns nothing from the other sites


@dataclass(frozen=True)
class _Trace:
    """What is left of one site that trained the model."""

    name: str
    roles: Mapping[str, Role]  # from its splits.json, by casefolded subject
    fingerprint: str | None
    histogram: Sequence[float] | None


def find_exposure(package: Path, description: Description, site: Site) -> Exposure:
    """All that the package and the files beside it tell. docs/evaluate.md lists the evidence."""
    provenance = description.provenance
    settings = Settings.from_stored(provenance.get("settings"), source=package / "model.json")
    traces = _traces(package.resolve(), description, settings)
    digests = [] if settings.method == _ALONE else provenance.get("cohorts", [])
    finder, folder = CohortFinder(site, settings), site.folder.resolve().name.casefold()

    def by_training(training: set[str]) -> dict[str, Role]:
        seen = finder.maybe_seen(training) if training else set()
        return {subject: "train" if subject in training else "unknown" for subject in seen}

    fingerprint = site.fingerprint() if any(trace.fingerprint for trace in traces) else ""
    if unchanged := [trace for trace in traces if trace.fingerprint == fingerprint]:
        traces, digests = unchanged, []
    sure: dict[str, Role] = {}
    likely: dict[str, Role] = {}
    for trace in traces:
        named = _by_name(trace, site)
        training = finder.by_histogram(trace.histogram) if trace.histogram and not unchanged else set()
        if training and any(named.get(subject) != "train" for subject in training):
            sure |= by_training(training)
        elif named and (unchanged or training or trace.name.casefold() == folder):
            sure |= named
        else:  # another hospital may number its patients in the same way
            likely |= {subject: "unknown" for subject, role in named.items() if role != "test"}
            if trace.histogram and not unchanged:
                likely |= dict.fromkeys(finder.by_resemblance(trace.histogram), "unknown")
    if digests and not sure:
        sure = by_training(finder.by_digest(digests))
    rest: Role = "unseen"
    if not sure and any(trace.name.casefold() == folder for trace in traces):
        rest = "unknown"
    elif not (sure or digests or (traces and all(trace.histogram for trace in traces))):
        rest = "unchecked"
    return Exposure({subject: (likely | sure).get(subject, rest) for subject in site.subjects})


def _by_name(trace: _Trace, site: Site) -> dict[str, Role]:
    """The stored role of each subject. Of two that fedlv 0.1.0 gave one patient, the more exposed counts."""
    stored = [
        (row.subject, trace.roles[name.casefold()])
        for row in site.rows
        for name in (row.subject, *(row.stored_as or ())[:1])
        if name.casefold() in trace.roles
    ]
    return dict(sorted(stored, key=lambda pair: -SUBSETS.index(pair[1])))


def _traces(package: Path, description: Description, settings: Settings) -> list[_Trace]:
    provenance = description.provenance
    own = provenance.get("site")
    run = package.parent.parent.parent if own else package.parent  # RUN/sites/SITE/model or RUN/global
    results = read_json(run / "results.json") if (run / "results.json").is_file() else {}
    same_study = "histograms" in results and not settings.differences(results["settings"])
    histograms = results["histograms"]["before"] if same_study else {}
    names = [] if settings.method == _ALONE else provenance.get("sites", settings.sites)
    states = {name: SiteState(run / "sites" / name) for name in names}
    if own:
        states[own] = SiteState(package.parent)
        histograms[own] = description.preprocessing.site_histogram or histograms.get(own)
    return [_read_trace(name, state, settings, histograms.get(name)) for name, state in states.items()]


def _read_trace(name: str, state: SiteState, settings: Settings, histogram: Sequence[float] | None) -> _Trace:
    enrolment = read_json(state.enrolment) if state.enrolment.is_file() and state.splits.is_file() else None
    if not enrolment or settings.differences(enrolment["settings"]):  # another study's files prove nothing
        return _Trace(name, {}, None, histogram)
    splits = read_json(state.splits)["subjects"]
    roles = {subject.casefold(): subset for subset, subjects in splits.items() for subject in subjects}
    if state.histograms.is_file():
        histogram = read_json(state.histograms)["before"]
    return _Trace(name, roles, enrolment["data"], histogram)
