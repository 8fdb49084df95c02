"""What a site says of its subjects and scanners, for a paper's cohort table. No header's text fits in it."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedlv.schema import Record

_VENDORS = {
    "Siemens": "siemens",
    "Philips": "philips",
    "GE": r"\bge(ms|hc)?(\b|_)|general electric",
    "Canon": "canon|toshiba",
    "United Imaging": r"united.imaging|\buih\b",
    "Fujifilm": "fujifilm|hitachi",
}


def _known_vendor(written: Any) -> str:
    return next((name for name, words in _VENDORS.items() if re.search(words, str(written).lower())), "other")


def _nominal_tesla(written: Any) -> float:
    tesla = float(str(written).lower().removesuffix("t").replace(",", "."))
    tesla = tesla / 10_000 if tesla > 100 else tesla  # some scanners write gauss
    # The exact strength, such as 2.89, would single out a magnet.
    return round(tesla, 2 if tesla < 1 else 1) if not 2.7 < tesla < 3.3 else 3.0


Vendor = Annotated[
    Literal["Siemens", "Philips", "GE", "Canon", "United Imaging", "Fujifilm", "other"],
    BeforeValidator(_known_vendor),
]
Tesla = Annotated[float, Field(gt=0, le=12), BeforeValidator(_nominal_tesla)]


class Equipment(Record):
    """A scanner, as DICOM headers or site.yaml give it."""

    vendor: Vendor | None = None
    tesla: Tesla | None = None


class Size(Record):
    """A mean over subjects and their standard deviation, to 0.1 mm."""

    mean: float = Field(ge=0, le=100)
    sd: float = Field(ge=0, le=100)


class CohortSummary(Record):
    """All of a site's subjects. A vendor or field strength is listed if the floor's subjects share it."""

    subjects: int = Field(ge=0, le=10**7)
    scans: int = Field(ge=0, le=10**7)
    vendors: tuple[Vendor, ...] = Field((), max_length=len(_VENDORS) + 1)
    tesla: tuple[Tesla, ...] = Field((), max_length=8)
    pixel_mm: Size | None = None
    slice_mm: Size | None = None
