"""A deployed site takes part only in a study that its administrator approved, with those very settings.

Every score and update says a little about the site's patients, so their number is part of what was approved.
The allowance is one matching, one model to train in each round, those that the method validates, and one to
be fine-tuned and tested at the end.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedlv.data.config import Limits
from fedlv.files import read_json, write_json
from fedlv.hospital.outbox import Outbox
from fedlv.hospital.state import SiteState
from fedlv.methods import method_for
from fedlv.protocol import orders
from fedlv.protocol.reports import Fault, SiteError
from fedlv.protocol.secure_aggregation import is_masked, premise_of
from fedlv.schema import Record
from fedlv.settings import Settings
from fedlv.weights import Weights

_APPROVAL, _REQUEST = "approval.json", "request.json"

SPARES = 2  # a study that resumes can bring other weights for a step, as when a site has dropped out of it
_REPEATS = 10  # of one round. More would let the server average away the noise of a site's privacy filter.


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


class _LedgerNote(Record):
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
    decision = _LedgerNote(settings=terms.settings.identity(), scope=terms.scope, floors=floors, peers=peers)
    Outbox(state.ledger).note("approved", decision)
    write_json(state.root / _APPROVAL, terms.stored())
    renew_spares(state)
    (state.root / _REQUEST).unlink(missing_ok=True)


def withdraw(state: SiteState) -> bool:
    """From its next order on, the site sends only `not_approved`. Returns whether there was an approval."""
    if approved := _read(state.root / _APPROVAL):
        (state.root / _APPROVAL).unlink()
        decision = _LedgerNote(settings=approved.settings.identity(), scope=approved.scope)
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


class _Used(BaseModel):
    models: dict[str, list[str]] = {}  # the weights' digests, by step
    spares: int = 0
    attempts: dict[int, int] = {}  # by round


def spend_allowance(state: SiteState, settings: Settings, order: orders.Order, weights: Weights) -> None:
    """Count the `weights` against their step of the study, or refuse. The same ones again cost no spare."""
    method = method_for(settings)
    if isinstance(order, orders.TrainingOrder | orders.KeyOrder) and order.round > method.rounds():
        raise SiteError(
            Fault.BEYOND_APPROVAL, f"The server asked for round {order.round} of {method.rounds()}."
        )
    match order:
        case orders.MatchOrder():
            step, allowed = "matching", 1
        case orders.TrainingOrder():
            step, allowed = f"round {order.round}", 1
        case orders.ValidationOrder():  # sites that train together validate as they train
            step, allowed = f"validation of {method.rounds()}", 1 if method.simultaneous else method.rounds()
        case orders.FineTuningOrder() | orders.EvaluationOrder():
            step, allowed = f"end of {method.rounds()}", 1
        case _:
            return
    used, digest = _used(state), _digest_of(order, weights)
    if isinstance(order, orders.TrainingOrder):
        used.attempts[order.round] = used.attempts.get(order.round, 0) + 1
    if digest not in (models := used.models.setdefault(step, [])):
        used.spares += len(models) >= allowed
        models.append(digest)
    if used.spares > SPARES or max(used.attempts.values(), default=0) > _REPEATS:
        raise SiteError(
            Fault.BEYOND_APPROVAL,
            f"The server asked for more than the study needs, now in '{order.task}'. Ask the coordinator "
            f"why. Approving the study again allows {SPARES} more models.",
        )
    write_json(state.allowance, used.model_dump())


def _digest_of(order: orders.Order, weights: Weights) -> str:
    if isinstance(order, orders.MatchOrder):
        return premise_of({}, order.histogram, order.amplitude)[:32]
    digest = premise_of(weights, None, None)[:32]
    return f"{digest} after {order.previous}" if isinstance(order, orders.TrainingOrder) else digest


def renew_spares(state: SiteState) -> None:
    """Give the study its `SPARES` and its repeats again, as each approval does."""
    if state.allowance.exists():
        write_json(state.allowance, _Used(models=_used(state).models).model_dump())


def _used(state: SiteState) -> _Used:
    return _Used.model_validate(read_json(state.allowance) if state.allowance.exists() else {})
