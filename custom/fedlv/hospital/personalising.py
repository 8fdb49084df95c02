"""Steps 3 and 5 from a finished model, at one site alone. Nothing leaves it, so no score is withheld."""

from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fedlv.data.site import Site
from fedlv.data.splits import Splits, draw_order
from fedlv.hospital.evaluation import evaluate
from fedlv.hospital.participant import Participant
from fedlv.hospital.state import SiteState
from fedlv.learning.device import choose_device
from fedlv.learning.package import Model
from fedlv.measures.means import DiceByStructure, mean_dice
from fedlv.measures.scan_scores import ScanScore
from fedlv.measures.scores import summarise_models
from fedlv.papillary import convention_in
from fedlv.protocol.orders import EvaluationOrder, FineTuningOrder, MatchOrder
from fedlv.protocol.reports import EvaluationReport, FineTuningReport
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import Settings

FOLDS = 4
_NOISE = 0.005  # the Dice that one structure may lose to the others
Outcome = tuple[FineTuningReport, EvaluationReport]


def on_a_split(
    name: str, site: Site, splits: Splits, state: SiteState, settings: Settings, model: Model
) -> Outcome:
    """As in a study: train, choose between the two models on the validation subjects, and test both."""
    participant, order = Participant(name, site, splits, state, settings, min_scored=1), _fine_tuning(model)
    participant.match(_matching(model))
    given = None if model.description.provenance.get("kind") == "global" else model
    tuning = participant.fine_tune(order, model.weights, given)
    return tuning, participant.test(EvaluationOrder(learnt=order.learnt), model.weights, given)


def cross_validated(
    name: str, site: Site, scored: Collection[str], state: SiteState, settings: Settings, model: Model
) -> Outcome:
    """Train on every subject. Each of those `scored` is judged by a model that was fine-tuned without it.

    If those models are no better than the given one, the site gets that, with its scores.
    """
    device, order = choose_device(site.config.device), _fine_tuning(model)
    given, drawn = Segmenter(model, device), draw_order(scored, settings.split_seed)

    def joined(held_out: Collection[str], folder: SiteState) -> Participant:
        splits = {"train": sorted(set(site.subjects) - set(held_out)), "validation": [], "test": []}
        return Participant(name, site, splits, folder, settings, min_scored=1)

    def score(own: Segmenter | dict[str, Segmenter]) -> list[ScanScore]:
        beats = site.reader().beats(scan for scan in site.scans if scan.subject in scored)
        return evaluate(own, given, beats, state, phantom=site.config.phantom)

    without: dict[str, Segmenter] = {}
    for fold in range(min(FOLDS, len(drawn)) if settings.fine_tune_epochs else 0):
        with TemporaryDirectory(dir=state.cache) as scratch:
            participant = joined(held_out := drawn[fold::FOLDS], SiteState(Path(scratch)))
            participant.data.match(_matching(model))
            without |= dict.fromkeys(
                held_out, Segmenter(participant.fine_tuned(order, model.weights), device)
            )
    scores = score(without or given)
    before, after = (_dice_of(scores, each) for each in ("global", "personalized"))
    participant = joined([], state)
    participant.match(_matching(model))
    harmed = any((after[each].dice or 0) < (before[each].dice or 0) - _NOISE for each in before.root)
    if gained := (after.mean or 0) > (before.mean or 0) and not harmed:
        participant.fine_tuned(order, model.weights).save(state.model)
    else:
        participant.package(order, model.weights, model.description.preprocessing, fine_tuned=False).save(
            state.model
        )
        scores = score(given) if without else scores
    means = summarise_models(scores, 1)
    return (
        FineTuningReport(before=before, after=after, kept_fine_tuned=gained),
        EvaluationReport(global_model=means["global"], personalized=means["personalized"]),
    )


def _matching(model: Model) -> MatchOrder:
    return MatchOrder(**model.description.preprocessing.model_dump(include={"histogram", "amplitude"}))


def _fine_tuning(model: Model) -> FineTuningOrder:
    provenance, learnt = model.description.provenance, tuple(each.name for each in model.structures)
    return FineTuningOrder(
        learnt=learnt, sites=provenance.get("sites", ()), papillary_muscles=convention_in(provenance)
    )


def _dice_of(scores: Sequence[ScanScore], model: str) -> DiceByStructure:
    own = [score for score in scores if score.model == model]
    return DiceByStructure(
        {
            name: mean_dice([(score.subject, score.structures[name].dice) for score in own], 1)
            for name in own[0].structures
        }
    )
