"""Carrying a model's subsets into a study that starts from it, so that its test subjects stay new to it."""

from collections.abc import Mapping
from pathlib import Path

from fedlv.data.site import Site
from fedlv.data.splits import SUBSETS
from fedlv.files import write_json
from fedlv.hospital.enrolment import with_store
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.measures.exposure import Exposure
from fedlv.settings import Settings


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
