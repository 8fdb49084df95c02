"""The NVFlare workflow: histogram, matching, FedAvg, fine-tuning and testing."""

import gc
import logging
import shutil
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.fuel.utils.buffer_list import ConsumableBufferList

from fedlv.errors import UserError
from fedlv.federation.places import in_simulator, server_folder
from fedlv.federation.roster import Reply, Roster
from fedlv.files import exclusive, write_json
from fedlv.learning.network import build_network, get_weights, local_layer_names
from fedlv.learning.package import Model, preprocessing_for
from fedlv.measures.means import DiceScores
from fedlv.settings import Settings
from fedlv.study.monitor import Monitor
from fedlv.study.record import Round, Study, StudyFolder


class PersonalizedFedAvg(Controller):
    def __init__(
        self, settings: dict[str, Any], histogram_aggregator_id: str, weight_aggregator_id: str
    ) -> None:
        super().__init__(task_check_period=0.2)
        self.settings = Settings.parse(settings, source="config_fed_server.json")
        self._aggregator_ids = (histogram_aggregator_id, weight_aggregator_id)

    def run(self) -> None:
        resumed_from_round = len(self.study.history.rounds)
        self.agree_on_histogram()
        self.match()
        self.train()
        self.personalize_and_test(resumed_from_round)

    def agree_on_histogram(self) -> None:
        """Steps 1 and 2. A resumed study keeps the histogram that it began with."""
        history = self.study.history

        def accept(reply: Reply) -> None:
            weight = reply.report.training_scans if self.settings.histogram_weighting == "scans" else 1
            params = {"histogram": np.array(reply.report.histogram)}
            self.histograms.accept_model(FLModel(params=params, meta={"site": reply.site, "weight": weight}))

        history.histograms |= self._ask_all("histogram", accept=accept)
        if history.global_histogram is None:
            history.global_histogram = self.histograms.aggregate_model().params["histogram"].tolist()

    def match(self) -> None:
        """Step 3."""
        history = self.study.history
        history.matched |= self._ask_all("match", histogram=history.global_histogram)
        if not history.rounds:
            network = build_network(
                self.settings.channels, seed=self.settings.seed, learning_rate=self.settings.learning_rate
            )
            local = local_layer_names(network, self.settings.local_layers)
            self.study.weights = {
                name: values for name, values in get_weights(network).items() if name not in local
            }
        self.study.save(self.folder)

    def train(self) -> None:
        """Step 4. FedAvg's sites validate the weights that they are about to train, saving an exchange."""
        rounds = self.study.history.rounds
        while len(rounds) < self._round_limit() and not self._converged():
            self.monitor.phase("train", self.study.history)
            number = len(rounds) + 1
            losses: dict[str, float] = {}
            if rounds and self.settings.workflow != "fedavg":
                self._validate()
            for sites in self._turns(number):
                losses |= self._train_at(sites, number)
            rounds.append(Round(number=number, finished=time.time(), losses=losses))
            self.study.save(self.folder)
        if not rounds[-1].validation:
            self._validate()
            self.study.save(self.folder)

    def personalize_and_test(self, resumed_from_round: int) -> None:
        """Step 5, from the best global weights. With local layers there is no global model to package."""
        history, settings = self.study.history, self.settings
        weights, myocardium = self.study.best, history.knows_myocardium
        if settings.local_layers == "none":
            preprocessing = preprocessing_for(settings, history.global_histogram)
            origin = {"kind": "global", "round": history.best_round, "sites": history.trained_on}
            Model.trained_with(settings, weights, preprocessing, myocardium=myocardium, **origin).save(
                self.folder.global_model
            )
        else:
            weights = self.study.weights
        tuning = self._ask_all(
            "fine_tune", weights=weights, previous=history.last_rounds(), myocardium=myocardium
        )
        scores = self._ask_all("test", weights=weights, myocardium=myocardium)
        about = {
            "resumed_from_round": resumed_from_round,
            "dropped": self.roster.dropped,
            "settings": settings.model_dump(mode="json"),
        }
        self.monitor.close()
        write_json(self.folder.results, self.study.results(tuning, scores, **about))

    def _ask_all(self, task: str, **order: Any) -> dict[str, Any]:
        self.monitor.phase(task, self.study.history)
        return self.roster.ask(task, **order)

    def _round_limit(self) -> int:
        return len(self.settings.sites) if self.settings.workflow == "incremental" else self.settings.rounds

    def _turns(self, number: int) -> list[list[str]]:
        """The groups of sites that train, one group after another, in round `number`."""
        sites = list(self.settings.sites)
        return {
            "fedavg": [sites],
            "cyclic": [[site] for site in sites],
            "centralised": [sites[:1]],
            "incremental": [sites[number - 1 : number]],
        }[self.settings.workflow]

    def _train_at(self, sites: list[str], number: int) -> dict[str, float]:
        def accept(reply: Reply) -> None:
            meta = {"site": reply.site, "weight": reply.report.slices}
            self.fedavg.accept_model(FLModel(params=reply.change, meta=meta))

        study = self.study
        validate = number > 1 and self.settings.workflow == "fedavg"
        self.fedavg.start_round(study.weights)
        reports = self.roster.ask(
            "train",
            study.weights,
            sites=sites,
            previous=study.history.last_rounds(),
            accept=accept,
            round=number,
            validate=validate,
        )
        if validate:
            self._judge({site: report.validation for site, report in reports.items()})
        study.weights = self.fedavg.aggregate_model().params
        return {site: report.loss for site, report in reports.items()}

    def _validate(self) -> None:
        reports = self.roster.ask("validate", self.study.weights, previous=self.study.history.last_rounds())
        self._judge({site: report.validation for site, report in reports.items()})

    def _judge(self, validation: dict[str, DiceScores]) -> None:
        """Record the last round's scores, and keep its weights if they are the best so far."""
        history = self.study.history
        latest = history.rounds[-1]
        latest.validation = validation
        self.monitor.curves(latest)
        if self.settings.workflow == "incremental" or history.latest_is_best():
            history.best_round, self.study.best = latest.number, self.study.weights

    def _converged(self) -> bool:
        history, patience = self.study.history, self.settings.patience
        validated = sum(bool(each.validation) for each in history.rounds)
        finished = bool(history.rounds and history.rounds[-1].validation)
        return finished or (patience is not None and validated - history.best_round >= patience)

    def start_controller(self, fl_ctx: FLContext) -> None:
        self.histograms, self.fedavg = map(fl_ctx.get_engine().get_component, self._aggregator_ids)
        self.logger.setLevel(logging.INFO)  # the progress lines, however quiet NVFlare is told to be
        # NVFlare spells out every byte of each message for a debug line, even one that it never logs.
        ConsumableBufferList.__repr__ = object.__repr__
        gc.freeze()  # or every full collection walks all of torch and MONAI

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self.folder = StudyFolder(server_folder(fl_ctx, self.settings.study))
        if not self.settings.sites:
            connected = [client.name for client in fl_ctx.get_engine().get_clients()]
            self.settings = self.settings.changed(sites=Study.sites_in(self.folder) or connected)
        self.monitor = Monitor(self.folder, self._round_limit(), lambda line: self.log_info(fl_ctx, line))
        self.folder.server.mkdir(parents=True, exist_ok=True)
        # NVFlare would run a job that was submitted twice side by side with itself.
        with exclusive(self.folder.server), closing(self.monitor):
            try:
                self._conduct(abort_signal, fl_ctx)
            except (UserError, OSError) as error:
                reason = (
                    str(error)
                    if isinstance(error, UserError)
                    else f"The server cannot write: {error.strerror}."
                )
                self.monitor.failed(reason)
                if not abort_signal.triggered:
                    self.system_panic(reason, fl_ctx)

    def _conduct(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        if self.settings.workflow == "centralised" and not in_simulator(fl_ctx):
            raise UserError("Centralised training pools scans, so it runs in simulation only.")
        self.study = Study.resume(self.folder, self.settings)
        if not self.folder.results.exists():
            self.roster = Roster(self, fl_ctx, abort_signal, self.settings)
            self.run()
        self.monitor.phase("finished", self.study.history)
        if not in_simulator(fl_ctx):
            # The console's download_job fetches the job's own folder, and the state folder is outside it.
            job_folder = Path(fl_ctx.get_engine().get_workspace().get_run_dir(fl_ctx.get_job_id()))
            shutil.copytree(self.folder.root, job_folder / "fedlv")

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def process_result_of_unknown_task(self, *late: Any, **named: Any) -> None:
        """A late answer from a site that was dropped."""
