"""The server tells a site that a task is ready, so that the site neither polls nor starts late.

NVFlare's clients only poll: the simulator's every half second, and a fast poll piles up threads.
"""

import threading
from collections.abc import Iterable

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply

_TOPIC = "fedlv.task_ready"
_PATIENCE_SECONDS = 5  # a notice can be lost, so a site that gets none asks all the same
_ABORT_CHECK_SECONDS = 0.25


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
