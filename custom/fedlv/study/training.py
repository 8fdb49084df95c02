"""Step 4 from the server's side: the rounds, their means, and the choice of the best one."""

import time
from collections.abc import Callable, Sequence

from fedlv.errors import UserError
from fedlv.measures.means import DiceByStructure
from fedlv.methods import method_for
from fedlv.protocol import orders
from fedlv.protocol.message import RefusedError
from fedlv.protocol.reports import TrainingReport
from fedlv.protocol.secure_aggregation import is_masked, premise_of
from fedlv.study.averaging import Aggregator, SecureSum
from fedlv.study.record import History, Round, StudyFolder, StudyRecord
from fedlv.study.reporting import Monitor
from fedlv.study.roster import Roster
from fedlv.weights import Weights

_MAX_SLICES_IN_A_SCAN = 1000


def from_last_round(
    history: History, kind: type[orders.OrderFromRound], **fields: object
) -> Callable[[str], orders.Order]:
    """For each site, an order to go on from the last round that it completed."""
    last = history.last_rounds()
    return lambda site: kind.model_validate({"previous": last.get(site, 0), **fields})


class Training:
    """The rounds that `study` has yet to make. Each is checkpointed in `folder`."""

    def __init__(
        self,
        study: StudyRecord,
        folder: StudyFolder,
        roster: Roster,
        monitor: Monitor,
        aggregator: Aggregator,
    ) -> None:
        self._study, self._history, self._folder = study, study.history, folder
        self._roster, self._monitor, self._aggregator = roster, monitor, aggregator
        self._method = method_for(study.settings)
        self._secure = SecureSum(roster, study.settings) if is_masked(study.settings) else None

    def run(self) -> None:
        """Train until the round limit or convergence, and validate the last round."""
        history, rounds, method = self._history, self._history.rounds, self._method
        while len(rounds) < method.rounds() and not history.converged(self._study.settings.patience):
            self._monitor.phase("train", history, method.rounds())
            number, losses = len(rounds) + 1, dict[str, float | None]()
            if self._awaits_validation() and not method.simultaneous:
                self._validate()
            for sites in method.turns(number):
                losses |= self._train_at(sites, number)
            rounds.append(Round(number=number, finished=time.time(), losses=losses))
            self._study.save(self._folder)
        if not history.last_rounds():
            raise UserError("No round was completed. Start a new study.")
        if not rounds[-1].validation:
            self._validate()
        history.training_ended = True
        self._study.save(self._folder)

    def _train_at(self, sites: Sequence[str], number: int) -> dict[str, float | None]:
        """Sites that train together validate the weights that they are about to train, saving an exchange."""
        study, secure = self._study, self._secure
        validate = self._method.simultaneous and self._awaits_validation()
        last = self._history.last_rounds()

        def order_for(site: str) -> orders.TrainingOrder:
            dealt = secure.dealt_to(site) if secure else {}
            return orders.TrainingOrder(
                round=number, previous=last.get(site, 0), validate_first=validate, dealt=dealt
            )

        def accept(site: str, report: TrainingReport, change: Weights) -> None:
            self._require_plausible(site, report, validate)
            if secure:
                secure.add(site, change)
            else:
                self._aggregator.add(site, change, self._method.weight(report.slices))

        self._aggregator.begin(study.weights)
        if secure:
            premise = premise_of(
                study.weights, study.history.global_histogram, study.history.global_amplitude
            )
            secure.begin(number, premise, study.weights)
        answers = self._roster.ask(order_for, study.weights, sites=sites, accept=accept)
        if validate:
            self._judge({site: report.validation for site, report in answers.items()})
        if secure and not self._add_unmasked(secure):
            self._monitor.log(
                f"Round {number} is void: its sum could not be unmasked without exposing a site."
            )
            return {}
        study.weights = self._aggregator.result()
        return {site: report.loss for site, report in answers.items()}

    def _awaits_validation(self) -> bool:
        rounds = self._history.rounds
        return bool(rounds) and not rounds[-1].validation and self._method.validates(len(rounds))

    def _add_unmasked(self, secure: SecureSum) -> bool:
        if (change := secure.unmask()) is None:
            return False
        try:
            self._aggregator.add("all sites", change, 1)
        except RefusedError as refusal:
            raise UserError(f"One of the sites, which masking hides, {refusal}.") from None
        return True

    def _require_plausible(self, site: str, report: TrainingReport, validate: bool) -> None:
        histograms = self._history.histograms
        scans = sum(
            histograms[each].training_scans for each in (histograms if self._method.pools_scans else [site])
        )
        if report.slices > _MAX_SLICES_IN_A_SCAN * scans:
            raise RefusedError(f"claimed {report.slices:,} slices from {scans:,} scans")
        if validate and report.validation is None:
            raise RefusedError("sent no validation score")

    def _validate(self) -> None:
        answers = self._roster.ask(
            from_last_round(self._history, orders.ValidationOrder), self._study.weights
        )
        self._judge({site: report.validation for site, report in answers.items()})

    def _judge(self, validation: dict[str, DiceByStructure]) -> None:
        """Record the last round's scores, and keep its weights if they are the best so far."""
        latest = self._history.rounds[-1]
        latest.validation = validation
        self._monitor.curves(latest)
        if self._method.keeps_last_round or self._history.latest_is_best():
            self._history.best_round, self._study.best = latest.number, self._study.weights
