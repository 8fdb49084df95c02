"""The NVFlare executor. It only translates: `SiteClient` does the work."""

import gc
import os
import threading
from functools import partial
from typing import Any

import torch
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FilterKey, FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.apis.utils.task_utils import apply_filters
from nvflare.private.privacy_manager import Scope

from fedlv.federation.places import kit_folder, site_place, thread_share
from fedlv.federation.transport import ALIVE_TOPIC, TaskListener, pack_report, unpack
from fedlv.hospital.client import SiteClient
from fedlv.hospital.state import SitePlace
from fedlv.protocol.orders import TrainingOrder
from fedlv.settings import Settings
from fedlv.weights import Weights

_MIN_SIGN_OF_LIFE_SECONDS = 2.0
_SIGNS_OF_LIFE_PER_TIMEOUT = 10


class SiteExecutor(Executor):
    """It takes no arguments: the study's settings come with each task, and the site's from its own files."""

    def __init__(self) -> None:
        super().__init__()
        self._client: SiteClient | None = None
        self._abort = Signal()
        self._ended = threading.Event()
        self._listener = TaskListener()
        self._sign_of_life_seconds = _MIN_SIGN_OF_LIFE_SECONDS

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        """Show signs of life while the job runs, and ask for a task only when one is ready."""
        if event_type == EventType.START_RUN:
            threading.Thread(target=self._show_life, args=[fl_ctx.get_engine()], daemon=True).start()
            self._listener.connect(fl_ctx)
        elif event_type == EventType.BEFORE_PULL_TASK:
            self._listener.wait(fl_ctx)
        elif event_type in (EventType.ABOUT_TO_END_RUN, EventType.SWAP_OUT):
            self._ended.set()

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        """Answer one order."""
        self._abort, first = abort_signal, self._client is None
        self._client = self._client or SiteClient(
            fl_ctx.get_identity_name(),
            lambda settings: self._settle(settings, fl_ctx),
            kit_folder(fl_ctx) / "fedlv-errors.log",
            lambda: self._abort.triggered,
        )
        answer = self._client.answer(unpack(shareable), partial(filtered, fl_ctx=fl_ctx))
        if first:
            gc.freeze()  # or every full collection walks all of torch and MONAI
        return pack_report(answer)

    def _settle(self, settings: Settings, fl_ctx: FLContext) -> SitePlace:
        self._sign_of_life_seconds = max(
            _MIN_SIGN_OF_LIFE_SECONDS, settings.site_timeout / _SIGNS_OF_LIFE_PER_TIMEOUT
        )
        place = site_place(fl_ctx, settings.study)
        if not place.kit and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(thread_share(settings))
        return place

    def _show_life(self, engine: Any) -> None:
        """An empty message, by which the server tells a slow site from a dead one."""
        while not self._ended.wait(self._sign_of_life_seconds):
            with engine.new_context() as fl_ctx:
                engine.send_aux_request(
                    targets=["server"],
                    topic=ALIVE_TOPIC,
                    request=Shareable(),
                    timeout=0,
                    fl_ctx=fl_ctx,
                    optional=True,
                )


def filtered(change: Weights, steps: int, fl_ctx: FLContext) -> Weights:
    """`change` after the site's and the job's filters, exactly as if it were sent unmasked."""
    update = DXO(DataKind.WEIGHT_DIFF, data=change, meta={MetaKey.NUM_STEPS_CURRENT_ROUND: steps})
    of_job = fl_ctx.get_prop(FLContextKey.RUNNER).task_result_filters
    result = apply_filters(
        Scope.TASK_RESULT_FILTERS_NAME,
        update.to_shareable(),
        fl_ctx,
        of_job,
        TrainingOrder.task,
        FilterKey.OUT,
    )
    return from_shareable(result).data
