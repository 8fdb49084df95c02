"""The MR images in a DICOM export, one record each, whether a file holds one or many."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from fedlv.data.archives import archive_problem, exists, is_file, size_of
from fedlv.data.images.dicom_files import DicomFile, is_dicom, read_header
from fedlv.data.images.dicom_pixels import pixel_format, read_frames
from fedlv.data.images.dicom_tags import PATIENT, SITTING, TAGS, Elements, Kind
from fedlv.data.images.image import BEAT_RANGE_MS, MAX_PLANES
from fedlv.errors import UserError

MAX_FILES = 50_000
MAX_IMAGES = 100_000
_DICOM_NAME = re.compile(r"\.(dcm|ima|dicom)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_NO_IMAGE_NAME = re.compile(r"[a-z_ -]+|LOCKFILE|\..*|.*\.[A-Za-z]\w*")


@dataclass(frozen=True, eq=False)
class DicomImage:
    """Vectors are in DICOM's patient coordinates, in mm."""

    file: DicomFile
    pixel_format: dict[str, Any]
    frame: int | None  # from 0, in a multi-frame file
    uid: str
    instance_number: int
    series: str
    series_number: int
    study: tuple[str, ...]  # the values of PATIENT
    sitting: tuple[str, ...]  # and of SITTING
    position: np.ndarray
    orientation: np.ndarray  # (2, 3): along a row, then down a column
    pixel_spacing: tuple[float, float]  # between rows, between columns
    shape: tuple[int, int]
    thickness: float
    rescale: tuple[float, float]
    kind: Kind
    acquired: str  # date and time, which sort as text
    acquisition_number: int
    trigger_ms: float | None
    temporal_position: int
    beat_ms: float | None
    frames_in_a_beat: int

    @property
    def path(self) -> Path:
        """Its file's."""
        return self.file.path

    @property
    def header(self) -> Dataset:
        """Its file's, with the elements of dicom_tags.py only."""
        return self.file.header

    @cached_property
    def plane(self) -> np.ndarray:
        """The plane, as dicom_grid.py defines one, of the transposed pixel array."""
        return np.column_stack([*(self.orientation.T * self.pixel_spacing[::-1]).T, self.position])

    @cached_property
    def centre(self) -> np.ndarray:
        """The middle of the field of view."""
        return self.plane @ [(self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2, 1]

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit vector that points away from someone who looks at the image."""
        normal = np.cross(*self.orientation)
        return normal / np.linalg.norm(normal)


@dataclass
class Export:
    """A folder's positioned MR `images`, and the files that should have been some, with what is wrong."""

    images: list[DicomImage] = field(default_factory=list)
    damaged: dict[Path, str] = field(default_factory=dict)


def read_export(files: Iterable[Path]) -> Export:
    """Read the files' headers. Reports, SEG and other clutter are passed over."""
    export, others = Export(), []
    parsed: dict[Any, Any] = {}
    for count, path in enumerate(files):
        if count >= MAX_FILES or len(export.images) > MAX_IMAGES:
            raise UserError(
                f"holds more than the limit of {MAX_FILES:,} files or {MAX_IMAGES:,} images. "
                "Give one study's folder."
            )
        try:
            if is_file(path) and is_dicom(path):
                export.images += list(_images_in(path, parsed))
            else:
                others.append(path)
        except PermissionError:
            raise UserError(f"{path.name} may not be read. Check its permissions.") from None
        except Exception as error:  # pydicom fails in many ways
            export.damaged[path] = str(error) if isinstance(error, UserError) else "not readable"
    patterns = {_name_pattern(image.path) for image in export.images}
    for path in others:
        if problem := archive_problem(path):
            export.damaged[path] = problem.partition(". ")[0]
        elif not exists(path):
            export.damaged[path] = "missing"
        elif _DICOM_NAME.search(path.name) or _name_pattern(path) in patterns or _is_an_empty_image(path):
            export.damaged[path] = "empty, packed or not DICOM"
    return export


def read_pixels(images: Sequence[DicomImage]) -> Iterator[tuple[DicomImage, np.ndarray]]:
    """Each image with its stored values, file by file, so that a multi-frame file is read once."""
    by_file = defaultdict(list)
    for image in images:
        by_file[image.path].append(image)
    for held in by_file.values():
        frames = read_frames(held[0].file, held[0].pixel_format, [image.frame or 0 for image in held])
        yield from zip(held, frames, strict=True)


def _is_an_empty_image(path: Path) -> bool:
    """A CD names its images at random, but never with a plain word or the ending of another format."""
    return is_file(path) and not size_of(path) and not _NO_IMAGE_NAME.fullmatch(path.name)


def _name_pattern(path: Path) -> str:
    """The same for the names that one export gives its images, which count in decimal or hexadecimal."""
    return re.sub(r"[0-9A-Fa-f]*\d[0-9A-Fa-f]*", "0", path.name)


def _images_in(path: Path, parsed: dict[Any, Any]) -> Iterator[DicomImage]:
    if not (file := read_header(path, TAGS.values())):
        return
    whole = Elements(file.header, (), parsed)
    form = pixel_format(whole)
    if form.get("samples_per_pixel", 1) != 1:
        return
    if (count := form["number_of_frames"]) > MAX_PLANES:
        raise UserError(f"past the limit of {MAX_PLANES:,} frames")
    per_frame, shared = (
        whole.get(f"{each}FunctionalGroupsSequence") or [] for each in ("PerFrame", "Shared")
    )
    for frame in range(count):
        groups = [per_frame[frame], *shared] if per_frame else shared
        elements = Elements(file.header, groups, parsed) if groups else whole
        if all(
            elements.get(name) for name in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
        ):
            yield _describe(file, form, frame if count > 1 else None, elements)
        elif elements.get("TriggerTime") is not None and not Kind.of(elements).derived:
            raise UserError("without a position, orientation or pixel spacing")


def _describe(file: DicomFile, form: dict[str, Any], frame: int | None, elements: Elements) -> DicomImage:
    get, text, number = elements.get, elements.text, elements.number
    between_rows, between_columns = map(float, get("PixelSpacing"))
    orientation = np.array(get("ImageOrientationPatient"), float).reshape(2, 3)
    position = np.array(get("ImagePositionPatient"), float).reshape(3)
    if not (np.isfinite(position).all() and abs(orientation @ orientation.T - np.eye(2)).max() <= 0.05):
        raise UserError("with an impossible position or orientation")
    beat = number("RRIntervalTimeNominal", "NominalInterval", "CardiacRRIntervalSpecified")
    beat = beat or 60_000 / (number("HeartRate") or 1)
    return DicomImage(
        file,
        form,
        frame,
        uid=text("SOPInstanceUID"),
        instance_number=int(number("InstanceNumber") or 0),
        series=text("SeriesInstanceUID"),
        series_number=int(number("SeriesNumber") or 0),
        study=tuple(map(text, PATIENT)),
        sitting=tuple(map(text, SITTING)),
        position=position,
        orientation=orientation,
        pixel_spacing=(between_rows, between_columns),
        shape=(int(get("Rows")), int(get("Columns"))),
        thickness=number("SliceThickness") or 0,
        rescale=(number("RescaleSlope") or 1, number("RescaleIntercept") or 0),
        kind=Kind.of(elements),
        acquired=(text("AcquisitionTime") and text("AcquisitionDate") + text("AcquisitionTime"))
        or text("FrameAcquisitionDateTime", "AcquisitionDateTime"),
        acquisition_number=int(number("AcquisitionNumber") or 0),
        trigger_ms=number("NominalCardiacTriggerDelayTime", "TriggerTime"),
        temporal_position=int(number("TemporalPositionIndex", "TemporalPositionIdentifier") or 0),
        beat_ms=beat if BEAT_RANGE_MS[0] <= beat <= BEAT_RANGE_MS[1] else None,
        frames_in_a_beat=int(number("CardiacNumberOfImages") or 0),
    )
