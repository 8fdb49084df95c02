"""One model's scores on one scan. They are a patient's, and never leave the site."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from fedlv.anatomy import CAVITY, STRUCTURES, Structure, structures_named

# What a value belongs to: a subject (after its site, where there are several) and, last, a phase or visit.
Case = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class StructureScore:
    """A miss has Dice 0 and no HD95, and an unlabelled structure has neither.

    `ml` is the model's volume. `reference_ml` is the label's, if all of the structure is labelled.
    """

    dice: float | None = None
    hd95_mm: float | None = None
    oracle_dice: float | None = None
    ml: float | None = None
    reference_ml: float | None = None


@dataclass(frozen=True)
class ScanScore:
    """`structures` has an entry for each structure that the model learnt."""

    model: str
    subject: str
    phase: str
    structures: Mapping[str, StructureScore]

    def __getitem__(self, structure: str) -> StructureScore:
        return self.structures.get(structure, StructureScore())

    @property
    def lv_dice(self) -> float:
        """What scans are ranked by: the cavity's Dice or, where only others are labelled, the first one's."""
        parts = (self[CAVITY.name], *self.structures.values())
        return next((part.dice for part in parts if part.dice is not None), 0.0)

    def row(self) -> dict[str, Any]:
        """As scores.csv and scores.json hold it."""
        return {"model": self.model, "subject": self.subject, "phase": self.phase} | {
            _column(name, field): value
            for name, score in self.structures.items()
            for field, value in asdict(score).items()
        }

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """The inverse of `row`. A column that the row lacks is unknown."""
        structures = {
            name: StructureScore(
                **{field.name: row.get(_column(name, field.name)) for field in fields(StructureScore)}
            )
            for name in STRUCTURES
            if _column(name, "dice") in row
        }
        return cls(row["model"], row["subject"], row["phase"], structures)


def _column(structure: str, field: str) -> str:
    return field if (structure, field) == (CAVITY.name, "reference_ml") else f"{structure}_{field}"


def learnt_structures(scores: Iterable[ScanScore]) -> tuple[Structure, ...]:
    """The structures that the models behind `scores` segment."""
    return structures_named({name for score in scores for name in score.structures})


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Every key of `rows`, in the order in which they first appear."""
    return list(dict.fromkeys(key for row in rows for key in row))
