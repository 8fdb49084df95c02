"""What the scanner did to make an image, as far as its header says."""

import re
from dataclasses import dataclass

from fedlv.data.images.dicom_tags import Elements

_NOT_MAGNITUDE = re.compile(r"\b(P|R|I|CR|REAL|IMAGINARY|PHASE|VELOCITY|[PRI]_[A-Z]+)\b")
_MAP = re.compile(r"(\b|_)(T1|T2|T2_STAR|R2_STAR|ADC)[ _]?MAP\b")
_FLOW = re.compile(r"\b(PC|M_PCA|PCA|FLOW_ENCODED)\b")
_SIEMENS_VENC = re.compile(r"_v\d{2,3}|^\*?(fl_?)?pc\dd")
_OTHER_NAMES = re.compile(
    r"(?<![a-z])(q?flow|venc|pc|perf[a-z]*|tag[a-z]*|grid|spamm|dense|lge|psir|mde|molli|"
    r"t[12] ?_?map|scout)(?![a-z])"
)
_SAME_SETTING = 1.5  # a scanner adjusts flip angle and echo time from slice to slice, but by less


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
