"""A model's mean test scores: all of them that may leave a site."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from fedlv.anatomy import STRUCTURES, StructureName
from fedlv.measures.indices import Index, indices_of
from fedlv.measures.means import Count, DiceScores, MeanDice
from fedlv.measures.spread import Spread
from fedlv.schema import Record

# An EF from a nearly empty ED mask has no natural limit, so this only keeps sums finite.
Error = Annotated[float, Field(ge=0, le=1e9)]


class StructureScores(MeanDice):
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
    signed: Spread | None = None  # of model minus label: its mean is the bias
    averaged: Count = 0
    subjects: Count = 0
    failures: Count | None = None
    withheld: bool = False

    @model_validator(mode="after")
    def _counts_fit(self) -> Self:
        if self.averaged + (self.failures or 0) > self.subjects:
            raise ValueError("more subjects are measured and missed than there are.")
        return self


class ModelScores(BaseModel):
    """Written and read flat, as results.json has it: `lv.dice`, `ef.error_points`, `rv_edv.error_ml`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    structures: dict[StructureName, StructureScores] = {}
    errors: dict[str, MeanError] = {}  # by `Index.key`
    oracle_crop: DiceScores = DiceScores({})

    def __getitem__(self, structure: str) -> StructureScores:
        return self.structures.get(structure, StructureScores(learnt=False))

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


def stored_scores(stored: dict[str, Any]) -> ModelScores:
    """One model's entry in results.json. fedlv 0.1.0 left out the counts that follow from the others."""
    completed = dict(stored)
    for key, part in stored.items():
        if key != "oracle_crop" and "withheld" not in part:
            mean, total, count = (
                ("error_points", "subjects", "averaged")
                if key == "ef"
                else ("hd95_mm", "scans", "hd95_scans")
            )
            known = part[mean] is not None
            completed[key] = part | {
                count: part[total] - part["failures"] if known else 0,
                "withheld": part[total] > 0 and not known,
            }
    return ModelScores.model_validate(completed)
