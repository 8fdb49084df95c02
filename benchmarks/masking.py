"""What secure aggregation adds to a round at one site and at the server, by the number of sites."""

import argparse
import json
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from fedlv.hospital.masking import Masker
from fedlv.learning.network import get_weights
from fedlv.learning.trainer import Trainer
from fedlv.protocol.message import read_order, report_message
from fedlv.protocol.orders import TrainingOrder
from fedlv.protocol.reports import TrainingReport
from fedlv.protocol.secure_aggregation import digest_of
from fedlv.settings import Settings
from fedlv.study.averaging import SecureSum
from fedlv.study.roster import Roster
from measuring import hardware


def measure(count, folder, change, rounds=3):
    """Processor time and upload for each round after the keys are exchanged. NVFlare's part is left out."""
    settings, spent = Settings(sites=[f"site-{number}" for number in range(count)]), Counter()
    maskers = {
        site: Masker(site, folder / site / "secrets", settings, None, floor=1) for site in settings.sites
    }
    trained = TrainingReport(slices=1, steps=1, loss=0, validation=None)

    def ask(messages):
        for site, message in messages.items():
            began, masker, order = time.process_time(), maskers[site], read_order(message)[0]
            if order.task == "train":
                answer = report_message(
                    trained, masker.mask(change, order.round, order.dealt, digest_of(change), "")
                )
            elif order.task == "train.key":
                answer = report_message(masker.advertise(order.round, 1), {})
            else:
                answer = report_message(
                    (masker.share if order.task == "train.shares" else masker.unmask)(order), {}
                )
            spent["sites"] += time.process_time() - began
            spent["bytes"] += len(json.dumps(answer.fields)) + sum(
                each.nbytes for each in answer.arrays.values()
            )
            yield site, answer

    roster = Roster(ask, settings, print)
    server = SecureSum(roster, settings)
    server.begin(1, digest_of(change), change)
    spent.clear()
    began = time.process_time()
    for number in range(1, rounds + 1):
        server.begin(number, digest_of(change), change)
        roster.ask(
            lambda site, number=number: TrainingOrder(round=number, dealt=server.dealt_to(site)),
            accept=lambda site, report, words: server.add(site, words),
        )
        assert server.unmask()
    return {
        "site_ms": 1000 * spent["sites"] / count / rounds,
        "server_ms": 1000 * (time.process_time() - began - spent["sites"]) / rounds,
        "upload_over_plain": spent["bytes"] / count / rounds / sum(each.nbytes for each in change.values()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, nargs="+", default=[7, 20, 100])
    change, report = get_weights(Trainer(Settings(), torch.device("cpu")).network), {"hardware": hardware()}
    for count in parser.parse_args().sites:
        with TemporaryDirectory() as folder:
            report[count] = measure(count, Path(folder), change)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
