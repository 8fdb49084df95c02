"""Personalising a finished model at one hospital. Nothing is sent anywhere, so no score is withheld."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedlv.anatomy import convention_in
from fedlv.data.checks import require_sound
from fedlv.data.labels.corrected import reference_note
from fedlv.data.site import Site, open_site
from fedlv.data.splits import SUBSETS, UNSEEN, Exposure, Splits, draw_order
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json, write_json
from fedlv.hospital.enrolment import enrol, with_store
from fedlv.hospital.evaluation import evaluate
from fedlv.hospital.learner import Learner
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.tracing import find_exposure, record_inheritance
from fedlv.learning.device import choose_device
from fedlv.learning.package import Model
from fedlv.measures.means import DiceByStructure, mean_dice
from fedlv.measures.scores import ScanScore
from fedlv.measures.summaries import summarise_models
from fedlv.methods import method_for
from fedlv.protocol.orders import EvaluationOrder, FineTuningOrder, MatchOrder
from fedlv.protocol.reports import EvaluationReport, FineTuningReport
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import Settings
from fedlv.weights import part_way

_ADJUSTABLE = ("fine_tune_epochs", "fine_tune_rate", "seed", "split_seed")
_MIN_SUBJECTS = 3
_PATIENTS_SHOWN, _MOST_TIMES_THE_PASSES = 100, 3

FOLDS = 4
_NOISE = 0.005  # the Dice that one structure may lose to the others
_SHARES_KEPT = (1.0, 0.5)  # of the fine-tuning; the second is tried if the first costs a structure more


def personalize(
    package: Path, folder: Path, out: Path, overrides: dict[str, Any], *, left_out: bool = False
) -> dict[str, Any]:
    """Write the site's model to `out`/model, and return its scores before and after.

    `left_out` is for a caller that itself trained the model without this site, and compares on its split.
    """
    model = Model.load(package)
    provenance = model.description.provenance
    trained_with = Settings.from_stored(provenance.get("settings"), source=package / "model.json")
    settings = trained_with.changed(**overrides)
    if not method_for(settings).has_global_model:
        settings = settings.changed(method="fedavg")  # the package has every layer, the site's own too
    if fixed := [key for key in overrides if key not in _ADJUSTABLE]:
        raise UserError(f"{fixed[0]} is fixed by the model. You can set: {', '.join(_ADJUSTABLE)}.")
    site = open_site(folder)
    if package.resolve().is_relative_to(out.resolve()):
        raise UserError(
            f"{package} lies in {out}, where the new model would replace it. Choose a new folder."
        )
    claim_folder(out, "personalize", outside=[site.folder, site.source])
    with exclusive(out):
        results_path, state = out / "results.json", SiteState(out)
        if results_path.exists() and read_json(results_path)["global_model"] != model.checksum():
            raise UserError(f"{out} holds a model made from another model. Choose a new folder.")
        site = with_store(site, state)
        require_sound(site)
        exposure = (
            Exposure(dict.fromkeys(site.subjects, "unseen"))
            if left_out
            else find_exposure(package, model.description, site)
        )
        fair = [subject for subject, role in exposure.roles.items() if role in (*UNSEEN, "unchecked")]
        _require_enough(site, fair)
        has_split = left_out or any(row.split for row in site.rows) or _was_split(state)
        if has_split:
            site = _with_clean_test_set(site, exposure, settings.split_seed) if exposure.seen else site
        else:
            site = site.with_splits({"train": list(site.subjects)})
            settings = with_enough_passes(settings, site).changed(**overrides)
        splits, name = enrol(site, state, settings, checked=True), folder.resolve().name
        record_inheritance(state, exposure, {})
        if not has_split:
            tuning, tested, folds = cross_validated(name, site, fair, state, settings, model)
        elif splits["train"] and splits["validation"]:
            (tuning, tested), folds = on_a_split(name, site, splits, state, settings, model), 0
        else:
            raise UserError(
                f"{folder}: the split needs training and validation subjects. Add some, or remove it."
            )
        scores = tested.model_dump()
        results = {
            "format_version": FORMAT_VERSION,
            "global_model": model.checksum(),
            "started_from": provenance.get("kind"),
            "phantom": site.config.phantom,
            "exposure": f"{_in_words(exposure, folds)} {reference_note(site.scans)}".strip(),
            "folds": folds,
            "overall": {"global": scores["global_model"], "personalized": scores["personalized"]},
            "fine_tuning": tuning.model_dump(),
        }
        write_json(results_path, results)
    return results


def with_enough_passes(settings: Settings, site: Site) -> Settings:
    """A pass over a few patients is too few steps to learn a hospital's contours, so they get more passes."""
    usual, wanted = settings.fine_tune_epochs, math.ceil(_PATIENTS_SHOWN / len(site.subjects))
    return settings.changed(fine_tune_epochs=min(max(usual, wanted), _MOST_TIMES_THE_PASSES * usual))


def _require_enough(site: Site, fair: list[str]) -> None:
    if len(site.subjects) < _MIN_SUBJECTS:
        raise UserError(
            f"{site.folder}: {len(site.subjects)} labelled subjects, but fine-tuning needs {_MIN_SUBJECTS}."
        )
    if not fair:
        raise UserError(
            f"{site.folder}: every subject went into this model, or may have, so there is no fair test. "
            "Add subjects, or give the global model where it lies beside the site's records: RUN/global, "
            "or STATE/STUDY/global in a deployment. Another hospital of this name must rename its folder."
        )


def _was_split(state: SiteState) -> bool:
    """A folder keeps the subsets that it has."""
    return state.splits.exists() and bool(read_json(state.splits)["subjects"]["validation"])


def _with_clean_test_set(site: Site, exposure: Exposure, seed: int) -> Site:
    """Subjects keep the subset that they had when the model was trained, and one in doubt is never tested."""
    drawn = {subject: subset for subset, each in site.split(seed).items() for subject in each}
    subsets = dict(drawn)
    for subject, role in exposure.roles.items():
        if role in SUBSETS:
            subsets[subject] = role
        elif role == "unknown" and drawn[subject] == "test":
            subsets[subject] = "validation"
    if subsets == drawn:
        return site
    if "test" not in subsets.values():
        # Subjects that no record ties to the model are the only test that is left.
        subsets |= {name: "test" for name, role in exposure.roles.items() if role in (*UNSEEN, "unchecked")}
    return site.with_splits({name: [each for each in subsets if subsets[each] == name] for name in SUBSETS})


def _in_words(exposure: Exposure, folds: int) -> str:
    words = [str(exposure)]
    if "unchecked" in exposure.roles.values():
        words.append("If any of them trained it, the scores are too good.")
    if exposure.seen:
        words.append("Only subjects new to the model are scored.")
    if folds:
        words.append(
            f"The scores are from cross-validation in {folds} folds, and every subject trained model/."
        )
    return " ".join(words)


def on_a_split(
    name: str, site: Site, splits: Splits, state: SiteState, settings: Settings, model: Model
) -> tuple[FineTuningReport, EvaluationReport]:
    """As in a study: train, choose between the two models on the validation subjects, and test both."""
    learner, order = Learner(name, site, splits, state, settings, min_scored=1), _fine_tuning(model)
    learner.match(_matching(model))
    given = None if model.description.provenance.get("kind") == "global" else model
    tuning = learner.fine_tune(order, model.weights, given)
    return tuning, learner.test(EvaluationOrder(learnt=order.learnt), model.weights, given)


def cross_validated(
    name: str, site: Site, scored: Collection[str], state: SiteState, settings: Settings, model: Model
) -> tuple[FineTuningReport, EvaluationReport, int]:
    """Train on every subject. Each of those `scored` is judged by a model that was fine-tuned without it.

    If those models are no better than the given one, the site gets that, with its scores. The number of
    folds comes last, and is 0 if the settings ask for no fine-tuning.
    """
    device, order = choose_device(site.config.device), _fine_tuning(model)
    given, drawn = Segmenter(model, device), draw_order(scored, settings.split_seed)

    def joined(held_out: Collection[str], folder: SiteState) -> Learner:
        splits = {"train": sorted(set(site.subjects) - set(held_out)), "validation": [], "test": []}
        return Learner(name, site, splits, folder, settings, min_scored=1)

    def score(own: Segmenter | dict[str, Segmenter]) -> list[ScanScore]:
        beats = site.reader().beats(scan for scan in site.scans if scan.subject in scored)
        return evaluate(own, given, beats, state, phantom=site.config.phantom)

    without: dict[tuple[str, ...], Model] = {}
    folds = min(FOLDS, len(drawn)) if settings.fine_tune_epochs else 0
    for fold in range(folds):
        with TemporaryDirectory(dir=state.cache) as scratch:
            learner = joined(held_out := tuple(drawn[fold::FOLDS]), SiteState(Path(scratch)))
            learner.data.match(_matching(model))
            without[held_out] = learner.fine_tuned(order, model.weights)
    for share in _SHARES_KEPT:
        judges: dict[str, Segmenter] = {}
        for held_out, tuned in without.items():
            judges |= dict.fromkeys(held_out, Segmenter(_partly_tuned(model, tuned, share), device))
        scores = score(judges or given)
        before, after = (_dice_of(scores, each) for each in ("global", "personalized"))
        rose = (after.mean or 0) > (before.mean or 0)
        harmed = any((after[each].dice or 0) < (before[each].dice or 0) - _NOISE for each in before.root)
        if not (rose and harmed):
            break
    learner = joined([], state)
    learner.match(_matching(model))
    if gained := rose and not harmed:
        _partly_tuned(model, learner.fine_tuned(order, model.weights), share).save(state.model)
    else:
        learner.package(order, model.weights, model.description.preprocessing, fine_tuned=False).save(
            state.model
        )
        scores = score(given) if without else scores
    means = summarise_models(scores, 1)
    return (
        FineTuningReport(before=before, after=after, kept_fine_tuned=gained),
        EvaluationReport(global_model=means["global"], personalized=means["personalized"]),
        folds,
    )


def _partly_tuned(start: Model, tuned: Model, share: float) -> Model:
    """`tuned`, with only this share of its change from `start`."""
    return Model(tuned.description, part_way(start.weights, tuned.weights, share))


def _matching(model: Model) -> MatchOrder:
    return MatchOrder(**model.description.preprocessing.model_dump(include={"histogram", "amplitude"}))


def _fine_tuning(model: Model) -> FineTuningOrder:
    provenance, learnt = model.description.provenance, tuple(each.name for each in model.structures)
    return FineTuningOrder(
        learnt=learnt,
        sites=provenance.get("sites", ()),
        papillary_muscles=convention_in(provenance),
        phantom=bool(provenance.get("phantom")),
    )


def _dice_of(scores: Sequence[ScanScore], model: str) -> DiceByStructure:
    own = [score for score in scores if score.model == model]
    return DiceByStructure(
        {
            name: mean_dice([(score.subject, score.structures[name].dice) for score in own], 1)
            for name in own[0].structures
        }
    )
