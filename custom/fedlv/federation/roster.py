"""The server's side of each exchange: who is asked, who is waited for, and who has dropped out."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from fedlv.checkpoint import Weights
from fedlv.errors import UserError
from fedlv.federation.aggregators import RefusedError
from fedlv.federation.doorbell import ring
from fedlv.federation.outbox import ALIVE_TOPIC, FAULT_KEY, ORDER_KEY, REPORT_KEY
from fedlv.protocol.reports import REPORT_OF_TASK, Fault
from fedlv.settings import Settings

_POLL_SECONDS = 0.25
_START_UP_SECONDS = 120  # a site that has never answered may still be loading torch


@dataclass(frozen=True)
class Reply:
    site: str
    report: Any  # of the type that REPORT_OF_TASK gives
    change: Weights


class Roster:
    """NVFlare returns a partial list without a word when a site is missing; this never does."""

    def __init__(self, controller: Controller, fl_ctx: FLContext, abort: Signal, settings: Settings) -> None:
        self._controller, self._fl_ctx, self._abort, self._settings = controller, fl_ctx, abort, settings
        self.dropped: dict[str, str] = {}
        self._last_heard = dict.fromkeys(settings.sites, time.monotonic() + _START_UP_SECONDS)
        engine = fl_ctx.get_engine()
        engine.register_aux_message_handler(topic=ALIVE_TOPIC, message_handle_func=self._note_life)
        for site in sorted(set(settings.sites) - {client.name for client in engine.get_clients()}):
            self._drop(site, f"{site} is not connected")

    @property
    def present(self) -> list[str]:
        return [site for site in self._settings.sites if site not in self.dropped]

    def ask(
        self,
        task: str,
        weights: Weights | None = None,
        *,
        sites: Sequence[str] | None = None,
        previous: Mapping[str, int] | None = None,
        accept: Callable[[Reply], None] = lambda reply: None,
        **order: Any,
    ) -> dict[str, Any]:
        """Give `task` to `sites` (default: all present) and return their reports in name order.

        `accept` sees each reply as it comes, and may refuse it. A site that is refused, reports a
        fault or falls silent is dropped, which ends the study unless a quorum remains.
        """
        arrivals: SimpleQueue[tuple[str, Shareable]] = SimpleQueue()

        def arrived(client_task: ClientTask, fl_ctx: FLContext) -> None:
            arrivals.put((client_task.client.name, client_task.result))
            client_task.result = None

        waiting = {}
        for site in self.present if sites is None else [site for site in sites if site not in self.dropped]:
            own = {
                "settings": self._settings.model_dump(mode="json"),
                "previous": (previous or {}).get(site, 0),
            }
            content = DXO(DataKind.WEIGHTS, data=weights or {}, meta={ORDER_KEY: order | own})
            waiting[site] = Task(task, content.to_shareable(), result_received_cb=arrived)
            self._controller.broadcast(waiting[site], self._fl_ctx, targets=[site], min_responses=1)
        if waiting:  # to NVFlare, no targets means all
            ring(waiting, self._fl_ctx)
        # NVFlare leaves old tasks, with their weights, in cycles that Python would seldom get round to.
        gc.collect()
        reports = {}
        while waiting:
            if self._abort.triggered:
                raise UserError("The job was aborted.")
            try:
                site, result = arrivals.get(timeout=_POLL_SECONDS)
            except Empty:
                self._give_up_on_silent(waiting)
                continue
            if waiting.pop(site, None) is None:
                continue
            self._last_heard[site] = time.monotonic()
            try:
                reply = _read_reply(site, task, result)
                accept(reply)
                reports[site] = reply.report
            except RefusedError as refusal:
                self._drop(site, str(refusal))
        return dict(sorted(reports.items()))

    def _note_life(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        self._last_heard[fl_ctx.get_peer_context().get_identity_name()] = time.monotonic()
        return make_reply(ReturnCode.OK)

    def _give_up_on_silent(self, waiting: dict[str, Task]) -> None:
        timeout = self._settings.site_timeout
        for site in [site for site in waiting if time.monotonic() - self._last_heard[site] > timeout]:
            self._controller.cancel_task(waiting.pop(site))
            self._drop(site, f"{site} gave no sign of life for {timeout:g} s")

    def _drop(self, site: str, reason: str) -> None:
        self.dropped[site] = reason
        quorum = self._settings.quorum
        if len(self.present) < (quorum or len(self._settings.sites)):
            rule = f"Fewer than the quorum of {quorum} remain." if quorum else "Every site is required."
            raise UserError(f"{'; '.join(self.dropped.values())}. {rule}")
        self._controller.log_warning(self._fl_ctx, f"{reason}; going on without it.")


def _read_reply(site: str, task: str, result: Shareable) -> Reply:
    if (code := result.get_return_code()) != ReturnCode.OK:
        raise RefusedError(f"{site} failed with NVFlare's code {code}")
    try:
        content = from_shareable(result)
        if content.data_kind == DataKind.WEIGHT_DIFF:
            fields, change = content.meta, content.data
        else:
            fields, change = content.data, {}
        fault = Fault(fields[FAULT_KEY]) if FAULT_KEY in fields else None
        if not fault:
            return Reply(site, REPORT_OF_TASK[task].model_validate(fields[REPORT_KEY]), change)
    except (KeyError, TypeError, ValueError):
        raise RefusedError(f"{site} sent a malformed answer to '{task}'") from None
    raise RefusedError(f"{site} reported {fault}")
