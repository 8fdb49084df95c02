"""A mask as a DICOM SEG that refers to the images it was made from."""

import io
import warnings
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pydicom.valuerep import DA, TM, DSfloat

from fedlv import __version__
from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.images import Image
from fedlv.data.images.dicom_images import DicomImage
from fedlv.files import write_bytes

# What lets a PACS file the SEG with its study.
_COPIED = ("PatientID", "PatientName", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_CHECKED = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
_SEGMENTS = {
    CAVITY.value: ("Left ventricular cavity", hd.sr.CodedConcept("87878005", "SCT", "Left ventricle")),
    MYOCARDIUM.value: ("Left ventricular myocardium", hd.sr.CodedConcept("74281007", "SCT", "Myocardium")),
}


def write_seg(cine: Image, mask: np.ndarray, frame: int, phase: str, path: Path) -> None:
    """`mask` is one frame's (slices, rows, columns), in the axis order of `cine.volume`."""
    images = [cine_slice[frame] for cine_slice in cine.sources]
    algorithm = hd.AlgorithmIdentificationSequence("fedlv", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        hd.seg.SegmentDescription(
            number,
            label,
            codes.SCT.AnatomicalStructure,
            concept,
            hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm,
        )
        for number, (label, concept) in _SEGMENTS.items()
        if number <= mask.max()
    ]
    with warnings.catch_warnings(action="ignore"):  # about the patient's name and the like, copied as found
        shared = _repaired_header(images[0], cine.volume.spacing[0])
        stand_ins = [_stand_in(shared, image) for image in images]
        seg = hd.seg.Segmentation(
            stand_ins,
            np.ascontiguousarray(mask.swapaxes(1, 2)),
            hd.seg.SegmentationTypeValues.BINARY,
            segments,
            series_instance_uid=hd.UID(),
            series_number=9001 if phase == "ED" else 9002,
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="fedlv",
            manufacturer_model_name="fedlv",
            software_versions=__version__,
            device_serial_number="0",
            series_description=f"fedlv {phase}, research use only",
            omit_empty_frames=False,
            specific_character_set="ISO_IR 192",
        )
        _refer_to_originals(
            seg, {each.SOPInstanceUID: image for each, image in zip(stand_ins, images, strict=True)}
        )
        content = io.BytesIO()
        seg.save_as(content)
    write_bytes(path, content.getvalue())


def _decimals(values: np.ndarray | tuple[float, ...]) -> list[DSfloat]:
    return [DSfloat(float(value), auto_format=True) for value in np.ravel(values)]


def _repaired_header(image: DicomImage, slice_spacing: float) -> Dataset:
    """One valid header for the whole stack; anonymised files disagree on it, and hold impossible dates."""
    header = Dataset()
    for keyword in _COPIED:
        setattr(header, keyword, str(image.header.get(keyword) or ""))
    for keyword, parse in _CHECKED.items():
        setattr(header, keyword, "")
        with suppress(ValueError):
            setattr(header, keyword, str(parse(image.header.get(keyword)) or ""))
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(header, keyword, image.header.get(keyword) or hd.UID())
    sex = image.header.get("PatientSex")
    header.PatientSex = sex if sex in ("M", "F", "O") else ""
    header.SOPClassUID, header.Modality = MRImageStorage, "MR"
    header.Rows, header.Columns = image.shape
    header.PixelSpacing = _decimals(image.pixel_spacing)
    header.ImageOrientationPatient = _decimals(image.orientation)
    (header.SliceThickness,) = _decimals((slice_spacing,))
    return header


def _stand_in(shared: Dataset, image: DicomImage) -> Dataset:
    """highdicom wants one series of single frames, which a real cine often is not."""
    stand_in = Dataset()
    stand_in.update(shared)
    stand_in.file_meta = FileMetaDataset()
    stand_in.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    stand_in.SOPInstanceUID = hd.UID()
    stand_in.ImagePositionPatient = _decimals(image.position)
    return stand_in


def _refer_to_originals(seg: Dataset, originals: dict[str, DicomImage]) -> None:
    def refer(item: Dataset, image: DicomImage) -> Dataset:
        item.ReferencedSOPClassUID = image.header.get("SOPClassUID", MRImageStorage)
        item.ReferencedSOPInstanceUID = image.header.SOPInstanceUID
        return item

    for element in list(seg.iterall()):
        for item in element.value if element.keyword == "SourceImageSequence" else ():
            if image := originals.get(item.ReferencedSOPInstanceUID):
                refer(item, image)
                if image.frame is not None:
                    item.ReferencedFrameNumber = image.frame + 1
    seg.ReferencedSeriesSequence = []
    files = {image.path: image for image in originals.values()}.values()
    for uid, images in groupby(sorted(files, key=lambda image: image.series), lambda image: image.series):
        series = Dataset()
        series.SeriesInstanceUID = uid
        series.ReferencedInstanceSequence = [refer(Dataset(), image) for image in images]
        seg.ReferencedSeriesSequence.append(series)
