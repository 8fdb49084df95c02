"""A phantom cine written the ways that scanners and archives export one."""

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

SHORT_AXIS = np.array([[0.712221, 0.701112, -0.0343949], [-0.307716, 0.267798, -0.913015]])
AXIAL = np.array([[1.0, 0, 0], [0, 1, 0]])
STUDY = generate_uid()


def dataset(**values):
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def rounded(values):
    return np.round(values, 6).ravel().tolist()


def image_file(pixels, sop_class, **values):
    file = dataset(
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(),
        StudyInstanceUID=STUDY,
        Modality="MR",
        PatientID="phantom",
        FrameOfReferenceUID=generate_uid(),
        StudyDate="20120000",
        **values,
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.set_pixel_data(
        np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16, generate_instance_uid=False
    )
    return file


def position(index, spacing, orientation=SHORT_AXIS):
    return rounded(np.array([-20, -100, 50]) + index * spacing * np.cross(*orientation))


def classic(volume, *, slices=None, frames=None, orientation=SHORT_AXIS, number=5):
    """One file an image, anonymised: a frame of reference each, an impossible date and jittered geometry."""
    series, spacing = generate_uid(), volume.spacing
    return [
        image_file(
            volume.voxels[frame, index].T,
            MRImageStorage,
            SeriesInstanceUID=series,
            SeriesNumber=number,
            ImageOrientationPatient=rounded(orientation + 1e-6 * (index % 2)),
            ImagePositionPatient=position(index, spacing[0], orientation),
            PixelSpacing=[spacing[2], spacing[1]],
            SliceThickness=spacing[0] - 2,
            TriggerTime=frame * (80 + 3 * index) + index,
            InstanceNumber=999 - frame,
        )
        for index in slices or range(volume.voxels.shape[1])
        for frame in frames or range(len(volume.voxels))
    ]


def series_for_each_slice(volume):
    return [
        file
        for index in range(volume.voxels.shape[1])
        for file in classic(volume, slices=[index], number=10 + index)
    ]


def enhanced(volume, slices=None):
    spacing = volume.spacing
    places = [
        (frame, index)
        for frame in reversed(range(len(volume.voxels)))
        for index in slices or range(volume.voxels.shape[1])
    ]
    shared = dataset(
        PixelMeasuresSequence=[dataset(PixelSpacing=[spacing[2], spacing[1]])],
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=rounded(SHORT_AXIS))],
    )
    per_frame = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=position(index, spacing[0]))],
            CardiacSynchronizationSequence=[dataset(NominalCardiacTriggerDelayTime=80.0 * frame)],
        )
        for frame, index in places
    ]
    pixels = np.stack([volume.voxels[place].T for place in places])
    return [
        image_file(
            pixels,
            EnhancedMRImageStorage,
            SeriesInstanceUID=generate_uid(),
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=per_frame,
        )
    ]


def changed(files, **values):
    for file in files:
        for keyword, value in values.items():
            setattr(file, keyword, value)
    return files


def export(files, folder):
    """Save under meaningless names in nested folders, among stray files."""
    for file, number in zip(files, np.random.default_rng(0).permutation(len(files)), strict=True):
        (folder / f"{number % 3}").mkdir(parents=True, exist_ok=True)
        file.save_as(folder / f"{number % 3}" / f"IM{number}", enforce_file_format=True)
    (folder / "README.txt").write_text("Exported for research")
    (folder / "0" / "empty").touch()
    return folder
