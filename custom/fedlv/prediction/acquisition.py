"""What a scan's headers say of its patient and heartbeat, and the columns that follow from that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np

from fedlv.data.images import Image
from fedlv.data.images.dicom_tags import Elements
from fedlv.measures.function import RATE_COLUMNS, body_surface_area, peak_rates
from fedlv.measures.volumes import failed_frames

_INDEXED = {
    "edv_ml": "edv_ml_m2",
    "esv_ml": "esv_ml_m2",
    "sv_ml": "sv_ml_m2",
    "mass_g": "mass_g_m2",
    "rv_edv_ml": "rv_edv_ml_m2",
    "rv_esv_ml": "rv_esv_ml_m2",
    "co_l_min": "co_l_min_m2",
}
FUNCTION_COLUMNS = ("heart_rate_bpm", "co_l_min", *RATE_COLUMNS, "bsa_m2", *_INDEXED.values())


@dataclass(frozen=True)
class Acquisition:
    """What is not known is empty or None. `times_ms` has each frame's time since the R wave."""

    patient_id: str = ""
    study_date: str = ""
    heart_rate_bpm: float | None = None
    height_m: float | None = None
    weight_kg: float | None = None
    times_ms: list[float] | None = None

    @classmethod
    def of(cls, image: Image) -> "Acquisition":
        """Slices are taken in different breath-holds, so rate and times are the median slice's."""
        cines = [[each for each in images if each] for images in image.sources or () if images[0]]
        if not cines:
            frames = np.arange(len(image.volume.voxels))
            return cls(times_ms=(frames * image.frame_ms).tolist() if image.frame_ms else None)
        header = Elements(cines[0][0].header, (), {})
        beats = [cine[0].beat_ms for cine in cines if cine[0].beat_ms]
        clocks = [[each.trigger_ms or 0 for each in cine] for cine in cines]
        clocks = sorted((each for each in clocks if (np.diff(each) > 0).all()), key=lambda each: each[-1])
        study_date = ""
        with suppress(ValueError):  # anonymisers leave impossible dates
            study_date = str(date.fromisoformat(header.text("StudyDate")))
        return cls(
            patient_id=header.text("PatientID"),
            study_date=study_date,
            heart_rate_bpm=60_000 / float(np.median(beats)) if beats else None,
            height_m=in_metres(header.number("PatientSize")),
            weight_kg=header.number("PatientWeight"),
            times_ms=clocks[len(clocks) // 2] if clocks else None,
        )

    def function(self, volumes: Mapping[str, float], curve: np.ndarray) -> dict[str, float]:
        """The `FUNCTION_COLUMNS` that can be known, from `volumes` by column and the cavity's curve."""
        values = {}
        if self.heart_rate_bpm:
            values["heart_rate_bpm"] = self.heart_rate_bpm
            if "sv_ml" in volumes:
                values["co_l_min"] = volumes["sv_ml"] * self.heart_rate_bpm / 1000
        if self.times_ms and not failed_frames(curve).any():
            values |= peak_rates(curve, np.array(self.times_ms))
        if area := body_surface_area(self.height_m, self.weight_kg):
            known = {**volumes, **values}
            values |= {"bsa_m2": area} | {
                _INDEXED[name]: known[name] / area for name in _INDEXED if name in known
            }
        return {name: round(value, 2) for name, value in values.items()}


def in_metres(height: float | None) -> float | None:
    """A height that was given in metres or in centimetres; no body leaves doubt which."""
    return height / 100 if height and height > 3 else height
