"""Real maskers and the real server's side of a masked sum, with given updates in place of training."""

import numpy as np

from fedlv.hospital.masking import Masker
from fedlv.protocol import orders
from fedlv.protocol.message import read_order, report_message
from fedlv.protocol.reports import TrainingReport
from fedlv.settings import Settings
from fedlv.study.averaging import SecureSum
from fedlv.study.roster import Roster


class Consortium:
    def __init__(self, folder, weights, floors=(), credentials=None):
        self.settings = Settings(sites=list(weights), quorum=1)
        self.weights, self.away, self.tamper = weights, set(), lambda site, order: order
        self.maskers = {
            site: Masker(
                site,
                folder / site / "secrets",
                self.settings,
                credentials and credentials[site],
                floor=dict(floors).get(site, 1),
            )
            for site in weights
        }
        self.roster = Roster(self._ask, self.settings, print)
        self.server = SecureSum(self.roster, self.settings)

    def _ask(self, messages):
        for site, message in messages.items():
            order, masker, arrays = self.tamper(site, read_order(message)[0]), self.maskers[site], {}
            if (site, order.task) in self.away:
                yield site, "is away"
                continue
            if order.task == "train":
                report = TrainingReport(slices=1, steps=1, loss=0, validation=None)
                arrays = masker.mask(self.changes[site], order.round, order.dealt, "", "")
            elif order.task == "train.key":
                report = masker.advertise(order.round, self.weights[site])
            else:
                step = {"train.shares": masker.share, "train.confirm": masker.confirm}
                report = step.get(order.task, masker.unmask)(order)
            yield site, report_message(report, arrays)

    def mean_of(self, changes, number=1):
        self.changes = changes
        self.server.begin(number, "", next(iter(changes.values())))
        self.roster.ask(
            lambda site: orders.TrainingOrder(round=number, dealt=self.server.dealt_to(site)),
            accept=lambda site, report, words: self.server.add(site, words),
        )
        return self.server.unmask()


def changes_of(sites, seed=0):
    rng = np.random.default_rng(seed)
    return {
        site: {"w": rng.uniform(-500, 500, (3, 4)), "n.running_var": rng.uniform(-1e9, 1e9, 5)}
        for site in sites
    }
