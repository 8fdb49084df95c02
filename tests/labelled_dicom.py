"""Phantom cines with their labels, written the ways that contouring programs save them."""

import warnings
from copy import deepcopy

import highdicom as hd
import numpy as np
import SimpleITK as sitk
from pydicom import FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from skimage.measure import find_contours

from dicom_exports import classic, dataset, rounded
from fedlv.data.phantoms import Scanner, beating_heart

NAMES = {1: "LV blood pool", 2: "Myocardium", 3: "RV"}
_EMPTY = ("PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber")


def cine(volume, patient_name="Phantom^P"):
    """The files of a cine as [frame][slice], with headers that strict writers accept."""
    with warnings.catch_warnings(action="ignore"):  # about the date that is put right here
        files, reference = classic(volume), generate_uid()
    for number, file in enumerate(files, 1):
        file.update(dataset(PatientName=patient_name, PatientID=patient_name, **dict.fromkeys(_EMPTY, "")))
        file.update(dataset(FrameOfReferenceUID=reference, StudyDate="20200101", InstanceNumber=number))
        file.ImageOrientationPatient = files[0].ImageOrientationPatient
    frames = len(volume.voxels)
    return [files[frame::frames] for frame in range(frames)]


def save(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for file in (file for frame in files for file in frame):
        file.save_as(folder / f"IM{file.InstanceNumber:04d}", enforce_file_format=True)
    return folder


def seg(images, mask, names=NAMES, kind="BINARY", concepts=None):
    """One frame's mask, (slices, columns, rows), by highdicom."""
    segments = [
        hd.seg.SegmentDescription(
            number, name, codes.SCT.Tissue, (concepts or {}).get(number, codes.SCT.Tissue), "MANUAL"
        )
        for number, name in names.items()
    ]
    maker = dict.fromkeys(("manufacturer", "manufacturer_model_name", "software_versions"), "test")
    with warnings.catch_warnings(action="ignore"):
        pixels = np.ascontiguousarray(mask.swapaxes(1, 2))
        return hd.seg.Segmentation(
            images, pixels, kind, segments, hd.UID(), 90, hd.UID(), 1, device_serial_number="0", **maker
        )


def outlines(plane):
    """The (column, row) polygons around a (columns, rows) region, and around its holes."""
    return [points[:-1] - 1 for points in find_contours(np.pad(plane, 1), 0.5)]


def rtstruct(images, regions):
    """`regions` has one frame's boolean (slices, columns, rows) array for each name."""

    def contours(region):
        for image, plane in zip(images, region, strict=True):
            steps = np.reshape(image.ImageOrientationPatient, (2, 3)) * np.c_[image.PixelSpacing[::-1]]
            for points in outlines(plane):
                yield dataset(
                    ContourGeometricType="CLOSED_PLANAR",
                    ContourData=rounded(points @ steps + image.ImagePositionPatient),
                    ContourImageSequence=[dataset(ReferencedSOPInstanceUID=image.SOPInstanceUID)],
                )

    file = dataset(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        Modality="RTSTRUCT",
        StructureSetROISequence=[dataset(ROINumber=n, ROIName=name) for n, name in enumerate(regions, 1)],
        ROIContourSequence=[
            dataset(ReferencedROINumber=n, ContourSequence=list(contours(region)))
            for n, region in enumerate(regions.values(), 1)
        ],
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID, file.preamble = ImplicitVRLittleEndian, bytes(128)
    return file


def cvi42(states):
    """A workspace's text. `states` are pairs of an image's UID and its boolean plane for each key."""

    def item(key, content):
        return f'<Hash:item Hash:key="{key}">{content}</Hash:item>'

    def contour(key, points):
        listed = "".join(
            f"<List:item><Point:x>{x:.0f}</Point:x><Point:y>{y:.0f}</Point:y></List:item>"
            for x, y in 4 * points
        )
        return item(key, item("Points", listed) + item("SubpixelResolution", 4))

    images = ""
    for uid, planes in states:
        contours = [contour(key, each) for key, plane in planes.items() for each in outlines(plane)]
        images += item(uid, item("Contours", "".join(contours)))
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("Hash", "List", "Point"))
    return f"<Workspace {spaces}>{item('StudyMapStates', item('ImageStates', images))}</Workspace>"


def itk_image(images, array, spacing):
    """(slices, columns, rows), with any layers last, where ITK would put it from the images' headers."""
    image = sitk.GetImageFromArray(array.swapaxes(1, 2), isVector=array.ndim == 4)
    along, down = np.reshape(images[0].ImageOrientationPatient, (2, 3))
    image.SetDirection(np.column_stack([along, down, np.cross(along, down)]).ravel().tolist())
    image.SetOrigin(list(map(float, images[0].ImagePositionPatient)))
    image.SetSpacing([spacing[1], spacing[2], spacing[0]])
    return image


def save_slicer(image, segments, path):
    """`segments` are the header fields of each, such as Name, LabelValue and Layer."""
    for number, fields in enumerate(segments):
        for key, value in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, path, useCompression=True)


def anonymised(file):
    """A copy whose references point at nothing, as when labels and images are anonymised apart."""
    file = deepcopy(file)
    for element in file.iterall():
        if element.keyword == "ReferencedSOPInstanceUID":
            element.value = generate_uid()
    return file


def write_dicom_site(folder, patient_name="Phantom^P", subjects=12, seed=70):
    """A subfolder for each patient, with a cine of three frames and a SEG each for ED and ES.

    `patient_name` is in every header, and its letters are in every subfolder's name.
    """
    for number in range(subjects):
        volume, masks = beating_heart(
            Scanner(spacing=(12.5, 3.0, 3.0)), [seed, number], np.array([0, 0.4, 0.7])
        )
        patient = folder / f"{patient_name.replace('^', ' ')} {number + 1:02d}"
        files = cine(volume, f"{patient_name}{number + 1}")
        save(files, patient / "cine")
        for frame, phase in enumerate(("ED", "ES")):
            seg(files[frame], masks[frame]).save_as(patient / f"{phase}.dcm")
    (folder / "site.yaml").write_text("phantom: true\n")
    return folder
