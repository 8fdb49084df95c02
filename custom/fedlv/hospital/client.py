"""A site as the server sees it: an order comes in, and a report or a fault's code goes out."""

import errno
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from fedlv import __version__
from fedlv.data.site import Site, open_site
from fedlv.errors import UserError, is_out_of_memory
from fedlv.hospital.approval import Terms, require_approval, require_enough_sites, spend_allowance
from fedlv.hospital.enrolment import enrol, rehearse, require_enough_subjects, with_store
from fedlv.hospital.learner import Learner
from fedlv.hospital.masking import Masker
from fedlv.hospital.outbox import Outbox
from fedlv.hospital.register import Register
from fedlv.hospital.state import SitePlace, SiteState
from fedlv.hospital.tracing import inherit_subsets
from fedlv.methods import method_for
from fedlv.protocol import orders
from fedlv.protocol.message import Message, read_order
from fedlv.protocol.reports import BandsReport, Fault, ReadinessReport, SiteError
from fedlv.protocol.secure_aggregation import is_masked, shares_histogram
from fedlv.schema import Record
from fedlv.settings import Settings
from fedlv.weights import Weights, update_problem

# The hospital's own privacy filters: from a change in the weights and its number of steps, to what may leave.
Filters = Callable[[Weights, int], Weights]


@dataclass(frozen=True)
class _JoinedStudy:
    """`masker` is None in a study that does not mask. `min_steps` is the site's floor on an update."""

    settings: Settings
    learner: Learner
    masker: Masker | None
    min_steps: int

    def perform(self, order: orders.Order, weights: Weights, filters: Filters) -> tuple[Record, Weights]:
        """The report for `order`, and the arrays that go with it."""
        learner, masker = self.learner, self.masker
        match order:
            case orders.HistogramOrder():
                return learner.histogram(), {}
            case orders.BandsOrder() if masker and shares_histogram(self.settings):
                bands = learner.bands()
                return BandsReport(), masker.mask(bands, orders.HISTOGRAM_ROUND, order.dealt, "", "")
            case orders.MatchOrder():
                return learner.match(order)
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
                return learner.validate(order, weights), {}
            case orders.FineTuningOrder():
                return learner.fine_tune(order, weights), {}
            case orders.EvaluationOrder():
                return learner.test(order, weights), {}
        raise SiteError(Fault.BAD_CONFIGURATION, f"This study has no use for the task {order.task}.")

    def _weight_in(self, number: int) -> float:
        if number == orders.HISTOGRAM_ROUND:
            return self.learner.histogram().weight(self.settings)
        return self.learner.weight_in_mean()

    def _train(
        self, order: orders.TrainingOrder, weights: Weights, filters: Filters
    ) -> tuple[Record, Weights]:
        origin = self.learner.origin_of(order, weights) if self.masker else ("", "")
        report, change = self.learner.train(order, weights)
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


class SiteClient:
    """Nothing here logs or raises, because NVFlare may stream a site's logs to the server.

    `locate` gives the place for a study's settings. Until it has, the detail of a fault goes to `early_log`.
    `aborted` is asked between batches.
    """

    def __init__(
        self,
        name: str,
        locate: Callable[[Settings], SitePlace],
        early_log: Path,
        aborted: Callable[[], bool] = lambda: False,
    ) -> None:
        self._name, self._locate, self._early_log, self._aborted = name, locate, early_log, aborted
        self._place: SitePlace | None = None
        self._study: _JoinedStudy | None = None

    def answer(self, message: Message, filters: Filters = lambda change, steps: change) -> Message:
        """Carry out one order."""
        try:
            order, settings, place = self._understand(message)
            if place.kit:  # at every order, so that a withdrawal stops a study under way
                require_approval(place.state, Terms(settings, place.scope))
                spend_allowance(place.state, settings, order, message.arrays)
            if isinstance(order, orders.ReadinessOrder):
                return Outbox(place.state.ledger).send(
                    order, readiness(place, _data_fault(place, settings)), {}
                )
            if not self._study or self._study.settings.identity() != settings.identity():
                self._study = self._join(order, settings, place)
            report, arrays = self._study.perform(order, message.arrays, filters)
            return Outbox(place.state.ledger).send(order, report, arrays)
        except Exception as error:
            state = self._place.state if self._place else None
            _keep_detail(state.errors if state else self._early_log, error)
            return Outbox(state.ledger if state else None).send_fault(_fault_of(error))

    def _understand(self, message: Message) -> tuple[orders.Order, Settings, SitePlace]:
        try:
            order, settings = read_order(message)
            self._place = self._place or self._locate(settings)
            method_for(settings)
        except SiteError:
            raise
        except UserError as error:
            raise SiteError(Fault.BAD_CONFIGURATION, str(error)) from None
        return order, settings, self._place

    def _join(self, order: orders.Order, settings: Settings, place: SitePlace) -> _JoinedStudy:
        state, pools = place.state, method_for(settings).pools_scans
        if pools and place.kit:
            raise SiteError(Fault.SIMULATION_ONLY, "This method pools scans, so it runs in simulation only.")
        if isinstance(order, orders.HistogramOrder) and order.resuming and not state.histograms.exists():
            raise SiteError(
                Fault.STATE_LOST,
                f"{state.root} lacks the study that the server resumes. Restore it, or start a new study.",
            )
        site = _open(place)
        limits = site.config.privacy
        require_enough_sites(settings, limits)
        register = Register(place.kit.state, with_store(site, state)) if place.kit else None
        if settings.start_from and place.start and register and register.is_new:
            inherit_subsets(place.start, self._name, site, state, settings)
        splits = enrol(site, state, settings, register=register)
        require_enough_subjects(site, splits)
        learner = Learner(
            self._name,
            site,
            splits,
            state,
            settings,
            min_scored=limits.min_scored_subjects,
            on_step=self._stop_if_aborted,
            pooled=[SiteState(state.root.with_name(name)) for name in settings.sites if pools],
            register=register,
            secret_batches=bool(place.kit and not place.kit.repeatable),
            gpu_turn=0 if place.kit else sum(other < self._name for other in settings.sites),
        )
        masker = None
        if is_masked(settings):
            masker = Masker(
                self._name, state.secrets, settings, place.credentials, floor=limits.min_sites_in_sum
            )
        return _JoinedStudy(settings, learner, masker, limits.min_steps_in_update)

    def _stop_if_aborted(self) -> None:
        if self._aborted():
            raise SiteError(Fault.ABORTED, "The job was aborted.")


def _open(place: SitePlace) -> Site:
    site = open_site(place.data)
    if place.device:
        return replace(site, config=site.config.model_copy(update={"device": place.device}))
    return replace(site, config=site.config.under(place.kit)) if place.kit else site


def _data_fault(place: SitePlace, settings: Settings) -> Fault | None:
    try:
        site = _open(place)
        require_enough_sites(settings, site.config.privacy)
        rehearse(site, place.state, settings, Register(place.kit.state, site) if place.kit else None)
    except UserError as error:
        _keep_detail(place.state.errors, error)
        return _fault_of(error)
    return None


def _fault_of(error: Exception) -> Fault:
    if isinstance(error, SiteError):
        return error.fault
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Fault.DISK_FULL
    if is_out_of_memory(error):
        return Fault.OUT_OF_MEMORY
    return Fault.BAD_DATA if isinstance(error, UserError) else Fault.INTERNAL_ERROR


def _keep_detail(log: Path, error: Exception) -> None:
    detail = str(error) if isinstance(error, UserError) else "".join(traceback.format_exception(error))
    with suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", errors="backslashreplace") as file:
            file.write(f"{datetime.now(UTC).isoformat(timespec='seconds')} {detail}\n")


def readiness(place: SitePlace, data_fault: Fault | None) -> ReadinessReport:
    """The site's release, its certificate's last day, and the code for whatever is wrong with its data."""
    expires = place.credentials.certificate.not_valid_after_utc.date() if place.credentials else None
    return ReadinessReport(release=__version__, certificate_expires=expires, data_fault=data_fault)
