"""Messages over NVFlare: in and out of its Shareable, and a study's `ask` function over its tasks.

The server tells a site when a task is ready, so that the site neither polls nor starts late.

NVFlare's clients only poll: the simulator's every half second, and a fast poll piles up threads.
"""

import gc
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from queue import Empty, SimpleQueue

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from fedlv.errors import UserError
from fedlv.protocol.message import Message

ALIVE_TOPIC = "fedlv.alive"
_FIELDS, _ARRAYS = "fedlv", "arrays"

_TOPIC = "fedlv.task_ready"
_PATIENCE_SECONDS = 5  # a notice can be lost, so a site that gets none asks all the same
_ABORT_CHECK_SECONDS = 0.25

_POLL_SECONDS = 0.25
_START_UP_SECONDS = 120  # a site that has never answered may still be loading torch
_RETURN_CODES = {code for name, code in vars(ReturnCode).items() if name.isupper()}


def pack_order(message: Message) -> Shareable:
    """The global weights, with the order in their meta."""
    return DXO(DataKind.WEIGHTS, data=message.arrays, meta={_FIELDS: message.fields}).to_shareable()


def pack_report(message: Message) -> Shareable:
    """Only an update is of a kind that a site's privacy filters touch: they would corrupt a histogram."""
    if not message.is_update:
        return DXO(
            DataKind.APP_DEFINED, data={_FIELDS: message.fields, _ARRAYS: message.arrays}
        ).to_shareable()
    meta = {_FIELDS: message.fields, MetaKey.NUM_STEPS_CURRENT_ROUND: message.fields["report"]["steps"]}
    return DXO(DataKind.WEIGHT_DIFF, data=message.arrays, meta=meta).to_shareable()


def unpack(shareable: Shareable) -> Message:
    """The reverse of both. Whatever is not a message of this protocol comes out as an empty one."""
    try:
        content = from_shareable(shareable)
        if content.data_kind == DataKind.APP_DEFINED:
            return Message(dict(content.data[_FIELDS]), dict(content.data[_ARRAYS]))
        return Message(
            dict(content.meta[_FIELDS]), dict(content.data), content.data_kind == DataKind.WEIGHT_DIFF
        )
    except (KeyError, TypeError, ValueError):
        return Message({})


def notify(sites: Iterable[str], fl_ctx: FLContext) -> None:
    """The server's end."""
    fl_ctx.get_engine().send_aux_request(
        targets=list(sites), topic=_TOPIC, request=Shareable(), timeout=0, fl_ctx=fl_ctx, optional=True
    )


class TaskListener:
    """A site's end. It starts as if notified, since the first task may be older than this process."""

    def __init__(self) -> None:
        self._ready = threading.Event()
        self._ready.set()

    def connect(self, fl_ctx: FLContext) -> None:
        """Start listening."""
        fl_ctx.get_engine().register_aux_message_handler(topic=_TOPIC, message_handle_func=self._hear)

    def wait(self, fl_ctx: FLContext) -> None:
        """Return when it is time to ask for a task."""
        for _ in range(round(_PATIENCE_SECONDS / _ABORT_CHECK_SECONDS)):
            if self._ready.wait(_ABORT_CHECK_SECONDS):
                self._ready.clear()
                return
            if fl_ctx.get_run_abort_signal().triggered:
                return

    def _hear(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        self._ready.set()
        return make_reply(ReturnCode.OK)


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
