"""One row of measurements.csv, computed from a segmentation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.images.volume import Spacing
from fedlv.learning.inference import Segmentation
from fedlv.measures.quality import SURE, Flag, curve_flags, stack_flags, value_flags
from fedlv.measures.volumes import MYOCARDIUM_G_PER_ML, ejection_fraction, find_cycle, volume_ml


@dataclass(frozen=True)
class Measurement:
    """`lv_ml` is for a 3D scan, and the cine fields for a 4D one. What was not measured is None."""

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

    @property
    def failed(self) -> bool:
        return self.lv_ml is None and self.edv_ml is None

    def summary(self) -> str:
        amounts = (
            ("cavity", self.lv_ml, "ml"),
            ("EDV", self.edv_ml, "ml"),
            ("ESV", self.esv_ml, "ml"),
            ("EF", self.ef_percent, "%"),
            ("mass", self.mass_g, "g"),
        )
        parts = [f"{name} {value:.1f} {unit}" for name, value, unit in amounts if value is not None]
        printable = "".join(character if character.isprintable() else "?" for character in self.scan)
        return f"{printable}: {', '.join([*parts, *self.flags])}"


def measure(
    name: str, segmentation: Segmentation, spacing: Spacing, slice_widths: np.ndarray
) -> tuple[Measurement, np.ndarray]:
    """The measurement, and the cavity's volume in each frame."""
    mask = segmentation.mask
    curve = volume_ml(mask == CAVITY.value, spacing, slice_widths)
    cycle = find_cycle(curve)
    if not curve.any() or (len(curve) > 1 and not cycle):
        return Measurement(name, flags=(Flag.NO_HEART,)), curve
    values: dict[str, Any] = {"lv_ml": curve[0]}
    if cycle:
        edv, esv = curve[cycle.ed_frame], curve[cycle.es_frame]
        values = {"edv_ml": edv, "esv_ml": esv, "sv_ml": edv - esv, "ef_percent": ejection_fraction(edv, esv)}
    fullest = mask[cycle.ed_frame if cycle else 0]
    if (fullest == MYOCARDIUM.value).any():
        values["mass_g"] = volume_ml(fullest == MYOCARDIUM.value, spacing, slice_widths) * MYOCARDIUM_G_PER_ML
    flags = [
        *([Flag.UNCERTAIN] if segmentation.confidence < SURE else []),
        *stack_flags(fullest == CAVITY.value, spacing, slice_widths),
        *([Flag.AT_CROP_EDGE] if segmentation.touches_crop_edge else []),
        *curve_flags(curve),
        *value_flags(values),
    ]
    values = {key: round(float(value), 2) for key, value in values.items()} | (vars(cycle) if cycle else {})
    return Measurement(name, **values, flags=tuple(flags)), curve
