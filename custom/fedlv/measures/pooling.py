"""Sites' means combined into the mean over all their scans. A withheld score is left out."""

from collections.abc import Iterable, Sequence

from fedlv.measures.means import pool_dice, pool_mean, weighted_mean
from fedlv.measures.scores import EjectionScores, ModelScores, StructureScores


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _pool_structure(parts: Sequence[StructureScores]) -> StructureScores:
    return StructureScores(
        **pool_mean(parts).model_dump(),
        hd95_mm=weighted_mean((part.hd95_mm, part.scans - (part.failures or 0)) for part in parts),
        failures=_total(part.failures for part in parts),
    )


def pool_models(sites: Sequence[ModelScores]) -> ModelScores:
    ejections = [site.ef for site in sites if site.ef.failures is not None]
    return ModelScores(
        lv=_pool_structure([site.lv for site in sites]),
        myocardium=_pool_structure([site.myocardium for site in sites]),
        ef=EjectionScores(
            error_points=weighted_mean(
                (part.error_points, part.subjects - (part.failures or 0)) for part in ejections
            ),
            subjects=sum(part.subjects for part in ejections),
            failures=_total(part.failures for part in ejections),
        ),
        oracle_crop=pool_dice([site.oracle_crop for site in sites]),
    )
