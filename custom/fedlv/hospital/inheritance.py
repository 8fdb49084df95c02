"""Carrying a model's subsets into a new run that starts from it, so that its test subjects stay new to it."""

from pathlib import Path

from fedlv.data.site import Site
from fedlv.data.splits import SUBSETS, extend_splits
from fedlv.errors import UserError
from fedlv.files import write_json
from fedlv.hospital.enrolment import inherited_subsets, with_store
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.settings import Settings


def inherit_subsets(package: Path, site: Site, state: SiteState, settings: Settings) -> None:
    """Before `enrol`: subjects keep their subset for this model, so none that trained it is tested."""
    if state.histograms.exists():
        return
    description = Model.load(package).description
    seed = Settings.from_stored(
        description.provenance.get("settings"), source=package / "model.json"
    ).split_seed
    if seed != settings.split_seed:
        raise UserError(
            f"{package} was trained with split_seed {seed}, and its subjects keep their subsets. "
            f"Give --set split_seed={seed}."
        )
    roles = find_exposure(package, description, with_store(site, state)).roles
    subsets = {name: str(role) for name, role in roles.items() if role in SUBSETS}
    cautious = subsets | {name: "validation" for name, role in roles.items() if role == "unknown"}
    # Once the training subjects are known, the others at most validated, which beats having no test.
    if "train" not in subsets.values() or extend_splits(site.rows, seed, cautious)["test"]:
        subsets = cautious
    write_json(inherited_subsets(state), {"format_version": FORMAT_VERSION, "subsets": subsets})
    state.enrolment.unlink(missing_ok=True)  # splits drawn without them must not stand
