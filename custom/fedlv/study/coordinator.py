"""The five steps, from the server's side, over an `ask` function."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fedlv.anatomy import common_convention, convention_in
from fedlv.errors import UserError
from fedlv.files import exclusive, read_json, write_json
from fedlv.histogram import BANDS, coarse, from_bands, histogram_from
from fedlv.learning.crops import mean_amplitude
from fedlv.learning.package import Model, preprocessing_for
from fedlv.methods import method_for
from fedlv.protocol import orders, reports
from fedlv.protocol.message import RefusedError
from fedlv.protocol.secure_aggregation import is_masked, shares_histogram
from fedlv.settings import Settings
from fedlv.study.averaging import Aggregator, SecureSum
from fedlv.study.record import StudyFolder, StudyRecord
from fedlv.study.reporting import Monitor, results_of
from fedlv.study.roster import Ask, Roster
from fedlv.study.training import Training, from_last_round
from fedlv.study.warm_start import continued, read_start
from fedlv.weights import Weights, range_problem


class Coordinator:
    """Runs or resumes the `study` in `folder`. Call its steps in the order in which they stand here.

    `start` is the folder of the model that the setting `start_from` names.
    """

    def __init__(
        self,
        study: StudyRecord,
        folder: StudyFolder,
        ask: Ask,
        monitor: Monitor,
        *,
        histograms: Aggregator,
        weights: Aggregator,
        start: Path | None = None,
    ) -> None:
        self._study, self._history, self._settings = study, study.history, study.settings
        self._folder, self._ask, self._monitor = folder, ask, monitor
        self._histograms, self._weights = histograms, weights
        self._method = method_for(study.settings)
        self._roster = Roster(ask, study.settings, monitor.log)
        self._resumed_from_round = len(study.history.rounds)
        self._start = (
            read_start(start, study.settings)
            if study.settings.start_from and not study.history.matched
            else None
        )
        self._tuning: dict[str, reports.FineTuningReport] = {}

    def collect_histograms(self) -> None:
        """Step 1. Each site also checks its data, or that they are those with which it began."""
        settings = self._settings

        def accept(site: str, report: reports.HistogramReport, arrays: Weights) -> None:
            if shares_histogram(settings) and not is_masked(settings):
                if report.quantiles is None:
                    raise RefusedError("sent no quantiles")
                count = report.weight(settings)
                self._histograms.add(site, {"histogram": histogram_from(report.quantiles)}, count)

        self._histograms.begin({})
        self._show("histogram")
        self._history.histograms |= self._roster.ask(self._histogram_order, accept=accept)

    def average_histograms(self) -> None:
        """Step 2. A resumed study keeps the histogram that it began with."""
        history = self._history
        if history.global_histogram is None and shares_histogram(self._settings):
            if is_masked(self._settings):
                self._histograms.add("all sites", {"histogram": self._masked_histogram()}, 1)
            history.global_histogram = coarse(self._histograms.result()["histogram"])
            if self._method.shares_amplitude:
                history.global_amplitude = mean_amplitude(history.global_histogram)

    def match(self) -> None:
        """Step 3. A new study starts from the weights that the first site drew, or from an earlier model."""
        history, drawn = self._history, dict[str, Weights]()
        order = orders.MatchOrder(
            histogram=history.global_histogram,
            amplitude=history.global_amplitude,
            first_weights=not history.matched,
        )

        def accept(site: str, report: reports.MatchReport, arrays: Weights) -> None:
            if problem := range_problem(arrays):
                raise RefusedError(f"sent a network that {problem}")
            drawn[site] = arrays

        self._show("match")
        history.matched = sorted({*history.matched, *self._roster.ask(lambda site: order, accept=accept)})
        if order.first_weights:
            self._study.weights = drawn[min(drawn)]
        if start := self._start:
            self._study.weights = continued(start, self._study.weights, self._settings)
            history.inherited = {"sites": start.description.provenance.get("sites", [])}
            history.inherited["papillary_muscles"] = [convention_in(start.description.provenance)]
            history.inherited["learnt"] = [structure.name for structure in start.structures]
        self._folder.reopen()  # only now that every site has agreed to more rounds
        self._study.save(self._folder)

    def train(self) -> None:
        """Step 4, until the round limit or convergence."""
        Training(self._study, self._folder, self._roster, self._monitor, self._weights).run()

    def personalize(self) -> None:
        """Step 5, from the best global weights, which are packaged first."""
        history, settings, sites = self._history, self._settings, self._trained_on()
        contoured: list[str] = [history.histograms[site].papillary_muscles for site in sites]
        conventions = self._with_inherited("papillary_muscles", contoured)
        origin: dict[str, Any] = {
            "sites": self._with_inherited("sites", sites),
            "papillary_muscles": common_convention(
                convention_in({"papillary_muscles": each}) for each in conventions
            ),
            "phantom": all(history.histograms[site].phantom for site in sites),
        }
        if self._method.has_global_model:
            rule = preprocessing_for(settings, history.global_histogram, None, history.global_amplitude)
            Model.trained_with(
                settings,
                self._study.best,
                rule,
                learnt=self._learnt(),
                kind="global",
                round=history.best_round,
                **origin,
            ).save(self._folder.global_model)
        self._show("fine_tune")
        order = from_last_round(history, orders.FineTuningOrder, learnt=self._learnt(), **origin)
        self._tuning = self._roster.ask(order, self._final_weights())

    def test(self) -> None:
        """Score both models at each site, and write results.json."""
        self._show("test")
        order = orders.EvaluationOrder(learnt=self._learnt())
        scores = self._roster.ask(lambda site: order, self._final_weights())
        self._monitor.close()
        about = {"resumed_from_round": self._resumed_from_round, "dropped": self._roster.dropped}
        write_json(self._folder.results, results_of(self._study, self._tuning, scores, **about))

    def confirm_unchanged(self) -> None:
        """Instead of the steps, for a finished study: its results stand only while every site's data do."""
        answering = Roster(self._ask, self._settings.changed(quorum=None), self._monitor.log)
        try:
            answering.ask(self._histogram_order, sites=list(read_json(self._folder.results)["sites"]))
        except UserError:
            raise UserError(
                f"This study is finished, but {'; '.join(answering.dropped.values())}, so its results "
                "may not describe today's data. They are kept. To train on changed data, set another 'study'."
            ) from None

    def _histogram_order(self, site: str) -> orders.HistogramOrder:
        return orders.HistogramOrder(resuming=site in self._history.matched)

    def _masked_histogram(self) -> np.ndarray:
        """The sites' mean, with no one site's summary in the clear."""
        secure = SecureSum(self._roster, self._settings)
        secure.begin(orders.HISTOGRAM_ROUND, "", {"bands": np.zeros(BANDS)})
        self._roster.ask(
            lambda site: orders.BandsOrder(dealt=secure.dealt_to(site)),
            accept=lambda site, report, words: secure.add(site, words),
        )
        if (mean := secure.unmask()) is None:
            raise UserError(
                "An earlier attempt summed this study's histograms over other sites, and a second sum could "
                "expose one. Submit it with those sites, or start a new study."
            )
        return from_bands(mean["bands"].clip(0))

    def _final_weights(self) -> Weights:
        """With local layers each site chose its own best round, and is sent the last."""
        return self._study.best if self._method.has_global_model else self._study.weights

    def _trained_on(self) -> list[str]:
        return sorted(self._history.histograms if self._method.pools_scans else self._history.last_rounds())

    def _learnt(self) -> tuple[str, ...]:
        labelled = [name for site in self._trained_on() for name in self._history.histograms[site].structures]
        return self._with_inherited("learnt", labelled)

    def _with_inherited(self, key: str, values: list[str]) -> tuple[str, ...]:
        return tuple(sorted({*values, *self._history.inherited.get(key, [])}))

    def _show(self, phase: str) -> None:
        self._monitor.phase(phase, self._history, self._method.rounds())


def conduct(
    steps: Callable[[Coordinator], None],
    folder: StudyFolder,
    settings: Settings,
    ask: Ask,
    *,
    histograms: Aggregator,
    weights: Aggregator,
    log: Callable[[str], None],
    start: Path | None = None,
) -> None:
    """Take the study through `steps`, unless it is finished. A failure is a `UserError`."""
    folder.server.mkdir(parents=True, exist_ok=True)
    # NVFlare would run a job that was submitted twice side by side with itself.
    with exclusive(folder.server), closing(Monitor(folder, log)) as monitor:
        try:
            study = StudyRecord.resume(folder, settings)
            if kept := settings.differences(study.history.settings):
                log(f"The defaults have changed, and this study keeps its own: {'; '.join(kept)}.")
            coordinator = Coordinator(
                study, folder, ask, monitor, histograms=histograms, weights=weights, start=start
            )
            if folder.results.exists() and not study.extended:
                coordinator.confirm_unchanged()
            else:
                steps(coordinator)
            monitor.phase("finished", study.history, len(study.history.rounds))
        except (UserError, OSError) as error:
            reason = (
                f"The server cannot write: {error.strerror}." if isinstance(error, OSError) else str(error)
            )
            monitor.failed(reason)
            raise UserError(reason) from None
