"""A site component that notes each request for a task, and has the site ask only when it is told to."""

from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent

from fedlv.federation import transport


class PollCounter(FLComponent):
    def __init__(self, folder):
        super().__init__()
        self._folder = Path(folder)
        transport._PATIENCE_SECONDS = 3600

    def handle_event(self, event_type, fl_ctx):
        if event_type == EventType.AFTER_PULL_TASK:
            with (self._folder / f"{fl_ctx.get_identity_name()}.polls").open("a") as polls:
                polls.write(".")
