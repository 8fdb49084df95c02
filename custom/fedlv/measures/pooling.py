"""Sites' means combined into the mean over all their scans. A withheld score is left out."""

from collections.abc import Iterable, Sequence

from fedlv.measures.scores import DiceScores, EjectionScores, MeanDice, ModelScores, StructureScores


def _weighted(means: Iterable[tuple[float | None, int]]) -> float | None:
    known = [(mean, count) for mean, count in means if mean is not None and count]
    return sum(mean * count for mean, count in known) / sum(count for _, count in known) if known else None


def _pool_mean(parts: Sequence[MeanDice]) -> MeanDice:
    return MeanDice(
        dice=_weighted((part.dice, part.scans) for part in parts),
        scans=sum(part.scans for part in parts if part.dice is not None),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _pool_structure(parts: Sequence[StructureScores]) -> StructureScores:
    return StructureScores(
        **_pool_mean(parts).model_dump(),
        hd95_mm=_weighted((part.hd95_mm, part.scans - (part.failures or 0)) for part in parts),
        failures=_total(part.failures for part in parts),
    )


def pool_dice(sites: Sequence[DiceScores]) -> DiceScores:
    return DiceScores(
        lv=_pool_mean([site.lv for site in sites]), myocardium=_pool_mean([site.myocardium for site in sites])
    )


def pool_models(sites: Sequence[ModelScores]) -> ModelScores:
    ejections = [site.ef for site in sites if site.ef.failures is not None]
    return ModelScores(
        lv=_pool_structure([site.lv for site in sites]),
        myocardium=_pool_structure([site.myocardium for site in sites]),
        ef=EjectionScores(
            error_points=_weighted(
                (part.error_points, part.subjects - (part.failures or 0)) for part in ejections
            ),
            subjects=sum(part.subjects for part in ejections),
            failures=_total(part.failures for part in ejections),
        ),
        oracle_crop=pool_dice([site.oracle_crop for site in sites]),
    )
