"""What scanners, archives and anonymisers do to a cine, none of which may change its volumes.

Each change takes the files as `slices[slice][frame]` and alters one slice, or returns other files to add.
"""

import pickle

import numpy as np
from pydicom.uid import generate_uid
from scipy.ndimage import affine_transform

from dicom_exports import AXIAL, changed, rounded


def copied(files):
    """A deep copy, made faster than `copy.deepcopy` makes it."""
    return pickle.loads(pickle.dumps(files))


def as_series(files, number, **values):
    """Copies of the files in a series of their own."""
    copies = changed(copied(files), SeriesInstanceUID=generate_uid(), SeriesNumber=number, **values)
    for file in copies:
        file.SOPInstanceUID = generate_uid()
    return copies


def set_pixels(file, pixels):
    file.set_pixel_data(
        np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16, generate_instance_uid=False
    )


def spoilt(files):
    for file in files:
        set_pixels(file, np.random.default_rng(0).integers(0, 900, file.pixel_array.shape))
    return files


def _regrid(files, steps, corner, shape):
    """Sample the images again: (row, column) of the new ones lies at `steps @ (row, column) + corner`."""
    for file in files:
        down_along = np.reshape(file.ImageOrientationPatient, (2, 3))[::-1].T * np.array(
            file.PixelSpacing, float
        )
        vectors = (down_along @ steps).T
        sizes = np.linalg.norm(vectors, axis=1)
        set_pixels(
            file, affine_transform(file.pixel_array.astype(float), steps, corner, shape, order=1).round()
        )
        file.ImagePositionPatient = rounded(file.ImagePositionPatient + down_along @ corner)
        file.ImageOrientationPatient = rounded((vectors / sizes[:, None])[::-1])
        file.PixelSpacing = rounded(sizes)


def _about_the_centre(steps, shape=None):
    def change(slices, index):
        files = slices[index]
        old = np.array(files[0].pixel_array.shape)
        new = shape(old) if shape else old
        _regrid(files, steps, (old - 1) / 2 - steps @ (new - 1) / 2, tuple(new))
        own_series(slices, index)

    return change


def _given(**values):
    def change(slices, index):
        changed(slices[index], **values)

    return change


def own_series(slices, index):
    slices[index] = as_series(slices[index], 20 + index)


def moved_field(slices, index):
    _regrid(slices[index], np.eye(2), np.array([3, -2.5]), slices[index][0].pixel_array.shape)


def retake(slices, index):
    return spoilt(as_series(slices[index], 1))


def retake_in_the_same_series(slices, index):
    earlier = spoilt(copied(slices[index]))
    for old, new in zip(earlier, slices[index], strict=True):
        old.SOPInstanceUID, new.InstanceNumber = generate_uid(), new.InstanceNumber + 1000
    return earlier


def retake_under_the_same_numbers(slices, index):
    earlier = changed(spoilt(copied(slices[index])), AcquisitionNumber=1)
    for file in changed(slices[index], AcquisitionNumber=2):
        file.SOPInstanceUID = generate_uid()
    return earlier


def aborted_retake(slices, index):
    return spoilt(as_series(slices[index][:4], 90))


def faster_heart(slices, index):
    for file in slices[index]:
        file.TriggerTime = round(0.8 * file.TriggerTime, 1)
        file.NominalInterval = round(0.8 * file.NominalInterval)


def stopped_early(slices, index):
    slices[index] = slices[index][:11]


def _beside(**values):
    """A later series at a slice's very place, which only these values tell from the cine."""

    def change(slices, index):
        files = spoilt(as_series(slices[index], 50))
        for keyword, value in values.items():
            for file in files:
                setattr(file, keyword, value(file) if callable(value) else value)
        return files

    return change


def ge_imaginary(slices, index):
    files = _beside()(slices, index)
    for file in files:
        file.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 3)
    return files


ALTERATIONS = {
    "a series of its own": own_series,
    "a moved field of view": moved_field,
    "a wider field of view": _about_the_centre(np.eye(2), lambda shape: np.add(shape, (8, 0))),
    "smaller pixels": _about_the_centre(np.eye(2) * 0.8, lambda shape: shape * 5 // 4),
    "a quarter turn": _about_the_centre(np.array([[0, 1], [-1, 0]]), lambda shape: shape[::-1]),
    "a slight turn": _about_the_centre(np.array([[0.96, 0.28], [-0.28, 0.96]])),
    "a mirror image": _about_the_centre(np.diag([1, -1])),
    "no inversion, as -1": _given(InversionTime=-1),
    "a faster heart": faster_heart,
    "prospective gating": stopped_early,
}
ADDITIONS = {
    "a spoilt earlier take": retake,
    "a spoilt take in the same series": retake_in_the_same_series,
    "a spoilt take under the same numbers": retake_under_the_same_numbers,
    "an aborted retake": aborted_retake,
    "a copy": lambda slices, index: as_series(slices[index], 60),
    "some files again": lambda slices, index: changed(copied(slices[index][2:5]), SOPInstanceUID="1.2"),
    "phase": _beside(ImageType=["ORIGINAL", "PRIMARY", "P"]),
    "real": _beside(ImageType=["ORIGINAL", "PRIMARY", "R"]),
    "Philips' imaginary": _beside(ImageType=["ORIGINAL", "PRIMARY", "I_FFE", "I", "FFE"]),
    "GE's imaginary": ge_imaginary,
    "a derived twin": _beside(ImageType=["DERIVED", "SECONDARY", "M"]),
    "a workstation's twin": _beside(ImageType=["ORIGINAL", "SECONDARY", "M"]),
    "an uncorrected twin": _beside(ImageType=["ORIGINAL", "PRIMARY", "M", "ND"]),
    "a T1 map": _beside(ScanningSequence=["GR", "IR"], InversionTime=lambda file: file.TriggerTime + 100),
    "perfusion": _beside(TriggerTime=lambda file: 300 + round(file.TriggerTime / 80)),
    "perfusion, timed from the start": _beside(TriggerTime=lambda file: 12 * file.TriggerTime),
    "flow": _beside(SequenceName="*fl2d1_v150in"),
    "tagging": _beside(SeriesDescription="SA grid tagging"),
    "a long-axis cine": _beside(ImageOrientationPatient=rounded(AXIAL)),
    "late enhancement": lambda slices, index: spoilt(as_series([each[8] for each in slices], 70)),
}


def _all(**values):
    """A change of every file of a study. A callable gives each file a value of its own."""

    def change(files):
        for file in files:
            file.update({key: value(file) if callable(value) else value for key, value in values.items()})

    return change


def _uid_of(keyword):
    return lambda file: generate_uid(entropy_srcs=[str(file.get(keyword).value), "renewed"])


# What anonymisers do alike to every study of an export.
ANONYMISERS = {
    "a placeholder ID": _all(PatientID="ANONYMOUS"),
    "no ID": _all(PatientID=""),
    "one name": _all(PatientName="Anonymized^^"),
    "no birth date or sex": _all(PatientBirthDate="", PatientSex="O"),
    "no dates": _all(StudyDate="", StudyTime=""),
    "one date": _all(StudyDate="20000101", StudyTime="000000"),
    "one study UID": _all(StudyInstanceUID="1.2.3"),
    "a study UID for each series": _all(StudyInstanceUID=_uid_of(0x0020000E)),
    "a study UID for each file": _all(StudyInstanceUID=_uid_of(0x00080018)),
}
