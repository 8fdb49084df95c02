"""A study's `ask` function, over NVFlare's tasks."""

import gc
import time
from collections.abc import Iterator, Mapping
from queue import Empty, SimpleQueue

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from fedlv.errors import UserError
from fedlv.federation.notification import notify
from fedlv.federation.shareables import ALIVE_TOPIC, pack_order, unpack
from fedlv.protocol.message import Message

_POLL_SECONDS = 0.25
_START_UP_SECONDS = 120  # a site that has never answered may still be loading torch
_RETURN_CODES = {code for name, code in vars(ReturnCode).items() if name.isupper()}


class Transport:
    """NVFlare returns a partial list without a word when a site is missing; this accounts for each."""

    def __init__(self, controller: Controller, fl_ctx: FLContext, abort: Signal, site_timeout: float) -> None:
        self._controller, self._fl_ctx, self._abort, self._timeout = controller, fl_ctx, abort, site_timeout
        engine = fl_ctx.get_engine()
        self.connected = [client.name for client in engine.get_clients()]
        self._last_heard = dict.fromkeys(self.connected, time.monotonic() + _START_UP_SECONDS)
        engine.register_aux_message_handler(topic=ALIVE_TOPIC, message_handle_func=self._note_life)

    def ask(self, messages: Mapping[str, Message]) -> Iterator[tuple[str, Message | str]]:
        """See `fedlv.study.roster.Ask`."""
        arrivals: SimpleQueue[tuple[str, Shareable]] = SimpleQueue()

        def arrived(client_task: ClientTask, fl_ctx: FLContext) -> None:
            arrivals.put((client_task.client.name, client_task.result))
            client_task.result = None

        yield from ((site, "is not connected") for site in messages if site not in self.connected)
        waiting = {
            site: Task(
                message.fields["task"].partition(".")[0], pack_order(message), result_received_cb=arrived
            )
            for site, message in messages.items()
            if site in self.connected
        }
        for site, task in waiting.items():
            self._controller.broadcast(task, self._fl_ctx, targets=[site], min_responses=1)
        if waiting:  # to NVFlare, no targets means all
            notify(waiting, self._fl_ctx)
        # NVFlare leaves old tasks, with their weights, in cycles that Python would seldom get round to.
        gc.collect()
        while waiting:
            if self._abort.triggered:
                raise UserError("The job was aborted.")
            # Noted before the queue is read, because an answer is queued before its task ends.
            ended = [site for site, task in waiting.items() if task.completion_status is not None]
            try:
                site, result = arrivals.get(timeout=_POLL_SECONDS)
            except Empty:
                yield from self._give_up(waiting, ended)
                continue
            if waiting.pop(site, None):
                self._last_heard[site] = time.monotonic()
                yield site, _answer_in(result)

    def _give_up(self, waiting: dict[str, Task], ended: list[str]) -> Iterator[tuple[str, str]]:
        for site in ended:
            yield site, f"was given up by NVFlare ({waiting.pop(site).completion_status.value})"
        for site in [site for site in waiting if time.monotonic() - self._last_heard[site] > self._timeout]:
            self._controller.cancel_task(waiting.pop(site))
            yield site, f"gave no sign of life for {self._timeout:g} s"

    def _note_life(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        self._last_heard[fl_ctx.get_peer_context().get_identity_name()] = time.monotonic()
        return make_reply(ReturnCode.OK)


def _answer_in(result: Shareable) -> Message | str:
    code = result.get_return_code()
    if code == ReturnCode.OK:
        return unpack(result)
    return f"failed with NVFlare's code {code if str(code) in _RETURN_CODES else 'unknown'}"
