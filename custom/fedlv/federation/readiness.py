"""A workflow that asks each site whether it is ready for a study, and trains nothing."""

from pathlib import Path
from typing import Any

from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.signal import Signal

from fedlv.errors import UserError
from fedlv.federation.places import server_folder
from fedlv.federation.transport import Transport
from fedlv.files import write_json
from fedlv.protocol.message import Message, RefusedError, order_message, read_report
from fedlv.protocol.orders import ReadinessOrder
from fedlv.settings import Settings
from fedlv.study.record import StudyFolder, StudyRecord

ANSWERS_FILE = "readiness.json"  # in the job's download: each site's report, or words for why there is none


class ReadinessCheck(Controller):
    """Sites are shown the very settings that the study would send, so they can approve those."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(task_check_period=0.2)
        self.settings = settings

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        """Ask every site once."""
        try:
            settings = Settings.parse(self.settings, source="config_fed_server.json")
            folder = StudyFolder(server_folder(fl_ctx, settings.study))
            transport = Transport(self, fl_ctx, abort_signal, settings.site_timeout)
            settings = StudyRecord.resume(folder, settings).settings
            message = order_message(ReadinessOrder(), settings, {})
            answers = {
                site: _read(each) for site, each in transport.ask(dict.fromkeys(settings.sites, message))
            }
        except UserError as error:
            self.system_panic(str(error), fl_ctx)
            return
        job_folder = fl_ctx.get_engine().get_workspace().get_run_dir(fl_ctx.get_job_id())
        write_json(Path(job_folder, ANSWERS_FILE), answers)

    def start_controller(self, fl_ctx: FLContext) -> None:
        """There is nothing to set up."""

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """Nothing is left to release."""

    def process_result_of_unknown_task(self, *late: Any, **named: Any) -> None:
        """A late answer from a site that was given up."""


def _read(answer: Message | str) -> dict[str, Any] | str:
    try:
        return (
            answer
            if isinstance(answer, str)
            else read_report(answer, ReadinessOrder()).model_dump(mode="json")
        )
    except RefusedError as refusal:
        return str(refusal)
