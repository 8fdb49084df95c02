"""The header elements that fedlv reads, in classic or enhanced files, and what they say the scanner did."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import Tag

# No other element is kept in memory.
_KEYWORDS = """
    SOPClassUID SOPInstanceUID SeriesInstanceUID StudyInstanceUID FrameOfReferenceUID Modality Manufacturer
    PatientID PatientName PatientBirthDate PatientSex PatientAge PatientSize PatientWeight StudyID StudyDate
    StudyTime AccessionNumber ReferringPhysicianName SeriesNumber SeriesDescription InstanceNumber
    MagneticFieldStrength
    AcquisitionNumber AcquisitionDate AcquisitionTime AcquisitionDateTime FrameAcquisitionDateTime
    Rows Columns SamplesPerPixel NumberOfFrames PhotometricInterpretation RescaleSlope RescaleIntercept
    BitsAllocated BitsStored PixelRepresentation
    PixelSpacing SliceThickness ImagePositionPatient ImageOrientationPatient
    TriggerTime NominalCardiacTriggerDelayTime TemporalPositionIdentifier TemporalPositionIndex
    NominalInterval RRIntervalTimeNominal CardiacRRIntervalSpecified HeartRate CardiacNumberOfImages
    ImageType FrameType ComplexImageComponent ScanningSequence SequenceName PulseSequenceName
    FlipAngle EchoTime EffectiveEchoTime InversionTime InversionRecovery PhaseContrast Tagging
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_GROUP_KEYWORDS = """
    PixelMeasuresSequence PlanePositionSequence PlaneOrientationSequence PixelValueTransformationSequence
    FrameContentSequence CardiacSynchronizationSequence MRImageFrameTypeSequence MRModifierSequence
    MRImagingModifierSequence MRTimingAndRelatedParametersSequence MREchoSequence
    UnassignedSharedConvertedAttributesSequence UnassignedPerFrameConvertedAttributesSequence
"""
TAGS = {keyword: int(Tag(keyword)) for keyword in _KEYWORDS.split()} | {
    "GECreator": 0x0043_0010,
    "GEImageType": 0x0043_102F,
}
# Images that differ in any of these are never one study's; in the rest they may, through an anonymiser.
PATIENT = ("PatientID", "PatientName", "StudyDate", "PatientBirthDate", "PatientSex")
SITTING = (
    *("StudyInstanceUID", "StudyTime", "AccessionNumber", "StudyID", "PatientAge", "PatientWeight"),
    "FrameOfReferenceUID",
)
_GROUPS = [Tag(keyword) for keyword in _GROUP_KEYWORDS.split()]


_NOT_MAGNITUDE = re.compile(r"\b(P|R|I|CR|REAL|IMAGINARY|PHASE|VELOCITY|[PRI]_[A-Z]+)\b")
_MAP = re.compile(r"(\b|_)(T1|T2|T2_STAR|R2_STAR|ADC)[ _]?MAP\b")
_FLOW = re.compile(r"\b(PC|M_PCA|PCA|FLOW_ENCODED)\b")
_SIEMENS_VENC = re.compile(r"_v\d{2,3}|^\*?(fl_?)?pc\dd")
_OTHER_NAMES = re.compile(
    r"(?<![a-z])(q?flow|venc|pc|perf[a-z]*|tag[a-z]*|grid|spamm|dense|lge|psir|mde|molli|"
    r"t[12] ?_?map|scout)(?![a-z])"
)
_SAME_SETTING = 1.5  # a scanner adjusts flip angle and echo time from slice to slice, but by less


class Elements:
    """What holds for one frame: its own functional groups first, then the shared ones, then the header.

    Parsing a value is the slow part of reading, and most repeat from file to file; `parsed` remembers them.
    """

    def __init__(self, header: Dataset, groups: Iterable[Dataset], parsed: dict[Any, Any]) -> None:
        items = [item for group in groups for tag in _GROUPS if tag in group for item in group[tag].value[:1]]
        # Plain numbers, because pydicom's tags are slow to compare.
        self._found = {int(tag): (each, raw) for each in (header, *items[::-1]) for tag, raw in each.items()}
        self._parsed = parsed

    def get(self, *keywords: str) -> Any:
        """The value of the first of these that is there and not empty, or None."""
        for keyword in keywords:
            if found := self._found.get(tag := TAGS[keyword]):
                value = self._value(tag, *found)
                if value is not None and value != "":
                    return value
        return None

    def text(self, *keywords: str) -> str:
        """Likewise as text, with a space between several values."""
        value = self.get(*keywords)
        return " ".join(map(str, value)) if isinstance(value, MultiValue) else str(value or "")

    def number(self, *keywords: str) -> float | None:
        """Likewise as one finite number; anonymisers leave much that is none."""
        try:
            number = float(self.get(*keywords))
        except (TypeError, ValueError):
            return None
        return number if abs(number) < float("inf") else None

    def _value(self, tag: int, holder: Dataset, raw: DataElement | RawDataElement) -> Any:
        if not isinstance(raw, RawDataElement):
            return raw.value
        key = (tag, raw.VR, raw.value, raw.is_little_endian)
        if key not in self._parsed:
            self._parsed[key] = holder[raw.tag].value
        return self._parsed[key]


@dataclass(frozen=True)
class Kind:
    """`no_cine` is what the image is instead, or empty. A series' description proves nothing by itself, so
    `named_otherwise` only keeps a series apart from the cine, and behind it.
    """

    no_cine: str
    derived: bool
    distorted: bool
    named_otherwise: bool
    sequence: str
    flip_angle: float | None
    echo_time: float | None

    @classmethod
    def of(cls, elements: Elements) -> "Kind":
        """The kind that one frame's header describes."""
        image_type = elements.text("FrameType", "ImageType").upper()
        description = elements.text("SeriesDescription").lower()
        name = elements.text("SequenceName", "PulseSequenceName")
        return cls(
            no_cine=_instead_of_a_cine(elements, image_type, name),
            derived=bool({"DERIVED", "SECONDARY"} & {*image_type.split()}),
            distorted="ND" in image_type.split() or description.endswith("_nd"),
            named_otherwise=bool(_OTHER_NAMES.search(description)),
            # Siemens ends the name with the lines in a segment, which follow the heart rate.
            sequence=f"{elements.text('ScanningSequence')} {re.sub('[_0-9]+$', '', name)}",
            flip_angle=elements.number("FlipAngle"),
            echo_time=elements.number("EffectiveEchoTime", "EchoTime"),
        )

    def same_sequence(self, other: "Kind") -> bool:
        """Whether the two could be slices of one stack."""
        settings = ((self.flip_angle, other.flip_angle), (self.echo_time, other.echo_time))
        return (self.sequence, self.named_otherwise) == (other.sequence, other.named_otherwise) and all(
            1 / _SAME_SETTING < one / another < _SAME_SETTING for one, another in settings if one and another
        )


def _instead_of_a_cine(elements: Elements, image_type: str, sequence_name: str) -> str:
    scanning = elements.text("ScanningSequence").upper()
    if _NOT_MAGNITUDE.search(f"{image_type} {elements.text('ComplexImageComponent')}") or _ge_type(elements):
        return "phase, real or imaginary images"
    if _MAP.search(image_type):
        return "a map"
    if (
        _FLOW.search(f"{image_type} {scanning}")
        or _SIEMENS_VENC.search(sequence_name)
        or elements.text("PhaseContrast") == "YES"
    ):
        return "flow"
    if (
        "IR" in scanning.split()
        or (elements.number("InversionTime") or 0) > 0
        or elements.text("InversionRecovery") == "YES"
    ):
        return "inversion recovery, as in maps and late enhancement"
    return "tagging" if elements.text("Tagging") in ("GRID", "LINE") else ""


def _ge_type(elements: Elements) -> bool:
    """A private element of GE's says if an image is magnitude (0), phase (1), real (2) or imaginary (3)."""
    if "GE" not in elements.text("GECreator", "Manufacturer").upper():
        return False
    value = elements.get("GEImageType")
    return (int.from_bytes(value, "little") if isinstance(value, bytes) else value) in (1, 2, 3)
