"""How much an approval lets the server ask: one model for each round, and one to be scored at the end.

Every score and update says a little about the site's patients, so their number is part of what was approved.
"""

from pydantic import BaseModel

from fedlv.checkpoint import Weights
from fedlv.files import read_json, write_json
from fedlv.hospital.state import SiteState
from fedlv.methods import method_for
from fedlv.protocol import orders
from fedlv.protocol.faults import Fault, SiteError
from fedlv.protocol.masks import premise_of
from fedlv.settings import Settings

SPARES = 2  # a study that resumes can bring other weights for a step, as when a site has dropped out of it
_REPEATS = 10  # of one round. More would let the server average away the noise of a site's privacy filter.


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
    used, digest = _read(state), premise_of(weights, None, None)[:32]
    match order:
        case orders.MatchOrder():
            step, allowed, digest = "matching", 1, premise_of({}, order.histogram, order.amplitude)[:32]
        case orders.TrainingOrder():
            step, allowed, digest = f"round {order.round}", 1, f"{digest} after {order.previous}"
            used.attempts[order.round] = used.attempts.get(order.round, 0) + 1
        case orders.ValidationOrder():  # sites that train together validate as they train
            step, allowed = f"validation of {method.rounds()}", 1 if method.simultaneous else method.rounds()
        case orders.FineTuningOrder() | orders.EvaluationOrder():
            step, allowed = f"end of {method.rounds()}", 1
        case _:
            return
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


def renew_spares(state: SiteState) -> None:
    """With each approval."""
    if state.allowance.exists():
        write_json(state.allowance, _Used(models=_read(state).models).model_dump())


def _read(state: SiteState) -> _Used:
    return _Used.model_validate(read_json(state.allowance) if state.allowance.exists() else {})
