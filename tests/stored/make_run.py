"""Run under release 0.1.0: make_run.py FOLDER SCAN KEY=VALUE...

The release's controller and executors write the run, joined directly so that it takes seconds.
"""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

from fedlv.federation.bundle import job_settings
from nvflare.apis.signal import Signal

from fedlv.data.phantoms import write_federation
from fedlv.federation.aggregators import FedAvgAggregator, HistogramAggregator
from fedlv.federation.controller import PersonalizedFedAvg
from fedlv.federation.executor import SiteExecutor
from fedlv.files import claim_folder
from fedlv.prediction import predict
from fedlv.settings import parse_assignments

folder, scan, *assignments = sys.argv[1:]
folder = Path(folder)
run, executors = folder / "finished", {name: SiteExecutor() for name in ("site-1", "site-2")}
os.environ.update(FEDLV_SITES=str(folder / "sites"), FEDLV_OUT=str(run))
engine = SimpleNamespace(
    get_clients=lambda: [SimpleNamespace(name=name) for name in executors],
    get_component={"histograms": HistogramAggregator(), "weights": FedAvgAggregator()}.get,
    register_aux_message_handler=lambda **_: None,
    send_aux_request=lambda **_: None,
)


def context(name):
    return SimpleNamespace(
        get_engine=lambda: engine, get_job_id=lambda: "simulate_job", get_identity_name=lambda: name
    )


class Joined(PersonalizedFedAvg):
    def broadcast(self, task, fl_ctx, targets, min_responses):
        (site,) = targets
        result = executors[site].execute(task.name, task.data, context(site), Signal())
        task.result_received_cb(SimpleNamespace(client=SimpleNamespace(name=site), result=result), fl_ctx)
        if (site, task.name, len(self.study.history.rounds)) == ("site-1", "train", 4):
            shutil.copytree(run, folder / "half-done")

    def log_info(self, fl_ctx, line):
        pass


write_federation(folder / "sites", sites=2, subjects=10)
claim_folder(run, "run")
controller = Joined(
    job_settings("personalized", parse_assignments(assignments)).model_dump(), "histograms", "weights"
)
controller.start_controller(context("server"))
controller.control_flow(Signal(), context("server"))
for package in ("global", "sites/site-1/model"):
    predict(run / package, [folder / scan], folder / "predicted" / package)
