"""The MR images in a DICOM export, one record each, whether a file holds one or many."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread

from fedlv.data.folder import walk_files
from fedlv.errors import UserError

MAX_FILES = 50_000
_MAX_FRAMES_IN_A_FILE = 10_000
_NOT_MAGNITUDE = {"P", "PHASE", "PHASE MAP", "VELOCITY", "VELOCITY MAP"}


@dataclass(frozen=True, eq=False)
class DicomImage:
    """Vectors are in DICOM's patient coordinates, in mm."""

    path: Path
    header: Dataset
    frame: int | None  # from 0, in a multi-frame file
    position: np.ndarray
    orientation: np.ndarray  # (2, 3): along a row, then down a column
    pixel_spacing: tuple[float, float]  # between rows, between columns
    shape: tuple[int, int]
    moment: tuple[float, ...]  # ranks the images of one slice in time
    rescale: tuple[float, float]
    series: str
    series_number: int
    study: tuple[str, str]  # patient and date; some anonymisers give every series a study UID of its own

    @property
    def uid(self) -> str:
        """The file's SOP instance UID."""
        return str(self.header.SOPInstanceUID)

    @property
    def instance_number(self) -> int:
        """The file's InstanceNumber, or 0."""
        return int(self.header.get("InstanceNumber") or 0)

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.orientation)
        return normal / np.linalg.norm(normal)


def find_images(source: Path) -> list[DicomImage]:
    """Read the headers in a folder, or of one file. Whatever is not a positioned MR image is passed over."""
    found: dict[tuple[Any, ...], DicomImage] = {}
    for count, path in enumerate(walk_files(source) if source.is_dir() else [source]):
        if count >= MAX_FILES:
            raise UserError(f"holds more than the limit of {MAX_FILES:,} files. Give one study's folder.")
        if not path.is_file():
            continue
        try:
            images = list(_images_in(path))
        except PermissionError:
            raise
        except Exception:  # pydicom fails in many ways on a stray file; a lost cine image is noticed later
            continue
        for image in images:
            # An export can hold the same image twice.
            found.setdefault(
                (image.series, image.header.SOPInstanceUID, *image.position, *image.moment), image
            )
    return list(found.values())


def _images_in(path: Path) -> Iterator[DicomImage]:
    header = dcmread(path, stop_before_pixels=True)
    if header.get("Modality") != "MR" or header.get("SamplesPerPixel") != 1 or "SOPInstanceUID" not in header:
        return
    count = int(header.get("NumberOfFrames") or 1)
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
    shared = header.get("SharedFunctionalGroupsSequence") or [Dataset()]
    if count > min(len(per_frame), _MAX_FRAMES_IN_A_FILE):
        return
    for frame in range(count):
        if image := _describe(path, header, frame if count > 1 else None, [per_frame[frame], shared[0]]):
            yield image


def _describe(path: Path, header: Dataset, frame: int | None, groups: list[Dataset]) -> DicomImage | None:
    def value(sequence: str, keyword: str, classic: str | None = None) -> Any:
        """An enhanced file keeps in a functional group what a classic one keeps at the top."""
        for group in groups:
            if group.get(sequence) and keyword in group.get(sequence)[0]:
                return group.get(sequence)[0].get(keyword)
        return header.get(classic or keyword)

    kind = value("MRImageFrameTypeSequence", "FrameType", "ImageType") or ()
    if _NOT_MAGNITUDE & {*kind, value("MRImageFrameTypeSequence", "ComplexImageComponent")}:
        return None
    between_rows, between_columns = map(float, value("PixelMeasuresSequence", "PixelSpacing"))
    orientation = np.array(value("PlaneOrientationSequence", "ImageOrientationPatient"), float).reshape(2, 3)
    position = np.array(value("PlanePositionSequence", "ImagePositionPatient"), float).reshape(3)
    if not (np.isfinite(position).all() and np.linalg.norm(np.cross(*orientation)) > 0.5):
        return None
    moment = (
        value("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime", "TriggerTime"),
        value("FrameContentSequence", "TemporalPositionIndex", "TemporalPositionIdentifier"),
        header.get("InstanceNumber"),
        frame,
    )
    slope, intercept = (
        value("PixelValueTransformationSequence", f"Rescale{name}") for name in ("Slope", "Intercept")
    )
    return DicomImage(
        path,
        header,
        frame,
        position,
        orientation,
        (between_rows, between_columns),
        shape=(int(header.Rows), int(header.Columns)),
        moment=tuple(float(part or 0) for part in moment),
        rescale=(float(slope or 1), float(intercept or 0)),
        series=str(header.get("SeriesInstanceUID", "")),
        study=(str(header.get("PatientID", "")), str(header.get("StudyDate", ""))),
        series_number=int(header.get("SeriesNumber") or 0),
    )
