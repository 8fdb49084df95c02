"""The NVFlare workflow."""

import gc
import logging
from pathlib import Path
from typing import Any

from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.signal import Signal

from fedlv.errors import UserError
from fedlv.federation.places import in_simulator, server_folder, start_folder
from fedlv.federation.transport import Transport
from fedlv.methods import method_for
from fedlv.migrations.study_settings import stored_job
from fedlv.settings import Settings
from fedlv.study.coordinator import Coordinator, conduct
from fedlv.study.record import StudyFolder, StudyRecord


class PersonalizedFedAvg(Controller):
    """Federated histogram matching, FedAvg and fine-tuning. `settings` override the defaults."""

    def __init__(
        self, settings: dict[str, Any], histogram_aggregator_id: str, weight_aggregator_id: str
    ) -> None:
        super().__init__(task_check_period=0.2)
        # FedJob exports an argument only if it is an attribute of the same name.
        self.settings = settings
        self.histogram_aggregator_id = histogram_aggregator_id
        self.weight_aggregator_id = weight_aggregator_id

    @staticmethod
    def run(study: Coordinator) -> None:
        """The paper's five steps, and the test."""
        study.collect_histograms()
        study.average_histograms()
        study.match()
        study.train()
        study.personalize()
        study.test()

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        """Run or resume the study, and end the job with the reason if it fails."""
        try:
            settings = Settings.parse(stored_job(self.settings), source="config_fed_server.json")
            folder = StudyFolder(server_folder(fl_ctx, settings.study))
            transport = Transport(self, fl_ctx, abort_signal, settings.site_timeout)
            if method_for(settings).pools_scans and not in_simulator(fl_ctx):
                raise UserError("Centralised training pools scans, so it runs in simulation only.")
            conduct(
                self.run,
                folder,
                settings.changed(sites=settings.sites or StudyRecord.sites_in(folder) or transport.connected),
                transport.ask,
                histograms=fl_ctx.get_engine().get_component(self.histogram_aggregator_id),
                weights=fl_ctx.get_engine().get_component(self.weight_aggregator_id),
                log=lambda line: self.log_info(fl_ctx, line),
                start=start_folder(fl_ctx),
            )
        except UserError as error:
            if not abort_signal.triggered:
                self.system_panic(str(error), fl_ctx)
            return
        if not in_simulator(fl_ctx):
            _offer_for_download(folder, fl_ctx)

    def start_controller(self, fl_ctx: FLContext) -> None:
        """NVFlare calls this first."""
        self.logger.setLevel(logging.INFO)  # the progress lines, however quiet NVFlare is told to be
        gc.freeze()  # or each of the transport's collections walks every imported module

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """Nothing is left to release."""

    def process_result_of_unknown_task(self, *late: Any, **named: Any) -> None:
        """A late answer from a site that was dropped."""


def _offer_for_download(folder: StudyFolder, fl_ctx: FLContext) -> None:
    """The console's download_job fetches the job's own folder, and the state folder is outside it."""
    job_folder = Path(fl_ctx.get_engine().get_workspace().get_run_dir(fl_ctx.get_job_id()))
    folder.copy_outputs(job_folder / "fedlv")
