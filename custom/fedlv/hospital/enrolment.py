"""A site joins a study, or shows that it is unchanged since it joined."""

import shutil

from fedlv.data.checks import require_sound
from fedlv.data.site import Site
from fedlv.data.splits import Splits, split_subjects
from fedlv.files import read_json, write_json
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.protocol.reports import Fault, SiteError
from fedlv.settings import Settings


def require_enough_subjects(site: Site, splits: Splits) -> None:
    count, needed = len(splits["train"]), site.config.privacy.min_training_subjects
    if count < needed:
        raise SiteError(
            Fault.TOO_FEW_SUBJECTS,
            f"{site.folder}: {count} training subjects, but a site shares nothing from fewer than {needed}. "
            f"Add subjects: a random split needs {2 * needed - 1} in all.",
        )


def enrol(site: Site, state: SiteState, settings: Settings, *, checked: bool = False) -> Splits:
    """Check the data and fix the splits or, in a study under way, make sure that nothing has changed."""
    if not checked and (site.listing_problems or not state.enrolment.exists()):
        require_sound(site)
        checked = True
    enrolment = {
        "format_version": FORMAT_VERSION,
        "data": site.fingerprint(),
        "settings": settings.identity(),
    }
    stored = read_json(state.enrolment) if state.enrolment.exists() else None
    if stored and stored["data"] == enrolment["data"] and not settings.differences(stored["settings"]):
        return read_json(state.splits)["subjects"]
    if stored and state.histograms.exists():
        remedy = "Put that back, or start a new study in another folder."
        if changes := settings.differences(stored["settings"]):
            raise SiteError(Fault.SETTINGS_CHANGED, f"{state.root}: {'; '.join(changes)}. {remedy}")
        raise SiteError(
            Fault.DATA_CHANGED, f"{site.folder}: the data changed after this study began. {remedy}"
        )
    if not checked:
        require_sound(site)
    splits = split_subjects(site.scans, settings.split_seed)
    state.enrolment.unlink(missing_ok=True)
    shutil.rmtree(state.cache, ignore_errors=True)
    write_json(state.splits, {"format_version": FORMAT_VERSION, "subjects": splits})
    write_json(state.enrolment, enrolment)
    return splits
