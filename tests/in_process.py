"""A whole study in this process: the real controller's steps, aggregators and sites, with no network."""

import json
from dataclasses import replace

from fedlv.federation.aggregators import FedAvgAggregator, HistogramAggregator
from fedlv.federation.controller import PersonalizedFedAvg
from fedlv.hospital.client import SiteClient
from fedlv.hospital.state import SitePlace, SiteState
from fedlv.launch.bundle import job_settings
from fedlv.study.coordinator import conduct
from fedlv.study.record import StudyFolder
from support import TINY, load_json

BRIEF = TINY | {"rounds": 2, "test_time_flips": False}


def client(data, state, kit=None, **options):
    place = SitePlace(data, SiteState(state), kit)
    return SiteClient(data.name, lambda settings: place, state / "early.log", **options)


def _over_the_wire(message):
    return replace(message, fields=json.loads(json.dumps(message.fields)))


def run_study(
    sites,
    out,
    job="personalized",
    /,
    *,
    intercept=lambda site, order, answer: answer(),
    start=None,
    **settings,
):
    """`intercept` may spoil an answer, give words in its place, or raise to kill the server."""
    clients = {data.name: client(data, out / "sites" / data.name) for data in sorted(sites.iterdir())}

    def ask(messages):
        for site, message in reversed(messages.items()):
            order = _over_the_wire(message)
            yield site, intercept(site, order, lambda: _over_the_wire(clients[site].answer(order)))  # noqa: B023

    conduct(
        PersonalizedFedAvg.run,
        StudyFolder(out),
        job_settings(job, {"sites": list(clients)} | settings),
        ask,
        histograms=HistogramAggregator(),
        weights=FedAvgAggregator(),
        log=print,
        start=start,
    )
    return load_json(out / "results.json")
