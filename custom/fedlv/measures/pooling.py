"""Sites' means combined into the mean over all their scans. A withheld score is left out, and marked."""

from collections.abc import Iterable, Sequence

from fedlv.measures.means import pool_dice, pool_mean, weighted_mean
from fedlv.measures.model_scores import MeanError, ModelScores, StructureScores
from fedlv.measures.spread import pool_spreads


def pool_models(sites: Sequence[ModelScores]) -> ModelScores:
    """One model's scores, or those of the sites' own models, over all sites."""
    names = dict.fromkeys(name for site in sites for name in site.structures)
    keys = dict.fromkeys(key for site in sites for key in site.errors)
    return ModelScores(
        structures={name: _pool_structure([site[name] for site in sites]) for name in names},
        errors={key: _pool_error([site.errors.get(key, MeanError()) for site in sites]) for key in keys},
        oracle_crop=pool_dice([site.oracle_crop for site in sites]),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _pool_structure(parts: Sequence[StructureScores]) -> StructureScores:
    shown = [part for part in parts if part.dice is not None]
    misses = [part.failures for part in shown]
    return StructureScores(
        **pool_mean(shown).model_dump(),
        hd95_mm=weighted_mean((part.hd95_mm, part.hd95_scans) for part in shown),
        hd95_scans=sum(part.hd95_scans for part in shown),
        subjects=sum(part.subjects for part in shown),
        hd95_subjects=sum(part.hd95_subjects for part in shown),
        dice_spread=pool_spreads(part.dice_spread for part in shown),
        hd95_spread=pool_spreads(part.hd95_spread for part in shown),
        failures=None if None in misses else _total(misses),  # a site withholds only a count above 0
        withheld=any(part.withheld for part in parts),
        learnt=any(part.learnt for part in parts),
    )


def _pool_error(parts: Sequence[MeanError]) -> MeanError:
    counted = [part for part in parts if part.failures is not None]
    return MeanError(
        error=weighted_mean((part.error, part.averaged) for part in counted),
        spread=pool_spreads(part.spread for part in counted),
        signed=pool_spreads(part.signed for part in counted),
        averaged=sum(part.averaged for part in counted),
        subjects=sum(part.subjects for part in counted),
        failures=_total(part.failures for part in counted),
        withheld=any(part.withheld for part in parts),
    )
