"""A deployed site takes part only in a study that its administrator approved, with those very settings."""

from pathlib import Path
from typing import Any

from fedlv.data.config import Limits
from fedlv.files import read_json, write_json
from fedlv.hospital.outbox import Outbox
from fedlv.hospital.state import SiteState
from fedlv.methods import method_for
from fedlv.protocol.faults import Fault, SiteError
from fedlv.protocol.masks import is_masked
from fedlv.schema import Record
from fedlv.settings import Settings

_APPROVAL, _REQUEST = "approval.json", "request.json"


class _Decision(Record):
    settings: dict[str, Any]
    floors: Limits | None = None


def require_approval(state: SiteState, settings: Settings) -> None:
    """Refuse any other settings, and leave them as a request for `fedlv approve`."""
    changes = changes_since_approval(state, settings)
    if changes == []:
        return
    write_json(state.root / _REQUEST, settings.identity())
    cause = f"was approved with other settings: {'; '.join(changes)}" if changes else "is not approved"
    raise SiteError(Fault.NOT_APPROVED, f"The study {cause}. Run 'fedlv approve KIT {settings.study}'.")


def require_enough_sites(settings: Settings, limits: Limits) -> None:
    """Refuse a study that can never meet the site's floor on a sum."""
    floor, masked = limits.min_sites_in_sum, is_masked(settings)
    if method_for(settings).sends_weights and floor > (len(settings.sites) if masked else 1):
        cause = f"has {len(settings.sites)} sites" if masked else "masks no update"
        raise SiteError(Fault.TOO_FEW_SITES, f"This study {cause}, but min_sites_in_sum is {floor}.")


def changes_since_approval(state: SiteState, settings: Settings) -> list[str] | None:
    """How `settings` depart from the approved ones, or None if there is no approval."""
    approved = _stored(state.root / _APPROVAL)
    return settings.differences(approved.identity()) if approved else None


def approve(state: SiteState, settings: Settings, floors: Limits | None = None) -> None:
    """Replace any earlier approval of this study, and enter that in the ledger with the `floors` shown."""
    if changes_since_approval(state, settings) != []:
        Outbox(state.ledger).note("approved", _Decision(settings=settings.identity(), floors=floors))
        write_json(state.root / _APPROVAL, settings.identity())
    (state.root / _REQUEST).unlink(missing_ok=True)


def withdraw(state: SiteState) -> bool:
    """From its next order on, the site sends only `not_approved`. Returns whether there was an approval."""
    if approved := _stored(state.root / _APPROVAL):
        (state.root / _APPROVAL).unlink()
        Outbox(state.ledger).note("withdrawn", _Decision(settings=approved.identity()))
    return approved is not None


def requests(state_folder: Path) -> dict[str, Settings]:
    """The settings with which each study was last refused, by the study's name."""
    found = {path.parent.name: _stored(path) for path in sorted(state_folder.glob(f"*/{_REQUEST}"))}
    return {study: settings for study, settings in found.items() if settings}


def _stored(path: Path) -> Settings | None:
    return Settings.from_stored(read_json(path), source=path) if path.exists() else None
