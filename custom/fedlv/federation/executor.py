"""The NVFlare executor: it translates tasks into a `Participant`'s methods, and errors into codes."""

import errno
import gc
import os
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from nvflare.apis.dxo import from_shareable
from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedlv.checkpoint import Weights
from fedlv.errors import UserError
from fedlv.federation.doorbell import Doorbell
from fedlv.federation.outbox import ALIVE_TOPIC, ORDER_KEY, Outbox
from fedlv.federation.places import SitePlace, kit_folder
from fedlv.hospital.enrolment import enrol, require_enough_subjects
from fedlv.hospital.participant import Participant
from fedlv.hospital.state import SiteState
from fedlv.launch.cores import thread_share
from fedlv.protocol.reports import Fault, SiteError
from fedlv.schema import Record
from fedlv.settings import Settings

_MIN_SIGN_OF_LIFE_SECONDS = 2.0
_SIGNS_OF_LIFE_PER_TIMEOUT = 10


class SiteExecutor(Executor):
    """Settings come with each task, and nothing here logs: NVFlare may stream a site's logs to the server."""

    def __init__(self) -> None:
        super().__init__()
        self._place: SitePlace | None = None
        self._participant: Participant | None = None
        self._abort = Signal()
        self._ended = threading.Event()
        self._doorbell = Doorbell()
        self._sign_of_life_seconds = _MIN_SIGN_OF_LIFE_SECONDS

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            threading.Thread(target=self._show_life, args=[fl_ctx.get_engine()], daemon=True).start()
            self._doorbell.connect(fl_ctx)
        elif event_type == EventType.BEFORE_PULL_TASK:
            self._doorbell.wait(fl_ctx)
        elif event_type in (EventType.ABOUT_TO_END_RUN, EventType.SWAP_OUT):
            self._ended.set()

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        self._abort = abort_signal
        try:
            task = from_shareable(shareable)
            order = task.get_meta_prop(ORDER_KEY)
            participant = self._participant or self._join(order, fl_ctx)
            report, change = self._perform(participant, task_name, task.data, order)
            return self._outbox().send(task_name, report, change)
        except Exception as error:
            _keep_detail(
                self._place.state.errors if self._place else kit_folder(fl_ctx) / "fedlv-errors.log", error
            )
            return self._outbox().send_fault(_fault_of(error))

    def _perform(
        self, participant: Participant, task: str, weights: Weights, order: dict[str, Any]
    ) -> tuple[Record, Weights | None]:
        match task:
            case "histogram":
                return participant.data.histogram(), None
            case "match":
                return participant.data.match(order["histogram"]), None
            case "train":
                return participant.train(
                    weights,
                    number=order["round"],
                    previous=order["previous"],
                    validate=order["validate"],
                    pooled=self._pooled(order),
                )
            case "validate":
                return participant.validate(weights, previous=order["previous"]), None
            case "fine_tune":
                return participant.fine_tune(
                    weights, previous=order["previous"], myocardium=order["myocardium"]
                ), None
            case "test":
                return participant.test(weights, myocardium=order["myocardium"]), None
        raise ValueError(f"unknown task {task}")

    def _join(self, order: dict[str, Any], fl_ctx: FLContext) -> Participant:
        try:
            settings = Settings.parse(order["settings"], source="The job")
            self._place = place = SitePlace.of(fl_ctx, settings.study)
        except UserError as error:
            raise SiteError(Fault.BAD_CONFIGURATION, str(error)) from None
        self._sign_of_life_seconds = max(
            _MIN_SIGN_OF_LIFE_SECONDS, settings.site_timeout / _SIGNS_OF_LIFE_PER_TIMEOUT
        )
        if place.kit and settings.workflow == "centralised":
            raise SiteError(
                Fault.SIMULATION_ONLY, "Centralised training pools scans, so it runs in simulation only."
            )
        if not place.kit and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(thread_share(settings))
        site = place.open()
        splits = enrol(site, place.state, settings)
        require_enough_subjects(site, splits)
        self._participant = Participant(
            fl_ctx.get_identity_name(),
            site,
            splits,
            place.state,
            settings,
            min_scored=site.config.privacy.min_scored_subjects,
            on_step=self._stop_if_aborted,
        )
        gc.freeze()  # or every full collection walks all of torch and MONAI
        return self._participant

    def _pooled(self, order: dict[str, Any]) -> list[SiteState]:
        """In a centralised simulation, the one site that trains reads its neighbours' slices too."""
        assert self._place
        if self._place.kit or order["settings"]["workflow"] != "centralised":
            return []
        return [SiteState(self._place.state.root.with_name(name)) for name in order["settings"]["sites"]]

    def _outbox(self) -> Outbox:
        return Outbox(self._place.state.ledger if self._place else None)

    def _stop_if_aborted(self) -> None:
        if self._abort.triggered:
            raise SiteError(Fault.ABORTED, "The job was aborted.")

    def _show_life(self, engine: Any) -> None:
        """Lets the server tell a slow site from a dead one."""
        while not self._ended.wait(self._sign_of_life_seconds):
            with engine.new_context() as fl_ctx:
                engine.send_aux_request(
                    targets=["server"],
                    topic=ALIVE_TOPIC,
                    request=Outbox.sign_of_life(),
                    timeout=0,
                    fl_ctx=fl_ctx,
                    optional=True,
                )


def _fault_of(error: Exception) -> Fault:
    if isinstance(error, SiteError):
        return error.fault
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Fault.DISK_FULL
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return Fault.OUT_OF_MEMORY
    return Fault.BAD_DATA if isinstance(error, UserError) else Fault.INTERNAL_ERROR


def _keep_detail(log: Path, error: Exception) -> None:
    detail = str(error) if isinstance(error, UserError) else "".join(traceback.format_exception(error))
    with suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", errors="backslashreplace") as file:
            file.write(f"{datetime.now(UTC).isoformat(timespec='seconds')} {detail}\n")
