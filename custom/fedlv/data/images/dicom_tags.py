"""The header elements that fedlv reads, wherever a classic or an enhanced file keeps them."""

from collections.abc import Iterable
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
        for tag in (TAGS[keyword] for keyword in keywords):
            if tag in self._found:
                value = self._value(tag, *self._found[tag])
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
            self._parsed[key] = holder[tag].value
        return self._parsed[key]
