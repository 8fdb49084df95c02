"""From a site's scores of single scans to the means that it may send."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from fedlv.anatomy import CAVITY, MYOCARDIUM, structures_named
from fedlv.measures.intervals import by_subject
from fedlv.measures.means import (
    DiceByStructure,
    guarded_mean,
    guarded_spread,
    mean_dice,
    paired_spread,
    rounded_bias,
    spread_floor,
)
from fedlv.measures.model_means import MeanError, ModelMeans, StructureMeans
from fedlv.measures.scores import Case, Index, ScanScore, indices_of, learnt_structures

Values = Mapping[Case, float | None]  # None is a miss


def summarise_models(scores: Sequence[ScanScore], min_subjects: int) -> dict[str, ModelMeans]:
    """Each model's means, by its name. `personalized` is always there.

    A miss has no HD95 and no volume, so a model that misses a hard case would look better. Those means
    therefore leave out what any of the models missed. No second mean over a model's own subjects is given:
    the difference of the two would be one patient's value.
    """
    names = dict.fromkeys(["personalized", *(score.model for score in scores)])
    models = {name: [score for score in scores if score.model == name] for name in names}
    return {
        name: summarise(own, min_subjects, [each for each in models.values() if each is not own])
        for name, own in models.items()
    }


def summarise(
    scores: Sequence[ScanScore], min_subjects: int, compared: Sequence[Sequence[ScanScore]] = ()
) -> ModelMeans:
    """One model's means, over what it and the `compared` models all measured.

    A site's own model is also paired with the global one, if that is among them.
    """
    # results.json always has the left ventricle's entries, so that a program can rely on them.
    structures = structures_named({each.name for each in (CAVITY, MYOCARDIUM, *learnt_structures(scores))})
    # Scores stored by fedlv 0.1.0 have no volume but the cavity's.
    measured = [
        each
        for each in structures
        if each == CAVITY or any(s[each.name].ml is not None or s[each.name].reference_ml for s in scores)
    ]
    return ModelMeans(
        structures={each.name: _structure(each.name, scores, compared, min_subjects) for each in structures},
        errors={each.key: _error(each, scores, compared, min_subjects) for each in indices_of(*measured)},
        oracle_crop=DiceByStructure(
            {
                each.name: mean_dice(((s.subject, s[each.name].oracle_dice) for s in scores), min_subjects)
                for each in structures
            }
        ),
    )


def overlaps(structure: str, scores: Sequence[ScanScore]) -> Values:
    """The Dice of each scan in which `structure` is scored."""
    return {
        (score.subject, score.phase): dice for score in scores if (dice := score[structure].dice) is not None
    }


def distances(structure: str, scores: Sequence[ScanScore]) -> Values:
    """The HD95 of each scan in which `structure` is scored."""
    return {
        (score.subject, score.phase): score[structure].hd95_mm
        for score in scores
        if score[structure].dice is not None
    }


def errors(index: Index, scores: Sequence[ScanScore]) -> Values:
    """The absolute error at each subject's visit."""
    return {visit: reading.error for visit, reading in index.readings(scores).items()}


def measured_by_all(own: Values, *others: Values) -> dict[Case, float]:
    """`own` values, without what it or any of the `others` missed."""
    missed = {key for values in others for key, value in values.items() if value is None}
    return {key: value for key, value in own.items() if value is not None and key not in missed}


def differences(first: Values, second: Values) -> list[list[float]]:
    """For each subject, `first` minus `second` in the cases that both measured."""
    one, other = measured_by_all(first), measured_by_all(second)
    return by_subject({case: one[case] - other[case] for case in one.keys() & other.keys()})


def _global_among(compared: Sequence[Sequence[ScanScore]]) -> list[ScanScore]:
    return [score for scores in compared for score in scores if score.model == "global"]


def _guarded(values: Mapping[Case, float], min_subjects: int) -> tuple[float | None, int]:
    mean = guarded_mean(((case[0], value) for case, value in values.items()), min_subjects)
    return mean, 0 if mean is None else len(values)


def _misses(values: Values, structure: str, scores: Sequence[ScanScore], min_subjects: int) -> int | None:
    """A miss scores 0, so their number gives the mean Dice of the rest. None if the rest are too few."""
    found = {score.subject for score in scores if score[structure].dice}
    return None if 0 < len(found) < min_subjects else list(values.values()).count(None)


def _structure(
    name: str, scores: Sequence[ScanScore], compared: Sequence[Sequence[ScanScore]], min_subjects: int
) -> StructureMeans:
    overlap = mean_dice(((score.subject, score[name].dice) for score in scores), min_subjects)
    own = distances(name, scores)
    common = measured_by_all(own, *(distances(name, other) for other in compared))
    hd95_mm, hd95_scans = _guarded(common, min_subjects)
    subjects = by_subject(measured_by_all(overlaps(name, scores)))
    # A missed subject's Dice is known to be 0, so it hides no one in a spread.
    hidden = sum(map(any, subjects)) >= spread_floor(min_subjects)
    # Where only one model missed a scan, the difference is the other's Dice for that patient.
    shared = _global_among(compared)
    paired = (
        measured_by_all(own).keys() == measured_by_all(distances(name, shared)).keys() or min_subjects == 1
    )
    gains = differences(overlaps(name, scores), overlaps(name, shared)) if paired else []
    return StructureMeans(
        **overlap.model_dump(),
        hd95_mm=hd95_mm,
        hd95_scans=hd95_scans,
        subjects=len(subjects),
        hd95_subjects=len(by_subject(common)) if hd95_scans else 0,
        dice_spread=guarded_spread(subjects, min_subjects) if hidden else None,
        hd95_spread=guarded_spread(by_subject(common), min_subjects),
        dice_minus_global=paired_spread(gains, min_subjects),
        failures=None if overlap.dice is None else _misses(own, name, scores, min_subjects),
        withheld=bool(own) and hd95_mm is None and min_subjects > 1,
        learnt=name == CAVITY.name or any(name in score.structures for score in scores),
    )


def _error(
    index: Index, scores: Sequence[ScanScore], compared: Sequence[Sequence[ScanScore]], min_subjects: int
) -> MeanError:
    own = errors(index, scores)
    common = measured_by_all(own, *(errors(index, each) for each in compared))
    error, averaged = _guarded(common, min_subjects)
    readings, subjects = index.readings(scores), by_subject(common)
    spread, bias = guarded_spread(subjects, min_subjects), None
    if spread and (sizes := guarded_spread([[size] for size in common.values()], min_subjects)):
        exact = fmean(
            each.model - each.reference for visit in common if (each := readings[visit]).model is not None
        )
        bias = rounded_bias(exact, sizes, exact=min_subjects == 1)
    enough = len({subject for subject, _ in own}) >= min_subjects
    return MeanError(
        error=error,
        spread=spread,
        signed=bias,
        minus_global=paired_spread(differences(own, errors(index, _global_among(compared))), min_subjects),
        averaged=averaged,
        subjects=len(own),
        failures=_misses(own, index.structure.name, scores, min_subjects) if enough else None,
        withheld=bool(own) and error is None and min_subjects > 1,
    )
