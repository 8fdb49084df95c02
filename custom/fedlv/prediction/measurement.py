"""One row of measurements.csv, computed from a segmentation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, STRUCTURES, Structure, structures_named
from fedlv.data.images import Image
from fedlv.data.images.image import Concern, Note, volume_ml
from fedlv.measures.heartbeat import trough_notes
from fedlv.measures.quality import (
    Doubt,
    Flag,
    Places,
    gap_doubts,
    jump_doubts,
    stack_flags,
    value_flags,
)
from fedlv.measures.thickness import SEGMENT_COLUMNS, WALL_COLUMNS, wall_columns
from fedlv.measures.volumes import MYOCARDIUM_G_PER_ML, Cycle, base_comes_first, ejection_fraction, find_cycle
from fedlv.prediction.studies import FUNCTION_COLUMNS, Acquisition

LEADING_COLUMNS = (
    *("scan", "lv_ml", "edv_ml", "esv_ml", "sv_ml", "ef_percent", "mass_g", "ed_frame", "es_frame", "flags"),
)
EDITED = "edited"
_QUANTITIES = {
    "chamber": ("ml", "edv_ml", "esv_ml", "sv_ml", "ef_percent", "ed_frame", "es_frame", "confidence"),
    "wall": ("mass_g",),
    "none": ("ml",),
}
_SUMMARY = {
    "lv_ml": "cavity {:.1f} ml",
    "edv_ml": "EDV {:.1f} ml",
    "esv_ml": "ESV {:.1f} ml",
    "ef_percent": "EF {:.1f} %",
    "mass_g": "mass {:.1f} g",
    "ml": "{:.1f} ml",
}


@dataclass(frozen=True)
class Measurement:
    """`lv_ml` is for a 3D scan, and the cine fields for a 4D one. What was not measured is None.

    `others` has every further number that could be known, by column: `others.get("rv_ef_percent")`.
    `series` names the DICOM series that were measured. `doubts` say where to look, the weightiest first.
    """

    scan: str
    lv_ml: float | None = None
    edv_ml: float | None = None
    esv_ml: float | None = None
    sv_ml: float | None = None
    ef_percent: float | None = None
    mass_g: float | None = None
    ed_frame: int | None = None
    es_frame: int | None = None
    flags: tuple[str, ...] = ()
    others: Mapping[str, float] = field(default_factory=dict, hash=False)
    series: str = ""
    patient_id: str = ""
    study_date: str = ""
    doubts: tuple[Doubt, ...] = ()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Measurement":
        """The measurement whose fields were stored as JSON."""
        doubts = tuple(Doubt(**each) for each in stored.get("doubts", ()))
        return cls(**{**stored, "flags": tuple(stored["flags"]), "doubts": doubts})

    @property
    def failed(self) -> bool:
        """Whether the scan gave no numbers."""
        return self.lv_ml is None and self.edv_ml is None

    @property
    def phases(self) -> dict[str, int]:
        """The frames of ED and ES, if they were found."""
        frames = {"ED": self.ed_frame, "ES": self.es_frame}
        return {phase: frame for phase, frame in frames.items() if frame is not None}

    @property
    def cycles(self) -> dict[str, Cycle]:
        """The ED and ES of each ventricle that has them, by the structure's name."""
        cells = {f"{CAVITY.name}_{phase}_frame": getattr(self, f"{phase}_frame") for phase in ("ed", "es")}
        cells |= self.others
        frames = {name: (cells.get(f"{name}_ed_frame"), cells.get(f"{name}_es_frame")) for name in STRUCTURES}
        return {name: Cycle(ed, es) for name, (ed, es) in frames.items() if ed is not None and es is not None}

    @property
    def edited(self) -> bool:
        """Whether it is that of a mask which someone corrected."""
        return EDITED in self.flags

    @property
    def wall_mm(self) -> list[float | None]:
        """The end-diastolic wall thickness of the 16 AHA segments."""
        return [self.others.get(column) for column in SEGMENT_COLUMNS]

    def row(self) -> dict[str, Any]:
        """Its cells by column."""
        cells = {name: value for name, value in vars(self).items() if name != "others"}
        doubts = " ".join(doubt.sentence for doubt in self.doubts)
        return {**self.others, **cells, "flags": "; ".join(self.flags), "doubts": doubts}

    def doubting(self, doubts: Iterable[Doubt]) -> "Measurement":
        """The same, with these doubts too and the flags that they raise."""
        every = sorted(dict.fromkeys([*self.doubts, *doubts]), key=lambda doubt: (not doubt.flag, -doubt.ml))
        named = {flag.partition(":")[0] for flag in self.flags}
        raised = sorted({doubt.flag for doubt in every if doubt.flag} - named)
        return replace(self, flags=(*self.flags, *raised), doubts=tuple(every))

    def summary(self) -> str:
        """One line for a terminal or a picture's title."""
        cells = self.row()
        parts = [form.format(cells[name]) for name, form in _SUMMARY.items() if cells.get(name) is not None]
        for structure in _further(tuple(STRUCTURES.values())):
            parts += [
                f"{structure.name.upper()} {_SUMMARY[quantity].format(self.others[column])}"
                for quantity, column in _columns(structure).items()
                if column in self.others and quantity in _SUMMARY
            ]
        line = f"{self.scan}: {', '.join([*parts, *self.flags])}"
        return "".join(character if character.isprintable() else "?" for character in line)


def further_columns() -> list[str]:
    """A measurement's columns after the leading ones, whichever structures the model knows."""
    structures = _further(structures_named(STRUCTURES))
    volumes = [column for structure in structures for column in _columns(structure).values()]
    return [
        "confidence",
        "patient_id",
        "study_date",
        *volumes,
        *FUNCTION_COLUMNS,
        *WALL_COLUMNS,
        "series",
        "doubts",
    ]


def measure_mask(
    name: str,
    mask: np.ndarray,
    image: Image,
    structures: Sequence[Structure],
    acquisition: Acquisition,
    *,
    cycles: Mapping[str, Cycle] | None = None,
    doubts: Sequence[Doubt] = (),
    base_first: bool | None = None,
) -> tuple[Measurement, np.ndarray]:
    """The row of a (frames, slices, rows, columns) mask, whoever drew it, and the cavity's ml in each frame.

    `cycles` fixes ED and ES for the ventricles that it names; the others' are their fullest and emptiest
    frames. `doubts` are the model's that still stand. Those that the mask itself gives are added, and count
    the slices from the end that `base_first` names or, without it, from the cavity's wider end.
    """
    spacing = image.volume.spacing
    slice_ml = {
        each: np.array([[volume_ml(plane, spacing) for plane in frame == each.value] for frame in mask])
        for each in structures
    }
    curves = {each: volumes.sum(axis=1) for each, volumes in slice_ml.items()}
    curve, notes = curves[CAVITY], list(image.notes)
    if CAVITY.name not in (cycles or {}) and not any(note.spoils_the_beat for note in notes):
        notes += trough_notes(curve)
    flags = [str(note) for note in notes]
    cycles = _cycles(curves, cycles or {})
    cycle = cycles.get(CAVITY.name)
    blank = Measurement(
        name, series=image.series(), patient_id=acquisition.patient_id, study_date=acquisition.study_date
    )
    refusals = [Flag.NO_HEART] * (not curve.any() or (len(curve) > 1 and not cycle))
    if refusals or any(note.spoils_the_beat for note in notes):
        return replace(blank, flags=(*flags, *refusals)), curve
    if image.is_ed_and_es and cycle and cycle.ed_frame == 1:
        flags.append(
            str(Note(Concern.PHASES_SWAPPED, "the file given as ES is the fuller, and is measured as ED"))
        )
    found = {each: _quantities(each, curves[each], cycles.get(each.name, cycle)) for each in structures}
    values: dict[str, Any] = {"lv_ml" if key == "ml" else key: value for key, value in found[CAVITY].items()}
    values |= found.get(MYOCARDIUM, {})
    others = {
        _columns(each)[key]: value for each in _further(structures) for key, value in found[each].items()
    }
    ed_frame = cycle.ed_frame if cycle else 0
    flags += [
        *stack_flags(mask[ed_frame], spacing, mask[cycle.es_frame] if cycle else None),
        *value_flags(values, others),
        *(f"{Flag.NOT_FOUND}: {each.title}" for each in structures if not found[each]),
    ]
    others |= acquisition.function(values | others, curve) | wall_columns(mask[ed_frame], image.affine)
    if base_first is None:
        base_first = base_comes_first(mask[curve.argmax()] == CAVITY.value, image.affine)
    places = Places(len(mask), mask.shape[1], base_first, cycles)
    own = gap_doubts(slice_ml[CAVITY], ed_frame, places)
    for each in structures:
        if each.name in cycles:
            own += jump_doubts(each, slice_ml[each], places)
    return replace(blank, **values, flags=tuple(flags), others=others).doubting([*doubts, *own]), curve


def _cycles(curves: Mapping[Structure, np.ndarray], chosen: Mapping[str, Cycle]) -> dict[str, Cycle]:
    """A chosen frame must hold the chamber. In a pair of frames, ED and ES are the left ventricle's."""
    cycles = {}
    for structure, curve in curves.items():
        cycle = chosen.get(structure.name)
        if not (cycle and curve[[cycle.ed_frame, cycle.es_frame]].all()):
            cycle = find_cycle(curve) if structure is CAVITY or len(curve) > 2 else None
        if cycle and structure.clean_up == "chamber":
            cycles[structure.name] = cycle
    return cycles


def _further(structures: Sequence[Structure]) -> list[Structure]:
    """All but the left ventricle's two, whose columns are the leading ones."""
    return [each for each in structures if each not in (CAVITY, MYOCARDIUM)]


def _columns(structure: Structure) -> dict[str, str]:
    return {quantity: f"{structure.name}_{quantity}" for quantity in _QUANTITIES[structure.clean_up]}


def _quantities(structure: Structure, curve: np.ndarray, cycle: Cycle | None) -> dict[str, float]:
    """Nothing, if the structure is absent where it is to be measured."""
    at_ed = curve[cycle.ed_frame if cycle else 0]
    if not at_ed:
        return {}
    frames = {}
    if structure.clean_up == "wall":
        values = {"mass_g": at_ed * MYOCARDIUM_G_PER_ML}
    elif structure.clean_up == "chamber" and cycle:
        if not (at_es := curve[cycle.es_frame]):
            return {}
        values = {"edv_ml": at_ed, "esv_ml": at_es, "sv_ml": at_ed - at_es}
        values["ef_percent"], frames = ejection_fraction(at_ed, at_es), vars(cycle)
    else:
        values = {"ml": at_ed}
    return {quantity: round(float(value), 2) for quantity, value in values.items()} | frames
