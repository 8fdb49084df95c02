"""From a site's scores of single scans to the means that it may send."""

from collections.abc import Mapping, Sequence

from fedlv.anatomy import CAVITY, MYOCARDIUM, structures_named
from fedlv.measures.indices import Index, indices_of
from fedlv.measures.intervals import by_subject
from fedlv.measures.means import DiceScores, guarded_mean, mean_dice
from fedlv.measures.model_scores import MeanError, ModelScores, StructureScores
from fedlv.measures.scan_scores import Case, ScanScore, learnt_structures
from fedlv.measures.spread import guarded_spread, signed_spread, spread_floor

Scores = Sequence[ScanScore]
Values = Mapping[Case, float | None]  # None is a miss


def summarise_models(scores: Scores, min_subjects: int) -> dict[str, ModelScores]:
    """Each model's means, by its name. `personalized` is always there.

    A miss has no HD95 and no volume, so a model that misses a hard case would look better. Those means
    therefore leave out what any of the models missed. No second mean over a model's own subjects is given:
    the difference of the two would be one patient's value.
    """
    names = dict.fromkeys(["personalized", *(score.model for score in scores)])
    models = {name: [score for score in scores if score.model == name] for name in names}
    return {name: summarise(own, min_subjects, list(models.values())) for name, own in models.items()}


def summarise(scores: Scores, min_subjects: int, compared: Sequence[Scores] = ()) -> ModelScores:
    """One model's means, over what it and the `compared` models all measured."""
    # results.json always has the left ventricle's entries, so that a program can rely on them.
    structures = structures_named({each.name for each in (CAVITY, MYOCARDIUM, *learnt_structures(scores))})
    # Scores stored by fedlv 0.1.0 have no volume but the cavity's.
    measured = [
        each for each in structures if each == CAVITY or any(s[each.name].ml is not None for s in scores)
    ]
    return ModelScores(
        structures={each.name: _structure(each.name, scores, compared, min_subjects) for each in structures},
        errors={each.key: _error(each, scores, compared, min_subjects) for each in indices_of(*measured)},
        oracle_crop=DiceScores(
            {
                each.name: mean_dice(((s.subject, s[each.name].oracle_dice) for s in scores), min_subjects)
                for each in structures
            }
        ),
    )


def overlaps(structure: str, scores: Scores) -> Values:
    """The Dice of each scan in which `structure` is scored."""
    return {
        (score.subject, score.phase): dice for score in scores if (dice := score[structure].dice) is not None
    }


def distances(structure: str, scores: Scores) -> Values:
    """The HD95 of each scan in which `structure` is scored."""
    return {
        (score.subject, score.phase): score[structure].hd95_mm
        for score in scores
        if score[structure].dice is not None
    }


def errors(index: Index, scores: Scores) -> Values:
    """Each subject's absolute error."""
    return {(subject, ""): reading.error for subject, reading in index.readings(scores).items()}


def measured_by_all(own: Values, *others: Values) -> dict[Case, float]:
    """`own` values, without what it or any of the `others` missed."""
    missed = {key for values in others for key, value in values.items() if value is None}
    return {key: value for key, value in own.items() if value is not None and key not in missed}


def _guarded(values: Mapping[Case, float], min_subjects: int) -> tuple[float | None, int]:
    mean = guarded_mean(((case[0], value) for case, value in values.items()), min_subjects)
    return mean, 0 if mean is None else len(values)


def _misses(values: Values, structure: str, scores: Scores, min_subjects: int) -> int | None:
    """A miss scores 0, so their number gives the mean Dice of the rest. None if the rest are too few."""
    found = {score.subject for score in scores if score[structure].dice}
    return None if 0 < len(found) < min_subjects else list(values.values()).count(None)


def _structure(name: str, scores: Scores, compared: Sequence[Scores], min_subjects: int) -> StructureScores:
    overlap = mean_dice(((score.subject, score[name].dice) for score in scores), min_subjects)
    own = distances(name, scores)
    common = measured_by_all(own, *(distances(name, other) for other in compared))
    hd95_mm, hd95_scans = _guarded(common, min_subjects)
    subjects = by_subject(measured_by_all(overlaps(name, scores)))
    # A missed subject's Dice is known to be 0, so it hides no one in a spread.
    hidden = sum(map(any, subjects)) >= spread_floor(min_subjects)
    return StructureScores(
        **overlap.model_dump(),
        hd95_mm=hd95_mm,
        hd95_scans=hd95_scans,
        subjects=len(subjects),
        hd95_subjects=len(by_subject(common)) if hd95_scans else 0,
        dice_spread=guarded_spread(subjects, min_subjects) if hidden else None,
        hd95_spread=guarded_spread(by_subject(common), min_subjects),
        failures=None if overlap.dice is None else _misses(own, name, scores, min_subjects),
        withheld=bool(own) and hd95_mm is None and min_subjects > 1,
        learnt=all(name in score.structures for score in scores),
    )


def _error(index: Index, scores: Scores, compared: Sequence[Scores], min_subjects: int) -> MeanError:
    own = errors(index, scores)
    common = measured_by_all(own, *(errors(index, each) for each in compared))
    error, averaged = _guarded(common, min_subjects)
    signed = [
        reading.model - reading.reference
        for subject, reading in index.readings(scores).items()
        if reading.model is not None and (subject, "") in common
    ]
    return MeanError(
        error=error,
        spread=guarded_spread(by_subject(common), min_subjects),
        signed=signed_spread(signed, min_subjects),
        averaged=averaged,
        subjects=len(own),
        failures=_misses(own, index.structure.name, scores, min_subjects)
        if len(own) >= min_subjects
        else None,
        withheld=bool(own) and error is None and min_subjects > 1,
    )
