"""One hospital's part in the method: matching, training, validation, fine-tuning and testing."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.files import read_json, write_bytes
from fedlv.histogram import histogram_from, in_bands, quantiles_of
from fedlv.hospital.dataset import SiteDataset
from fedlv.hospital.description import describe_cohort
from fedlv.hospital.enrolment import with_store
from fedlv.hospital.evaluation import evaluate, missed_cases
from fedlv.hospital.register import Register, Withheld
from fedlv.hospital.state import RoundState, SiteState
from fedlv.hospital.subjects import keep_hearts
from fedlv.learning.cache import SliceCache
from fedlv.learning.crops import Preprocessing
from fedlv.learning.device import choose_device, describe_device, make_current
from fedlv.learning.network import get_weights, output_layer, set_weights, weight_names
from fedlv.learning.package import Model
from fedlv.learning.trainer import Trainer, steps_in
from fedlv.learning.validation import Validation, validate
from fedlv.measures.means import MAX_COUNT, DiceByStructure
from fedlv.measures.summaries import summarise_models
from fedlv.methods import LocalTraining, method_for
from fedlv.protocol.orders import EvaluationOrder, FineTuningOrder, MatchOrder, TrainingOrder, ValidationOrder
from fedlv.protocol.reports import (
    EvaluationReport,
    Fault,
    FineTuningReport,
    HistogramReport,
    MatchReport,
    SiteError,
    TrainingReport,
    ValidationReport,
)
from fedlv.protocol.secure_aggregation import digest_of, is_masked, premise_of, shares_histogram
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import Settings
from fedlv.weights import Weights, range_problem


class Learner:
    """Carries out orders. A mean over fewer than `min_scored` subjects is withheld.

    `on_step` runs between scans and batches, and may raise to stop. `pooled` names the sites whose slices
    this one trains on, in a centralised simulation. The `register` withholds the means that, beside those of
    the site's earlier studies, would single out a few subjects. With `secret_batches`, nobody outside the
    site can choose or repeat its batches. `gpu_turn` is as for `choose_device`.
    """

    def __init__(
        self,
        name: str,
        site: Site,
        splits: Splits,
        state: SiteState,
        settings: Settings,
        *,
        min_scored: int,
        on_step: Callable[[], None] = lambda: None,
        pooled: Sequence[SiteState] = (),
        register: Register | None = None,
        secret_batches: bool = False,
        gpu_turn: int = 0,
    ) -> None:
        self._name, self._state, self._settings = name, state, settings
        self._min_scored, self._pooled = min_scored, pooled
        self._register, self._splits = register, splits
        self._stream = state.batch_secret() if secret_batches else _public_stream(name, settings)
        self._method = method_for(settings)
        self._device = choose_device(site.config.device, turn=gpu_turn)
        write_bytes(state.device, f"{describe_device(self._device)}\n".encode())
        if site.config.threads:
            torch.set_num_threads(site.config.threads)
        self._site = site if site.store else with_store(site, state)
        self.data = SiteDataset(self._site, splits, state, settings, self._device, on_step)
        self._withheld = (
            register.clear(state, splits, self.data.summary().histogram) if register else Withheld()
        )
        self._trainer = Trainer(settings, self._device, on_step)
        self._network = network = self._trainer.network
        local_layers = self._method.local_layers(network)
        self._local_names = weight_names(network, local_layers)
        self._has_own_output = output_layer(network) in local_layers
        self._first_shared, self._first_local = self._split(get_weights(network))

    def histogram(self) -> HistogramReport:
        """Step 1."""
        in_the_clear = shares_histogram(self._settings) and not is_masked(self._settings)
        doubts = self._state.inherited_doubts()
        return HistogramReport(
            **self.data.summary().model_dump(exclude={"histogram"}),
            quantiles=self._quantiles() if in_the_clear else None,
            papillary_muscles=self._site.config.papillary_muscles,
            test_may_be_seen=any(doubts.get(subject) == "unknown" for subject in self._splits["test"]),
        )

    def bands(self) -> Weights:
        """This site's part of a masked step 2."""
        return {"bands": in_bands(histogram_from(self._quantiles()))}

    def match(self, order: MatchOrder) -> tuple[MatchReport, Weights]:
        """Step 3. The first weights depend on the seed alone."""
        if order.amplitude and not self._method.shares_amplitude:
            raise SiteError(Fault.BAD_CONFIGURATION, "This study's method has no use for an amplitude.")
        self.data.match(order)
        if not self._state.hearts.exists():
            keep_hearts(self._site, self._state)
        return MatchReport(), self._first_shared if order.first_weights else {}

    def train(self, order: TrainingOrder, weights: Weights) -> tuple[TrainingReport, Weights]:
        """Step 4. Returns the change in the shared weights."""
        carried = self._resume(weights, order.previous)
        validation = self._validate_round(carried) if order.validate_first else None
        self._trainer.optimiser.set_state(carried.optimiser)
        local = self._local_training(carried)
        loss = self._method.train(local, order.round)
        trained = get_weights(self._network)
        shared, carried.local_layers = self._split(trained)
        change = {name: shared[name] - weights[name] for name in shared}
        if not math.isfinite(loss) or range_problem(trained | change):
            raise SiteError(Fault.DIVERGED, "Training diverged. Lower the learning rate.")
        carried.optimiser = self._trainer.optimiser.state()
        carried.save(self._state.checkpoints, order.round, previous=order.previous)
        slices = len(local.slices)
        per_pass = steps_in(slices, self._settings.batch_size, self._method.share_of_a_pass(local.slices))
        steps = len(self._method.epochs(order.round)) * per_pass
        shown = None if "train" in self._withheld.subsets else loss
        return TrainingReport(slices=slices, steps=steps, loss=shown, validation=validation), change

    def origin_of(self, order: TrainingOrder, weights: Weights) -> tuple[str, str]:
        """Digests of all that this update will depend on: what the server gave, and what the site carries."""
        adopted = read_json(self._state.histograms)
        carried = RoundState.after_round(self._state.checkpoints, order.previous)
        own = "".join(
            digest_of(each)[:16] for each in (carried.optimiser, carried.local_layers, carried.kept)
        )
        return premise_of(weights, adopted["global"], adopted.get("amplitude")), own

    def weight_in_mean(self) -> float:
        """How much this site's update counts."""
        return self._method.weight(len(self.data.training_slices()))

    def validate(self, order: ValidationOrder, weights: Weights) -> ValidationReport:
        """Score the weights on the validation subjects."""
        return ValidationReport(validation=self._validate_round(self._resume(weights, order.previous)))

    def fine_tune(
        self, order: FineTuningOrder, weights: Weights, given: Model | None = None
    ) -> FineTuningReport:
        """Step 5: package the personalised model if it validates better, or else the one it began as.

        `given` is the package that `weights` come from, if that is a site's own and not the global model.
        """
        has_local_layers = bool(self._local_names)
        carried = self._resume(weights, order.previous)
        if has_local_layers:
            self._validate_round(carried)
            set_weights(self._network, carried.best)
        first_rule = (
            given.description.preprocessing if given else self.data.preprocessing(for_site=has_local_layers)
        )
        start, before = get_weights(self._network), self._validate(for_site=first_rule.rule == "match_site")
        tuned, after = self._personalized(carried), self._validate(for_site=True)
        gained = (after.means().mean or 0) > (before.means().mean or 0)
        fine_tuned = gained and not all(np.array_equal(tuned[name], start[name]) for name in start)
        rule = self.data.preprocessing(for_site=True) if gained else first_rule
        self.package(order, tuned if gained else start, rule, fine_tuned=fine_tuned).save(self._state.model)
        if self._register and not has_local_layers:  # beside the site's records, which say who trained it
            origin = order.model_dump(exclude={"previous"})
            Model.trained_with(self._settings, weights, first_rule, kind="global", **origin).save(
                self._state.global_model
            )
        shown = before.means(self._floor("validation"))
        return FineTuningReport(
            before=shown,
            after=after.means(self._floor("validation")),
            kept_fine_tuned=None if shown.mean is None else fine_tuned,
        )

    def fine_tuned(self, order: FineTuningOrder, weights: Weights) -> Model:
        """Step 5 with no validation, for a caller that judges the result itself."""
        tuned = self._personalized(self._resume(weights, order.previous))
        return self.package(order, tuned, self.data.preprocessing(for_site=True), fine_tuned=True)

    def package(
        self, order: FineTuningOrder, weights: Weights, rule: Preprocessing, *, fine_tuned: bool
    ) -> Model:
        """These weights as the site's own model."""
        contoured, is_own = self._site.config.papillary_muscles, fine_tuned or self._has_own_output
        return Model.trained_with(
            self._settings,
            weights,
            rule,
            learnt=self.data.summary().structures if self._has_own_output else order.learnt,
            kind="personalized",
            site=self._name,
            fine_tuned=fine_tuned,
            phantom=order.phantom or (is_own and self._site.config.phantom),
            sites=order.sites,
            papillary_muscles=contoured if is_own else order.papillary_muscles,
            site_papillary_muscles=contoured,
        )

    def test(self, order: EvaluationOrder, weights: Weights, given: Model | None = None) -> EvaluationReport:
        """Score the `given` or global model, if any, and this site's package, as `predict` runs them."""
        packaged = Model.load(self._state.model)
        personalized, shared = Segmenter(packaged, self._device), None
        checksums = {packaged.checksum()}
        if not self._local_names:
            rule = self.data.preprocessing(for_site=False)
            model = given or Model.trained_with(self._settings, weights, rule, learnt=order.learnt)
            checksums.add(model.checksum())
            same_rule = model.description.preprocessing == packaged.description.preprocessing
            unchanged = same_rule and len(checksums) == 1
            shared = personalized if unchanged else Segmenter(model, self._device)
        phantom = self.data.summary().phantom
        scores = evaluate(personalized, shared, self.data.beats("test"), self._state, phantom=phantom)
        floor = self._floor("test")
        if self._register and floor < MAX_COUNT:
            missed = missed_cases(scores)
            if not all(self._register.clear_misses(each, missed) for each in sorted(checksums)):
                floor = MAX_COUNT
        means = summarise_models(scores, floor)
        cohort = describe_cohort(self._site, self._floor("all"))
        return EvaluationReport(
            global_model=means.get("global"), personalized=means["personalized"], cohort=cohort
        )

    def _personalized(self, carried: RoundState) -> Weights:
        self._trainer.optimiser.set_state({})
        self._method.personalize(self._local_training(carried))
        if range_problem(tuned := get_weights(self._network)):
            raise SiteError(Fault.DIVERGED, "Fine-tuning diverged. Lower fine_tune_rate.")
        return tuned

    def _quantiles(self) -> list[int]:
        return quantiles_of(self._withheld.histogram or self.data.summary().histogram)

    def _floor(self, subset: str) -> int:
        """How many subjects must stand behind a mean of this subset, or of "all", for it to leave."""
        return MAX_COUNT if subset in self._withheld.subsets else self._min_scored

    def _resume(self, weights: Weights, previous: int) -> RoundState:
        make_current(self._device)  # each order may come in a new thread
        carried = RoundState.after_round(self._state.checkpoints, previous)
        set_weights(self._network, weights | (carried.local_layers or self._first_local))
        return carried

    def _split(self, weights: Weights) -> tuple[Weights, Weights]:
        local = {name: weights[name] for name in weights if name in self._local_names}
        return {name: weights[name] for name in weights if name not in local}, local

    def _local_training(self, carried: RoundState) -> LocalTraining:
        slices = self._pooled_slices if self._pooled else self.data.training_slices()
        return LocalTraining(self._stream, self._trainer, slices, carried.kept)

    @cached_property
    def _pooled_slices(self) -> SliceCache:
        return SliceCache([state.training_slices for state in self._pooled], self._device)

    def _validate(self, *, for_site: bool) -> Validation:
        return validate(self._network, self.data.validation_slices(for_site=for_site), self._trainer.on_batch)

    def _validate_round(self, carried: RoundState) -> DiceByStructure:
        scores = self._validate(for_site=bool(self._local_names))
        if self._local_names:
            carried.keep_if_best(get_weights(self._network), scores.means().mean)
        return scores.means(self._floor("validation"))


def _public_stream(site: str, settings: Settings) -> str:
    """What seeds the batches of a simulation, beside the study's seed."""
    return f"{site}/{settings.study}" if is_masked(settings) else site
