"""A deployed site takes part only in a study that its administrator approved, with those very settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedlv.data.config import Limits
from fedlv.files import read_json, write_json
from fedlv.hospital.allowance import renew_spares
from fedlv.hospital.outbox import Outbox
from fedlv.hospital.state import SiteState
from fedlv.methods import method_for
from fedlv.protocol.faults import Fault, SiteError
from fedlv.protocol.masks import is_masked
from fedlv.schema import Record
from fedlv.settings import Settings

_APPROVAL, _REQUEST = "approval.json", "request.json"


@dataclass(frozen=True)
class Terms:
    """What an approval covers. `scope` is the job's choice among the site's sets of privacy filters."""

    settings: Settings
    scope: str = ""

    def stored(self) -> dict[str, Any]:
        """As JSON."""
        return self.settings.identity() | {"scope": self.scope}

    def differences(self, earlier: "Terms") -> list[str]:
        """How they depart from `earlier` ones, in words."""
        scope = f"the privacy scope was {earlier.scope!r} and is now {self.scope!r}"
        return self.settings.differences(earlier.settings.identity()) + [scope] * (
            self.scope != earlier.scope
        )


class _Decision(Record):
    settings: dict[str, Any]
    scope: str
    floors: Limits | None = None
    peers: Mapping[str, str] | None = None


def require_approval(state: SiteState, terms: Terms) -> None:
    """Refuse any other terms, and leave them as a request for `fedlv approve`."""
    changes = changes_since_approval(state, terms)
    if changes == []:
        return
    write_json(state.root / _REQUEST, terms.stored())
    cause = f"was approved with other settings: {'; '.join(changes)}" if changes else "is not approved"
    raise SiteError(Fault.NOT_APPROVED, f"The study {cause}. Run 'fedlv approve KIT {terms.settings.study}'.")


def require_enough_sites(settings: Settings, limits: Limits) -> None:
    """Refuse a study that can never meet the site's floor on a sum."""
    floor, masked = limits.min_sites_in_sum, is_masked(settings)
    if method_for(settings).sends_weights and floor > (len(settings.sites) if masked else 1):
        cause = f"has {len(settings.sites)} sites" if masked else "masks no update"
        raise SiteError(Fault.TOO_FEW_SITES, f"This study {cause}, but min_sites_in_sum is {floor}.")


def changes_since_approval(state: SiteState, terms: Terms) -> list[str] | None:
    """How `terms` depart from the approved ones, or None if there is no approval."""
    approved = _read(state.root / _APPROVAL)
    return terms.differences(approved) if approved else None


def approve(
    state: SiteState, terms: Terms, floors: Limits | None = None, peers: Mapping[str, str] | None = None
) -> None:
    """Replace any earlier approval of this study. The ledger gets it, with the `floors` and `peers` shown."""
    decision = _Decision(settings=terms.settings.identity(), scope=terms.scope, floors=floors, peers=peers)
    Outbox(state.ledger).note("approved", decision)
    write_json(state.root / _APPROVAL, terms.stored())
    renew_spares(state)
    (state.root / _REQUEST).unlink(missing_ok=True)


def withdraw(state: SiteState) -> bool:
    """From its next order on, the site sends only `not_approved`. Returns whether there was an approval."""
    if approved := _read(state.root / _APPROVAL):
        (state.root / _APPROVAL).unlink()
        decision = _Decision(settings=approved.settings.identity(), scope=approved.scope)
        Outbox(state.ledger).note("withdrawn", decision)
    return approved is not None


def requests(state_folder: Path) -> dict[str, Terms]:
    """The terms with which each study was last refused, by the study's name."""
    found = {path.parent.name: _read(path) for path in sorted(state_folder.glob(f"*/{_REQUEST}"))}
    return {study: terms for study, terms in found.items() if terms}


def _read(path: Path) -> Terms | None:
    if not path.exists():
        return None
    stored = read_json(path)
    scope = stored.pop("scope", "")
    return Terms(Settings.from_stored(stored, source=path), scope)
