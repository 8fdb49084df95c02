"""Carrying a model's subsets into a study that starts from it, so that its test subjects stay new to it."""

from pathlib import Path

from fedlv.data.site import Site
from fedlv.data.splits import SUBSETS, extend_splits
from fedlv.files import write_json
from fedlv.hospital.enrolment import with_store
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.settings import Settings


def inherit_subsets(
    package: Path, site: Site, state: SiteState, settings: Settings, *, only_if_traced: bool = False
) -> None:
    """Before `enrol`: subjects keep their subset for this model, so none that trained it is tested.

    With `only_if_traced`, a site whose training subjects cannot be told is left to its own split.
    """
    if state.histograms.exists():
        return
    description = Model.load(package).description
    roles = find_exposure(package, description, with_store(site, state)).roles
    subsets = {name: str(role) for name, role in roles.items() if role in SUBSETS}
    if only_if_traced and "train" not in subsets.values():
        return
    cautious = subsets | {name: "validation" for name, role in roles.items() if role == "unknown"}
    # Once the training subjects are known, the others at most validated, which beats having no test.
    if "train" not in subsets.values() or extend_splits(site.rows, settings.split_seed, cautious)["test"]:
        subsets = cautious
    write_json(state.inherited, {"format_version": FORMAT_VERSION, "subsets": subsets})
    state.enrolment.unlink(missing_ok=True)  # splits drawn without them must not stand
