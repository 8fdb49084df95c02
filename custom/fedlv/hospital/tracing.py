"""Who trained a model, from the records that sites keep beside it. The package itself cannot say.

A study that starts from the model takes over its subsets, so that its test subjects stay new to it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from fedlv.data.site import Site
from fedlv.data.splits import ROLES, SUBSETS, Exposure, Role
from fedlv.files import read_json, write_json
from fedlv.hospital.enrolment import with_store
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.subjects import kept_hearts, matching_hearts, read_hearts
from fedlv.learning.package import Description, Model
from fedlv.settings import Settings

_ALONE = "alone"  # the method by which a model learns nothing from the other sites
_Hearts = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class _SiteRecord:
    """One site's record of the study. It is not `whole` if the model had learnt from others before it."""

    roles: Mapping[str, Role]  # by casefolded subject
    fingerprint: str
    hearts: _Hearts
    whole: bool

    def by_name(self, site: Site) -> dict[str, Role]:
        """Of two subjects that fedlv 0.1.0 made of one patient, the more exposed counts."""
        return _most_exposed(
            [
                (row.subject, self.roles[name.casefold()])
                for row in site.rows
                for name in (row.subject, *(row.stored_as or ())[:1])
                if name.casefold() in self.roles
            ]
        )

    def by_heart(self, today: Callable[[], _Hearts]) -> dict[str, Role]:
        """The subjects whose scans it had, whatever they are called now."""
        pairs = matching_hearts(today(), self.hearts) if self.hearts else []
        return _most_exposed([(now, self.roles[then.casefold()]) for now, then in pairs])


def find_exposure(package: Path, description: Description, site: Site, name: str | None = None) -> Exposure:
    """What each subject was to the model. `name` is the site's, if that is not its folder's."""
    records = _records(package.resolve(), description)
    name, today = (name or site.folder.resolve().name).casefold(), cache(lambda: read_hearts(site))
    fingerprint = site.fingerprint() if any(records.values()) else ""
    if unchanged := [each for each in records.values() if each and each.fingerprint == fingerprint]:
        roles = unchanged[0].by_name(site)
        return Exposure({subject: roles.get(subject, "unchecked") for subject in site.subjects})
    sure: dict[str, Role] = {}
    doubtful: dict[str, Role] = {}
    checked = all(record and record.hearts and record.whole for record in records.values())
    for owner, record in records.items():
        if not record:
            doubtful |= dict.fromkeys(site.subjects if owner == name and "" not in records else (), "unknown")
            continue
        named, recognised = record.by_name(site), record.by_heart(today)
        if recognised or (owner == name and named and not record.hearts):
            sure |= named | recognised
            # Without their hearts, a subject who has left cannot be told from one who was renamed.
            checked |= record.whole and bool(record.hearts or len(named) == len(record.roles))
        elif owner == name and not record.hearts:
            doubtful |= dict.fromkeys(site.subjects, "unknown")
        elif owner == name or not record.hearts:  # another hospital may number its patients in the same way
            doubtful |= {subject: "unknown" for subject, role in named.items() if role != "test"}
    rest: Role = "unseen" if records and checked else "unchecked"
    return Exposure({subject: (doubtful | sure).get(subject, rest) for subject in site.subjects})


def _most_exposed(roles: list[tuple[str, Role]]) -> dict[str, Role]:
    return dict(sorted(roles, key=lambda pair: -list(ROLES).index(pair[1])))


def _records(package: Path, description: Description) -> dict[str, _SiteRecord | None]:
    """By casefolded name, each site that trained the model, with its record if that is here."""
    provenance = description.provenance
    settings = Settings.from_stored(provenance.get("settings"), source=package / "model.json")
    own = provenance.get("site")
    run = package.parent.parent.parent if own else package.parent  # RUN/sites/SITE/model or RUN/global
    names = [] if settings.method == _ALONE else provenance.get("sites", settings.sites)
    folders = {name: run / "sites" / name for name in names}
    if own or SiteState(package.parent).enrolment.is_file():  # in the site's own folder of the study
        folders[own or ""] = package.parent
    return {name.casefold(): _read_record(SiteState(folder), settings) for name, folder in folders.items()}


def _read_record(state: SiteState, settings: Settings) -> _SiteRecord | None:
    enrolment = read_json(state.enrolment) if state.enrolment.is_file() and state.splits.is_file() else None
    if not enrolment or settings.changed(rounds=enrolment["settings"]["rounds"]).differences(
        enrolment["settings"]
    ):
        return None  # another study's files prove nothing
    splits, doubts = read_json(state.splits)["subjects"], state.inherited_doubts()
    roles = {subject.casefold(): subset for subset, subjects in splits.items() for subject in subjects}
    roles |= {subject.casefold(): doubts[subject] for subject in doubts.keys() & splits["test"]}
    whole = not (settings.start_from or state.inherited.exists())
    return _SiteRecord(roles, enrolment["data"], kept_hearts(state), whole)


def inherit_subsets(package: Path, name: str, site: Site, state: SiteState, settings: Settings) -> None:
    """Before `enrol`: subjects keep their subset for this model, so none that trained it is tested.

    A site that has no record of the model draws its split, and its report says that the test is in doubt.
    """
    if state.histograms.exists():
        return
    exposure = find_exposure(package, Model.load(package).description, with_store(site, state), name)
    subsets = {subject: str(role) for subject, role in exposure.roles.items() if role in SUBSETS}
    cautious = subsets | {
        subject: "validation" for subject, role in exposure.roles.items() if role == "unknown"
    }
    if "train" in subsets.values() and site.split(settings.split_seed, cautious)["test"]:
        subsets = cautious
    record_inheritance(state, exposure, subsets)
    state.enrolment.unlink(missing_ok=True)  # splits drawn without them must not stand


def record_inheritance(state: SiteState, exposure: Exposure, subsets: Mapping[str, str]) -> None:
    """Note the `subsets` that an earlier model fixes, and of whom it is not known what they were to it."""
    doubts = {subject: role for subject, role in exposure.roles.items() if role in ("unknown", "unchecked")}
    write_json(state.inherited, {"format_version": FORMAT_VERSION, "subsets": subsets, "doubts": doubts})
