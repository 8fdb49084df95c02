"""A model's mean test scores: all of them that may leave a site, and how the sites' are pooled."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from fedlv.anatomy import STRUCTURES, StructureName
from fedlv.measures.means import (
    Bias,
    Count,
    DiceByStructure,
    MeanDice,
    Spread,
    pool_biases,
    pool_dice,
    pool_mean,
    pool_spreads,
    weighted_mean,
)
from fedlv.measures.scores import Index, indices_of
from fedlv.schema import Record

# An EF from a nearly empty ED mask has no natural limit, so this only keeps sums finite.
Error = Annotated[float, Field(ge=0, le=1e9)]


class StructureMeans(MeanDice):
    """Dice is over all `scans`, of which the model missed `failures`; HD95 is over `hd95_scans` of them.

    Where a mean is None, either too few subjects stand behind it and it is `withheld`, or the model has not
    `learnt` the structure, or it is not labelled.
    """

    hd95_mm: Annotated[float, Field(ge=0, le=1e5)] | None = None
    hd95_scans: Count = 0
    subjects: Count = 0
    hd95_subjects: Count = 0
    dice_spread: Spread | None = None
    hd95_spread: Spread | None = None
    dice_minus_global: Spread | None = None
    failures: Count | None = None
    withheld: bool = False
    learnt: bool = True

    @model_validator(mode="after")
    def _counts_fit(self) -> Self:
        if self.hd95_scans + (self.failures or 0) > self.scans:
            raise ValueError("more scans are measured and missed than there are.")
        return self


class MeanError(Record):
    """The mean absolute `error` over `averaged` of the `subjects`. The model missed `failures` of them."""

    error: Error | None = None
    spread: Spread | None = None
    signed: Bias | None = None  # of model minus label
    minus_global: Spread | None = None
    averaged: Count = 0
    subjects: Count = 0
    failures: Count | None = None
    withheld: bool = False

    @model_validator(mode="after")
    def _counts_fit(self) -> Self:
        if self.averaged + (self.failures or 0) > self.subjects:
            raise ValueError("more subjects are measured and missed than there are.")
        return self


class ModelMeans(BaseModel):
    """Written and read flat, as results.json has it: `lv.dice`, `ef.error_points`, `rv_edv.error_ml`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    structures: dict[StructureName, StructureMeans] = {}
    errors: dict[str, MeanError] = {}  # by `Index.key`
    oracle_crop: DiceByStructure = DiceByStructure({})

    def __getitem__(self, structure: str) -> StructureMeans:
        return self.structures.get(structure, StructureMeans(learnt=False))

    @property
    def is_untested(self) -> bool:
        """Whether the site has no test subjects."""
        return not any(part.scans or part.withheld for part in self.structures.values())

    @model_serializer
    def _flat(self) -> dict[str, Any]:
        indices, errors = _known_indices(), {}
        for key, part in self.errors.items():
            errors[key] = {f"error_{indices[key].unit}": part.error, **part.model_dump(exclude={"error"})}
        structures = {name: part.model_dump() for name, part in self.structures.items()}
        return structures | errors | {"oracle_crop": self.oracle_crop.model_dump()}

    @model_validator(mode="before")
    @classmethod
    def _from_flat(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys() <= cls.model_fields.keys():
            return given
        indices = _known_indices()
        nested: dict[str, Any] = {"structures": {}, "errors": {}}
        for key, part in given.items():
            if key in indices and isinstance(part, dict):
                error = f"error_{indices[key].unit}"
                nested["errors"][key] = {"error" if name == error else name: part[name] for name in part}
            elif key == "oracle_crop":
                nested[key] = part
            else:
                nested["structures"][key] = part
        return nested

    @model_validator(mode="after")
    def _known_indices_only(self) -> Self:
        if not self.errors.keys() <= _known_indices().keys():
            raise ValueError("an error is given for an index that no structure has.")
        return self


def _known_indices() -> dict[str, Index]:
    return {index.key: index for index in indices_of(*STRUCTURES.values())}


def pool_models(sites: Sequence[ModelMeans]) -> ModelMeans:
    """One model's scores, or those of the sites' own models, over all sites. A withheld score is left out."""
    names = dict.fromkeys(name for site in sites for name in site.structures)
    keys = dict.fromkeys(key for site in sites for key in site.errors)
    return ModelMeans(
        structures={name: _pool_structure([site[name] for site in sites]) for name in names},
        errors={key: _pool_error([site.errors.get(key, MeanError()) for site in sites]) for key in keys},
        oracle_crop=pool_dice([site.oracle_crop for site in sites]),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _pool_structure(parts: Sequence[StructureMeans]) -> StructureMeans:
    shown = [part for part in parts if part.dice is not None]
    misses = [part.failures for part in shown]
    return StructureMeans(
        **pool_mean(shown).model_dump(),
        hd95_mm=weighted_mean((part.hd95_mm, part.hd95_scans) for part in shown),
        hd95_scans=sum(part.hd95_scans for part in shown),
        subjects=sum(part.subjects for part in shown),
        hd95_subjects=sum(part.hd95_subjects for part in shown),
        dice_spread=pool_spreads(part.dice_spread for part in shown),
        hd95_spread=pool_spreads(part.hd95_spread for part in shown),
        dice_minus_global=pool_spreads(part.dice_minus_global for part in shown),
        failures=None if None in misses else _total(misses),  # a site withholds only a count above 0
        withheld=any(part.withheld for part in parts),
        learnt=any(part.learnt for part in parts),
    )


def _pool_error(parts: Sequence[MeanError]) -> MeanError:
    counted = [part for part in parts if part.failures is not None]
    return MeanError(
        error=weighted_mean((part.error, part.averaged) for part in counted),
        spread=pool_spreads(part.spread for part in counted),
        signed=pool_biases([part.signed for part in counted]),
        minus_global=pool_spreads(part.minus_global for part in counted),
        averaged=sum(part.averaged for part in counted),
        subjects=sum(part.subjects for part in counted),
        failures=_total(part.failures for part in counted),
        withheld=any(part.withheld for part in parts),
    )
