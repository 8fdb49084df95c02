"""`approve`, at a hospital."""

import re
from pathlib import Path

import typer

from fedlv.data.config import Limits
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.files import read_json
from fedlv.hospital.approval import approve, changes_since_approval, requests, require_enough_sites, withdraw
from fedlv.hospital.folders import claim_state
from fedlv.hospital.state import SiteState
from fedlv.launch.bundle import staged_settings
from fedlv.launch.kit import Kit
from fedlv.methods import method_for
from fedlv.protocol.masks import is_masked, threshold_for
from fedlv.settings import NAME_PATTERN, Settings


def approve_study(folder: Path, study: str | None, *, yes: bool, withdrawing: bool) -> None:
    """Show a study and ask for its approval, or withdraw that. `study` is a name or a staged job's folder."""
    kit = Kit(folder)
    site, config = kit.party, kit.config
    if not (config and config.data):
        raise UserError(f"{folder}: not a site's kit with fedlv's settings. Run 'fedlv kit --data' first.")
    if withdrawing:
        _withdraw(config.state, study)
        return
    claim_state(config.state, site, config.data)
    settings = _settings_of(config.state, study)
    if site not in settings.sites:
        raise UserError(
            f"The study '{settings.study}' is not for {site}. Ask the coordinator for this site's job."
        )
    state = SiteState(config.state / settings.study)
    floors = open_site(config.data).config.under(config).privacy
    require_enough_sites(settings, floors)
    print(describe(settings, site, floors))
    if kit.allows_code:
        print(
            "\nTHIS KIT ACCEPTS CODE. A job with code can send anything, whatever is approved here."
            "\nRun 'fedlv kit' without --allow-code to refuse such jobs."
        )
    if changes := changes_since_approval(state, settings):
        print(f"\nSince it was last approved: {'; '.join(changes)}.")
    if not (yes or typer.confirm("\nApprove this study?")):
        raise UserError("Nothing was approved.")
    approve(state, settings, floors)
    print(f"Approved '{settings.study}'. It is entered in {state.ledger}.")


def describe(settings: Settings, site: str, limits: Limits) -> str:
    """All that an approval stands for, in plain words."""
    method, others = method_for(settings), [name for name in settings.sites if name != site]
    values = {key: value for key, value in settings.identity().items() if key not in ("study", "sites")}
    leaving = [
        "the mean grey-level histogram of the training scans, before and after matching",
        *(["the mean Fourier amplitude of the training scans"] if method.shares_amplitude else []),
        "counts of subjects, scans and slices, and which structures are labelled",
        "mean losses, and the means and spreads of scores and volume errors; never one patient's",
        "the scanners' vendors and field strengths, and the mean and spread of voxel sizes",
        "this site's release, its certificate, and a fixed word for any fault",
    ]
    if method.sends_weights:
        leaving.append(f"each round, the change in the model's weights: {_masking(settings, limits)}")
    floors = (
        f"an update needs {limits.min_steps_in_update} training steps",
        f"a sum needs {limits.min_sites_in_sum} site(s)",
        f"anything needs {limits.min_training_subjects} training subjects",
        f"a score needs {limits.min_scored_subjects} subjects",
    )
    sections = {
        "Settings (only the quorum and site_timeout may change later)": [
            f"{k}: {v}" for k, v in values.items()
        ],
        f"What leaves {site} (no image, label, name or path does)": leaving,
        "This site's floors, from fedlv.yaml and site.yaml": floors,
    }
    heading = f"Study: {settings.study}\nOther sites: {', '.join(others) or 'none'}"
    return "\n\n".join([heading, *("\n  ".join([f"{title}:", *lines]) for title, lines in sections.items())])


def _masking(settings: Settings, limits: Limits) -> str:
    if not is_masked(settings):
        return "NOT MASKED.\n    The server sees this site's own change."
    fewest = threshold_for(settings, [limits.min_sites_in_sum])
    pair = " In a sum of two, the other site can work out this one's." if fewest == 2 else ""
    return f"MASKED.\n    The server learns only a sum over {fewest} or more sites.{pair}"


def _settings_of(state_folder: Path, study: str | None) -> Settings:
    waiting = requests(state_folder)
    if study and Path(study, "meta.json").is_file():
        settings = staged_settings(Path(study))
        state = SiteState(state_folder / settings.study)
        # As on the server, a study under way keeps the defaults that it began with.
        return settings.resuming(read_json(state.enrolment)["settings"], ()) if state.begun else settings
    if study in waiting or (study is None and len(waiting) == 1):
        return waiting[study or next(iter(waiting))]
    raise UserError(
        f"Studies that have asked this site: {', '.join(waiting) or 'none'}. "
        "Give one of these names, or the folder of a job from 'fedlv build'."
    )


def _withdraw(state_folder: Path, study: str | None) -> None:
    name = staged_settings(Path(study)).study if study and Path(study, "meta.json").is_file() else study
    if not (name and re.match(NAME_PATTERN, name) and withdraw(SiteState(state_folder / name))):
        raise UserError("Give the name of a study that this site has approved.")
    print(f"Withdrew the approval of '{name}'. A task that has begun is still finished and sent.")
