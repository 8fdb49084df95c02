"""`approve`, at a hospital."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import typer

from fedlv.data.config import Limits
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.files import read_json
from fedlv.hospital.approval import (
    SPARES,
    Terms,
    approve,
    changes_since_approval,
    requests,
    require_enough_sites,
    withdraw,
)
from fedlv.hospital.credentials import Credentials, fingerprint
from fedlv.hospital.ownership import claim_state
from fedlv.hospital.state import SiteState
from fedlv.launch.bundle import staged_terms
from fedlv.launch.certificates import Certificates, staged_certificates
from fedlv.launch.kit import Kit
from fedlv.methods import method_for
from fedlv.protocol.secure_aggregation import is_masked, shares_histogram, threshold_for
from fedlv.settings import NAME_PATTERN, Settings


def approve_study(
    folder: Path, study: str | None, *, yes: bool, withdrawing: bool, new_keys: Collection[str] = ()
) -> None:
    """Show a study and ask for its approval, or withdraw that. `study` is a name or a staged job's folder."""
    kit = Kit(folder)
    site, config = kit.party, kit.config
    if not (config and config.data):
        raise UserError(f"{folder}: not a site's kit with fedlv's settings. Run 'fedlv kit --data' first.")
    if withdrawing:
        _withdraw(config.state, study)
        return
    claim_state(config.state, site, config.data)
    terms, credentials = _terms_of(config.state, study), kit.credentials(config.state)
    settings = terms.settings
    if site not in settings.sites:
        raise UserError(
            f"The study '{settings.study}' is not for {site}. Ask the coordinator for this site's job."
        )
    state = SiteState(config.state / settings.study)
    floors = open_site(config.data).config.under(config).privacy
    require_enough_sites(settings, floors)
    certificates = staged_certificates(Path(study)) if study else {}
    peers = _peers(credentials, settings, site, certificates, new_keys)
    print(describe(terms, site, floors, peers))
    if config.repeatable:
        print(
            "\nTHIS KIT IS REPEATABLE. The coordinator can choose its batches, and so undo the masking."
            f"\nRemove 'repeatable' from {kit.config_file}."
        )
    if kit.allows_code:
        print(
            "\nTHIS KIT ACCEPTS CODE. A job with code can send anything, whatever is approved here."
            "\nRun 'fedlv kit' without --allow-code to refuse such jobs."
        )
    if changes := changes_since_approval(state, terms):
        print(f"\nSince it was last approved: {'; '.join(changes)}.")
    if not (yes or typer.confirm("\nApprove this study?")):
        raise UserError("Nothing was approved.")
    credentials.pin({name: key for name, key in peers.items() if key and name in certificates})
    approve(state, terms, floors, {name: key for name, key in peers.items() if key})
    print(f"Approved '{settings.study}'. It is entered in {state.ledger}.")


def describe(terms: Terms, site: str, limits: Limits, peers: Mapping[str, str | None]) -> str:
    """All that an approval stands for, in plain words. `peers` has the fingerprints that are known."""
    settings, method = terms.settings, method_for(terms.settings)
    values = {key: value for key, value in settings.identity().items() if key not in ("study", "sites")}
    values["privacy scope"] = repr(terms.scope) if terms.scope else "this site's default"
    masked, fewest = is_masked(settings), threshold_for(settings, [limits.min_sites_in_sum])
    leaving = [
        "counts of subjects, scans and slices, which structures are labelled, and whether papillary muscles"
        "\n    count as cavity",
        "mean losses; the means and spreads of scores, of volume errors, and of their differences between"
        "\n    the global and this site's model; never one patient's",
        "the scanners' vendors and field strengths, and the mean and spread of voxel sizes",
        "this site's release, its certificate, and a fixed word for any fault",
    ]
    if shares_histogram(settings):
        leaving.append(f"16 numbers on the training scans' grey levels{', masked' * masked}")
    if method.sends_weights:
        leaving.append(f"each round, the change in the model's weights: {_masking(masked, fewest)}")
    floors = [
        f"an update needs {limits.min_steps_in_update} training steps",
        *[f"a sum needs {fewest} sites"] * masked,
        f"anything needs {limits.min_training_subjects} training subjects",
        f"a score needs {limits.min_scored_subjects} subjects",
        f"the server may send {method.rounds()} models to train, 1 to validate, 1 to test and {SPARES} more",
    ]
    unknown = (
        "NOT KNOWN. The first key that the server shows is pinned, so the root's holder could pose as it."
    )
    sections = {
        "Settings (only the quorum and site_timeout may change later)": [
            f"{k}: {v}" for k, v in values.items()
        ],
        f"What leaves {site} (no image, label, name or path does)": leaving,
        "This site's limits in this study": floors,
    }
    if masked or any(peers.values()):
        sections["The other sites' keys. Compare each with what that hospital itself told you"] = [
            f"{name}: {key or unknown}" for name, key in peers.items()
        ]
    heading = f"Study: {settings.study}\nOther sites: {', '.join(peers) or 'none'}"
    return "\n\n".join([heading, *("\n  ".join([f"{title}:", *lines]) for title, lines in sections.items())])


def _masking(masked: bool, fewest: int) -> str:
    if not masked:
        return "NOT MASKED.\n    The server sees this site's own change."
    pair = " In a sum of two, the other site can work out this one's." if fewest == 2 else ""
    return f"MASKED.\n    The server learns only a sum over {fewest} or more sites.{pair}"


def _peers(
    credentials: Credentials,
    settings: Settings,
    site: str,
    certificates: Certificates,
    new_keys: Collection[str],
) -> dict[str, str | None]:
    """The fingerprint that each other site's key must have once the study is approved, if it is known."""
    if credentials.server_name in settings.sites:
        raise UserError(
            f"The study counts the server, {credentials.server_name}, as a site. It would mask nothing."
        )
    pinned = credentials.pinned()
    for name in new_keys:
        if (
            name == site
            or name not in certificates
            or pinned.pop(name, None) == fingerprint(certificates[name])
        ):
            raise UserError(
                f"--new-key {name}: the job carries no new key of such a peer. Ask the coordinator to "
                "build it again with --certificates, and give its folder."
            )
    pinned[site] = fingerprint(credentials.certificate)
    for name in sorted(certificates.keys() & settings.sites):
        if problem := credentials.problem_with(name, certificates[name]):
            raise UserError(f"The job cannot be approved for {name}: {problem}. Tell the coordinator.")
        if pinned.setdefault(name, given := fingerprint(certificates[name])) != given:
            remedy = f"Ask {name} itself whether it has a new key, and only then add --new-key {name}."
            raise UserError(
                f"The job gives {name} the key {given}, but it has been {pinned[name]}. "
                + ("Tell the coordinator and the other hospitals." if name == site else remedy)
            )
    return {name: pinned.get(name) for name in settings.sites if name != site}


def _terms_of(state_folder: Path, study: str | None) -> Terms:
    waiting = requests(state_folder)
    if study and Path(study, "meta.json").is_file():
        terms = staged_terms(Path(study))
        state = SiteState(state_folder / terms.settings.study)
        if not state.begun:
            return terms
        # As on the server, a study under way keeps the defaults that it began with.
        return replace(terms, settings=terms.settings.resuming(read_json(state.enrolment)["settings"], ()))
    if study in waiting or (study is None and len(waiting) == 1):
        return waiting[study or next(iter(waiting))]
    raise UserError(
        f"Studies that have asked this site: {', '.join(waiting) or 'none'}. "
        "Give one of these names, or the folder of a job from 'fedlv build'."
    )


def _withdraw(state_folder: Path, study: str | None) -> None:
    name = staged_terms(Path(study)).settings.study if study and Path(study, "meta.json").is_file() else study
    if not (name and re.match(NAME_PATTERN, name) and withdraw(SiteState(state_folder / name))):
        raise UserError("Give the name of a study that this site has approved.")
    print(f"Withdrew the approval of '{name}'. A task that has begun is still finished and sent.")
