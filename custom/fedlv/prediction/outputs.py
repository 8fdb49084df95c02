"""The files that one version of a mask is saved as.

There is a DICOM SEG for each source series, on that series' own pixels, as viewers need it.
"""

import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pydicom.valuerep import DA, TM, DSfloat

from fedlv import __version__
from fedlv.anatomy import CAVITY, STRUCTURES, Structure, structures_named
from fedlv.data.images import Image
from fedlv.data.images.dicom_grid import resample_plane
from fedlv.data.images.dicom_images import DicomImage
from fedlv.data.images.image import volume_ml
from fedlv.files import write_bytes
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.result import BEAT, IMAGE, MASK, OVERLAY, Result
from fedlv.report.beat import beat_script
from fedlv.report.overlays import around_mask, overlay_sheet

# What lets a PACS file the SEG with its study.
_COPIED = ("PatientID", "PatientName", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_CHECKED = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
SliceSources = Mapping[int, DicomImage]  # by slice of the volume


@dataclass(frozen=True)
class Outputs:
    """A `mask`, with all that its files show."""

    result: Result
    image: Image
    mask: np.ndarray
    measurement: Measurement

    def writers(self, *, with_image: bool) -> dict[str, Callable[[Path], None]]:
        """For each file, its name with {} for the stem, and the function that writes it."""
        image, structures = self.image, self._structures()
        files: dict[str, Callable[[Path], None]] = {
            MASK: partial(image.grid.save_mask, self.mask),
            OVERLAY: self._write_overlay,
            BEAT: partial(self._write_beat, structures),
        }
        if with_image:
            files[IMAGE] = partial(image.grid.save_image, image.volume.voxels)
        for phase, frame in self.measurement.phases.items():
            for name, sources in seg_series(image, frame).items():
                write = partial(write_seg, image, sources, self.mask[frame], structures, phase)
                files[f"{{}}_{phase}{name}_seg.dcm"] = write
        return files

    def _structures(self) -> tuple[Structure, ...]:
        """Those that the model knows, and any that a reader added."""
        known = self.result.structures
        return structures_named(
            name for name, each in STRUCTURES.items() if name in known or (self.mask == each.value).any()
        )

    def _write_overlay(self, path: Path) -> None:
        image, phases, order = self.image, self.measurement.phases, self.result.base_to_apex
        voxels, mask = image.volume.voxels[:, order], self.mask[:, order]
        curve = np.array([volume_ml(frame == CAVITY.value, image.volume.spacing) for frame in mask])
        fullest, is_cine = int(curve.argmax()), len(mask) > 1
        shown = phases or {f"frame {fullest}" if is_cine else "": fullest}
        strips = {
            name: around_mask(voxels[frame], mask[frame], mask, image.volume.spacing, image.affine)
            for name, frame in shown.items()
        }
        title, times = self.measurement.summary(), self.result.acquisition.times_ms
        sheet = overlay_sheet(title, strips, curve=curve if is_cine else None, marks=phases, times_ms=times)
        write_bytes(path, sheet)

    def _write_beat(self, structures: tuple[Structure, ...], path: Path) -> None:
        script = beat_script(
            self.image,
            self.mask,
            structures,
            order=self.result.base_to_apex,
            times_ms=self.result.acquisition.times_ms,
            thickness=self.measurement.wall_mm,
        )
        write_bytes(path, script)


def seg_series(cine: Image, frame: int) -> dict[str, SliceSources]:
    """A frame's source images, in one group for each SEG, by what that adds to its file's name."""
    groups: dict[int, dict[int, DicomImage]] = defaultdict(dict)
    for index, images in enumerate(cine.sources or ()):
        if image := images[frame]:
            # A SEG has one matrix and orientation, which a series need not have.
            alike = (key for key, group in groups.items() if _share_a_seg(image, next(iter(group.values()))))
            groups[next(alike, index)][index] = image
    named: dict[str, SliceSources] = {}
    seen: Counter[int] = Counter()
    for group in groups.values():
        number = next(iter(group.values())).series_number
        seen[number] += 1
        name = f"_series{number}" + (f"-{seen[number]}" if seen[number] > 1 else "")
        named[name if len(groups) > 1 else ""] = group
    return named


def write_seg(
    cine: Image,
    sources: SliceSources,
    mask: np.ndarray,
    structures: Sequence[Structure],
    phase: str,
    path: Path,
) -> None:
    """Write what one frame's `mask`, (slices, rows, columns) as in `cine.volume`, shows of `sources`."""
    images = list(sources.values())
    # Segments must be numbered from 1 without a gap, which mask values need not be.
    numbers = np.zeros(256, np.uint8)
    numbers[[structure.value for structure in structures]] = range(1, len(structures) + 1)
    planes = [
        resample_plane(numbers[mask[index]], cine.affine[:3, 1:], image.plane, image.shape[::-1], order=0).T
        for index, image in sources.items()
    ]
    with warnings.catch_warnings(action="ignore"):  # about the patient's name and the like, copied as found
        shared = _repaired_header(images[0], cine.volume.spacing[0])
        stand_ins = [_stand_in(shared, image) for image in images]
        seg = hd.seg.Segmentation(
            stand_ins,
            np.array(planes),
            hd.seg.SegmentationTypeValues.BINARY,
            [_segment(number, structure) for number, structure in enumerate(structures, 1)],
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


def _share_a_seg(one: DicomImage, other: DicomImage) -> bool:
    same_pixels = one.shape == other.shape and np.allclose(one.plane[:, :2], other.plane[:, :2], atol=1e-3)
    return one.series == other.series and same_pixels


def _segment(number: int, structure: Structure) -> hd.seg.SegmentDescription:
    return hd.seg.SegmentDescription(
        number,
        structure.code[1],
        codes.SCT.AnatomicalStructure,
        hd.sr.CodedConcept(structure.code[0], "SCT", structure.code[1]),
        hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        hd.AlgorithmIdentificationSequence("fedlv", codes.DCM.ArtificialIntelligence, __version__),
        display_color=hd.color.CIELabColor.from_string(structure.colour),
    )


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
    # A series of one slice has no spacing of its own, and readers take a SEG's volume from this one.
    header.SliceThickness, header.SpacingBetweenSlices = _decimals((slice_spacing, slice_spacing))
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
    files = {image.path: image for image in originals.values()}.values()
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [refer(Dataset(), image) for image in files]
