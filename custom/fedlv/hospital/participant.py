"""One hospital's part in the method: training, validation, fine-tuning and testing."""

import math
from collections.abc import Callable, Sequence

import torch

from fedlv.checkpoint import Weights
from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.hospital.dataset import SiteDataset
from fedlv.hospital.evaluation import evaluate
from fedlv.hospital.memory import Memory
from fedlv.hospital.state import SiteState
from fedlv.learning.cache import SliceCache
from fedlv.learning.device import choose_device
from fedlv.learning.inference import Segmenter
from fedlv.learning.network import get_weights, local_layer_names, set_weights
from fedlv.learning.package import Model
from fedlv.learning.trainer import Trainer
from fedlv.learning.validation import CropDice, validate
from fedlv.measures.means import DiceScores, mean_dice
from fedlv.measures.scores import ModelScores, summarise
from fedlv.protocol.reports import (
    EvaluationReport,
    Fault,
    FineTuningReport,
    SiteError,
    TrainingReport,
    ValidationReport,
)
from fedlv.settings import Settings


class Participant:
    """`previous` is always the last round that this site completed, or 0. `on_step` may raise to stop."""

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
    ) -> None:
        self._name, self._state, self._settings = name, state, settings
        self._min_scored = min_scored
        self._device = choose_device(site.config.device)
        if site.config.threads:
            torch.set_num_threads(site.config.threads)
        self.data = SiteDataset(site, splits, state, settings, self._device, on_step)
        self._trainer = Trainer(settings, self._device, on_step)
        self._network = self._trainer.network
        self._local_names = local_layer_names(self._network, settings.local_layers)
        self._first_local_layers = self._split(get_weights(self._network))[1]

    def train(
        self,
        weights: Weights,
        *,
        number: int,
        previous: int,
        validate: bool,
        pooled: Sequence[SiteState] = (),
    ) -> tuple[TrainingReport, Weights]:
        """Step 4: round `number` (from 1). Returns the change in the shared weights."""
        settings = self._settings
        memory = self._resume(weights, previous)
        validation = self._validate_round(memory) if validate else None
        self._trainer.optimiser.set_state(memory.optimiser)
        slices = (
            SliceCache([state.training_slices for state in pooled], self._device)
            if pooled
            else self.data.training_slices()
        )
        # The incremental model comes by once, and so takes all of the site's passes in that visit.
        epochs = range(settings.rounds) if settings.workflow == "incremental" else [number - 1]
        loss = self._run_epochs(slices, epochs, settings.rounds, settings.learning_rate, self._name)
        shared, memory.local_layers = self._split(get_weights(self._network))
        memory.optimiser = self._trainer.optimiser.state()
        memory.save(self._state.checkpoints, number, previous=previous)
        steps = len(epochs) * math.ceil(len(slices) / settings.batch_size)
        report = TrainingReport(slices=len(slices), steps=steps, loss=loss, validation=validation)
        return report, {name: shared[name] - weights[name] for name in shared}

    def validate(self, weights: Weights, *, previous: int) -> ValidationReport:
        return ValidationReport(validation=self._validate_round(self._resume(weights, previous)))

    def fine_tune(self, weights: Weights, *, previous: int, myocardium: bool) -> FineTuningReport:
        """Step 5: package the fine-tuned model if it validates better, and otherwise the one it began as."""
        settings, has_local_layers = self._settings, bool(self._local_names)
        memory = self._resume(weights, previous)
        if has_local_layers:
            self._validate_round(memory)
            set_weights(self._network, memory.best)
        start, before = get_weights(self._network), self._dice(own=has_local_layers)
        if epochs := settings.fine_tune_epochs:
            self._trainer.optimiser.set_state({})
            slices = self.data.training_slices()
            self._run_epochs(
                slices, range(epochs), epochs, settings.fine_tune_rate, f"{self._name}/fine-tuning"
            )
        # Halfway back to the start keeps what the other sites taught, and validates better.
        tuned = {name: (start[name] + values) / 2 for name, values in get_weights(self._network).items()}
        set_weights(self._network, tuned)
        after = self._dice(own=True)
        gained = (_summary(after, 1).mean or 0) > (_summary(before, 1).mean or 0)
        if settings.local_layers in ("top", "all"):
            myocardium = self.data.histogram().labels_myocardium
        Model.trained_with(
            settings,
            tuned if gained else start,
            self.data.preprocessing(own=gained or has_local_layers),
            myocardium=myocardium,
            kind="personalized",
            site=self._name,
            fine_tuned=gained and epochs > 0,
        ).save(self._state.model)
        shown = _summary(before, self._min_scored)
        return FineTuningReport(
            before=shown,
            after=_summary(after, self._min_scored),
            kept_fine_tuned=None if shown.mean is None else gained and epochs > 0,
        )

    def test(self, weights: Weights, *, myocardium: bool) -> EvaluationReport:
        """Score the global model, if there is one, and this site's package, as `predict` runs them."""
        own = Model.load(self._state.model)
        personalized, shared = Segmenter(own, self._device), None
        if not self._local_names:
            rule = self.data.preprocessing(own=False)
            model = Model.trained_with(self._settings, weights, rule, myocardium=myocardium)
            unchanged = rule == own.description.preprocessing and model.checksum() == own.checksum()
            shared = personalized if unchanged else Segmenter(model, self._device)
        phantom = self.data.histogram().phantom
        scores = evaluate(personalized, shared, self.data.scans("test"), self._state, phantom=phantom)

        def means(name: str) -> ModelScores:
            return summarise([score for score in scores if score.model == name], self._min_scored)

        return EvaluationReport(
            global_model=means("global") if shared else None, personalized=means("personalized")
        )

    def _resume(self, weights: Weights, previous: int) -> Memory:
        memory = Memory.after_round(self._state.checkpoints, previous)
        set_weights(self._network, weights | (memory.local_layers or self._first_local_layers))
        return memory

    def _split(self, weights: Weights) -> tuple[Weights, Weights]:
        local = {name: weights[name] for name in weights if name in self._local_names}
        return {name: weights[name] for name in weights if name not in local}, local

    def _run_epochs(
        self, slices: SliceCache, epochs: Sequence[int], total: int, rate: float, stream: str
    ) -> float:
        for epoch in epochs:
            loss = self._trainer.train_epoch(slices, epoch=epoch, epochs=total, peak_rate=rate, stream=stream)
            if not math.isfinite(loss):
                raise SiteError(Fault.DIVERGED, "Training diverged. Lower the learning rate.")
        return loss

    def _dice(self, *, own: bool) -> list[CropDice]:
        return validate(self._network, self.data.validation_slices(own=own), self._trainer.on_batch)

    def _validate_round(self, memory: Memory) -> DiceScores:
        scores = self._dice(own=bool(self._local_names))
        if self._local_names:
            memory.consider(get_weights(self._network), _summary(scores, 1).mean)
        return _summary(scores, self._min_scored)


def _summary(scores: Sequence[CropDice], min_subjects: int) -> DiceScores:
    return DiceScores(
        {
            "lv": mean_dice(((score.subject, score.lv) for score in scores), min_subjects),
            "myocardium": mean_dice(((score.subject, score.myocardium) for score in scores), min_subjects),
        }
    )
