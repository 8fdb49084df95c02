"""A site that has joined a study: which of its parts answers each order, and what an update goes through."""

from collections.abc import Callable
from dataclasses import dataclass

from fedlv.checkpoint import Weights
from fedlv.hospital.masking import Masker
from fedlv.hospital.participant import Participant
from fedlv.protocol import orders
from fedlv.protocol.faults import Fault, SiteError
from fedlv.protocol.masks import shares_histogram
from fedlv.protocol.reports import BandsReport
from fedlv.protocol.updates import update_problem
from fedlv.schema import Record
from fedlv.settings import Settings

# The hospital's own privacy filters: from a change in the weights and its number of steps, to what may leave.
Filters = Callable[[Weights, int], Weights]


@dataclass(frozen=True)
class Member:
    """`masker` is None in a study that does not mask. `min_steps` is the site's floor on an update."""

    settings: Settings
    participant: Participant
    masker: Masker | None
    min_steps: int

    def perform(self, order: orders.Order, weights: Weights, filters: Filters) -> tuple[Record, Weights]:
        """The report for `order`, and the arrays that go with it."""
        participant, masker = self.participant, self.masker
        match order:
            case orders.HistogramOrder():
                return participant.histogram(), {}
            case orders.BandsOrder() if masker and shares_histogram(self.settings):
                bands = participant.bands()
                return BandsReport(), masker.mask(bands, orders.HISTOGRAM_ROUND, order.dealt, "", "")
            case orders.MatchOrder():
                return participant.match(order)
            case orders.KeyOrder() if masker:
                return masker.advertise(order.round, self._weight_in(order.round)), {}
            case orders.SharesOrder() if masker:
                return masker.share(order), {}
            case orders.TrainingOrder():
                return self._train(order, weights, filters)
            case orders.ConfirmOrder() if masker:
                return masker.confirm(order), {}
            case orders.UnmaskOrder() if masker:
                return masker.unmask(order), {}
            case orders.ValidationOrder():
                return participant.validate(order, weights), {}
            case orders.FineTuningOrder():
                return participant.fine_tune(order, weights), {}
            case orders.EvaluationOrder():
                return participant.test(order, weights), {}
        raise SiteError(Fault.BAD_CONFIGURATION, f"This study has no use for the task {order.task}.")

    def _weight_in(self, number: int) -> float:
        if number == orders.HISTOGRAM_ROUND:
            return self.participant.histogram().weight(self.settings)
        return self.participant.weight_in_mean()

    def _train(
        self, order: orders.TrainingOrder, weights: Weights, filters: Filters
    ) -> tuple[Record, Weights]:
        origin = self.participant.origin_of(order, weights) if self.masker else ("", "")
        report, change = self.participant.train(order, weights)
        if change and report.steps < self.min_steps:
            raise SiteError(
                Fault.TOO_FEW_STEPS,
                f"An update would hold {report.steps} steps, but min_steps_in_update is {self.min_steps}. "
                "The study needs a smaller batch_size.",
            )
        if not self.masker:
            return report, change  # NVFlare filters it on its way out
        change = filters(change, report.steps)
        if problem := update_problem(change, weights):
            raise SiteError(
                Fault.BAD_CONFIGURATION, f"After the site's privacy filters, the update {problem}."
            )
        return report, self.masker.mask(change, order.round, order.dealt, *origin)
