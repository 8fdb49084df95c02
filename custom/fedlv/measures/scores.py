"""A patient's scores: one model's on each scan, and the clinical indices. They never leave the site."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from fedlv.anatomy import CAVITY, MYOCARDIUM, STRUCTURES, Structure, structures_named
from fedlv.measures.volumes import MYOCARDIUM_G_PER_ML, ejection_fraction

# What a value belongs to: a subject (after its site, where there are several) and, last, a phase or visit.
Case = tuple[str, ...]

_KINDS = {"chamber": ("EDV", "ESV", "EF"), "wall": ("mass",), "none": ()}
_PHASES = {"EDV": ("ED",), "ESV": ("ES",), "EF": ("ED", "ES"), "mass": ("ED",)}
_PHASE_AND_VISIT = re.compile(r"((?:\w+_)?E[DS]|frame\d+) (.+)")
_UNITS = {"EDV": "ml", "ESV": "ml", "EF": "points", "mass": "g"}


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


@dataclass(frozen=True)
class Reading:
    """One subject's index. `model` is None if the model missed the structure in a phase that it needs."""

    model: float | None
    reference: float

    @property
    def error(self) -> float | None:
        """The absolute difference."""
        return None if self.model is None else abs(self.model - self.reference)


@dataclass(frozen=True)
class Index:
    """The EDV, ESV, EF or mass of a structure. The left ventricle's go by their bare names."""

    structure: Structure
    kind: str

    @property
    def key(self) -> str:
        """Its name in results: `ef`, `mass`, `rv_edv`."""
        return self.kind.lower() if self._bare else f"{self.structure.name}_{self.kind.lower()}"

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return self.kind if self._bare else f"{self.structure.title} {self.kind}"

    @property
    def unit(self) -> str:
        """That of a difference: ml, g, or points of EF."""
        return _UNITS[self.kind]

    @property
    def _bare(self) -> bool:
        return self.structure in (CAVITY, MYOCARDIUM)

    def readings(self, scores: Iterable[ScanScore]) -> dict[Case, Reading]:
        """From one model's scores, by subject and visit, wherever the labels give this index."""
        found, name = {}, self.structure.name
        for visit, beat in _heartbeats(scores).items():
            # A ventricle that was contoured on frames of its own has phases such as RV_ED.
            scans = (beat.get(f"{name.upper()}_{phase}") or beat.get(phase) for phase in _PHASES[self.kind])
            parts = [scan[name] for scan in scans if scan]
            references = [part.reference_ml for part in parts if part.reference_ml]
            volumes = [part.ml for part in parts if part.ml]
            if len(references) == len(_PHASES[self.kind]):
                model = self._from_volumes(*volumes) if len(volumes) == len(parts) else None
                found[visit] = Reading(model, self._from_volumes(*references))
        return found

    def _from_volumes(self, *ml: float) -> float:
        if self.kind == "EF":
            return ejection_fraction(*ml)
        return ml[0] * (MYOCARDIUM_G_PER_ML if self.kind == "mass" else 1)


def indices_of(*structures: Structure) -> list[Index]:
    """EDV, ESV and EF for a chamber, and the mass at ED for a wall."""
    return [Index(structure, kind) for structure in structures for kind in _KINDS[structure.clean_up]]


def _heartbeats(scores: Iterable[ScanScore]) -> dict[Case, dict[str, ScanScore]]:
    """Each visit's ED and ES: by name, or else the frames with the largest and smallest cavity label."""
    beats: dict[Case, dict[str, ScanScore]] = defaultdict(dict)
    for score in scores:
        named = _PHASE_AND_VISIT.fullmatch(score.phase)
        phase, visit = named.groups() if named else (score.phase, "")
        beats[score.subject, visit][phase] = score
    for phases in beats.values():
        volumes = {phase: ml for phase, score in phases.items() if (ml := score[CAVITY.name].reference_ml)}
        if len(volumes) > 1 and not {"ED", "ES"} <= phases.keys():
            emptiest, *_, fullest = sorted(volumes, key=volumes.__getitem__)
            phases.update(ED=phases[fullest], ES=phases[emptiest])
    return beats
