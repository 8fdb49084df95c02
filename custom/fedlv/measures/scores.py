"""Scores of single scans, which stay at a site, and their means, which may leave it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from fedlv.measures.means import Count, DiceScores, MeanDice, guarded_mean, mean_dice
from fedlv.measures.volumes import ejection_fraction
from fedlv.schema import Record


@dataclass(frozen=True)
class ScanScore:
    """One model on one test scan. A miss has Dice 0 and no HD95; an unlabelled structure has neither."""

    model: str
    subject: str
    phase: str
    lv_dice: float
    lv_hd95_mm: float | None
    lv_oracle_dice: float
    myocardium_dice: float | None
    myocardium_hd95_mm: float | None
    myocardium_oracle_dice: float | None
    lv_ml: float
    reference_ml: float


class StructureScores(MeanDice):
    hd95_mm: float | None = None  # over the scans that did not fail
    failures: Count | None = None


class EjectionScores(Record):
    error_points: float | None = None  # mean absolute error, over the subjects that did not fail
    subjects: Count = 0
    failures: Count | None = None


class ModelScores(Record):
    lv: StructureScores = StructureScores()
    myocardium: StructureScores = StructureScores()
    ef: EjectionScores = EjectionScores()
    oracle_crop: DiceScores = DiceScores({})


def heartbeats(scores: Iterable[ScanScore]) -> list[tuple[ScanScore, ScanScore]]:
    """Each subject's ED and ES: by name, or else the frames with the largest and smallest labels."""
    pairs = []
    for _, group in groupby(sorted(scores, key=lambda score: score.subject), lambda score: score.subject):
        phases = {score.phase: score for score in group}
        by_volume = sorted(phases.values(), key=lambda score: score.reference_ml)
        if len(phases) > 1:
            named = "ED" in phases and "ES" in phases
            pairs.append((phases["ED"], phases["ES"]) if named else (by_volume[-1], by_volume[0]))
    return pairs


def ef_error(ed: ScanScore, es: ScanScore) -> float | None:
    """In percentage points. None if the cavity was missed in either phase."""
    if not (ed.lv_ml and es.lv_ml):
        return None
    return abs(ejection_fraction(ed.lv_ml, es.lv_ml) - ejection_fraction(ed.reference_ml, es.reference_ml))


def summarise(scores: Sequence[ScanScore], min_subjects: int) -> ModelScores:
    def column(name: str) -> list[tuple[str, float | None]]:
        return [(score.subject, getattr(score, name)) for score in scores]

    def structure(name: str) -> StructureScores:
        mean, distances = mean_dice(column(f"{name}_dice"), min_subjects), column(f"{name}_hd95_mm")
        failures = mean.scans - sum(value is not None for _, value in distances)
        return StructureScores(
            dice=mean.dice,
            scans=mean.scans,
            hd95_mm=guarded_mean(distances, min_subjects),
            failures=None if mean.dice is None else failures,
        )

    errors = [(ed.subject, ef_error(ed, es)) for ed, es in heartbeats(scores)]
    return ModelScores(
        lv=structure("lv"),
        myocardium=structure("myocardium"),
        ef=EjectionScores(
            error_points=guarded_mean(errors, min_subjects),
            subjects=len(errors),
            failures=sum(error is None for _, error in errors) if len(errors) >= min_subjects else None,
        ),
        oracle_crop=DiceScores(
            {name: mean_dice(column(f"{name}_oracle_dice"), min_subjects) for name in ("lv", "myocardium")}
        ),
    )
