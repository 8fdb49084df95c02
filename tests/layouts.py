"""Phantom subjects written the way ACDC, M&Ms, M&Ms-2 and nnU-Net lay out theirs."""

import itertools
import json
from functools import cache

import numpy as np
import SimpleITK as sitk

from fedlv.data.phantoms import Scanner, beating_heart, save_nifti

SCANNER = Scanner(spacing=(12.5, 3.0, 3.0))
MNMS_HEADER = ",External code,VendorName,Vendor,Centre,ED,ES"


@cache
def subject(number):
    """Images and masks at ED and ES, with the masks in fedlv's values."""
    volume, masks = beating_heart(SCANNER, [50, number], np.array([0, 0.4]))
    return volume.voxels, masks


def save(array, path):
    save_nifti(array, SCANNER.spacing, path)


def write_acdc(root, numbers=(1, 2)):
    for number in numbers:
        name = f"patient{number:03d}"
        for frame, image, mask in zip((1, 12), *subject(number), strict=True):
            save(image, root / name / f"{name}_frame{frame:02d}.nii.gz")
            save(np.array([0, 3, 2, 1], np.uint8)[mask], root / name / f"{name}_frame{frame:02d}_gt.nii.gz")
        save(subject(number)[0], root / name / f"{name}_4d.nii.gz")
        (root / name / "Info.cfg").write_text("ED: 1\nES: 12\nGroup: NOR\nNbFrame: 30\n")
    return root


def write_mnms(root, entries=((1, 1, "Testing"), (2, 1, "Testing"))):
    """Each entry is a subject's number, centre and folder. Of four frames, ES is 1 and ED is 3."""
    rows = [MNMS_HEADER]
    for number, centre, folder in entries:
        name = f"A{number:05d}"
        images, masks = subject(number)
        labels = np.zeros((4, *masks.shape[1:]), np.float32)
        if "Unlabeled" not in folder:
            labels[[3, 1]] = masks
        save(images[[1, 1, 0, 0]], root / folder / name / f"{name}_sa.nii.gz")
        save(labels, root / folder / name / f"{name}_sa_gt.nii.gz")
        rows.append(f"{number},{name},Siemens,A,{centre},3,1")
    (root / "211230_M&Ms_Dataset_information_diagnosis_opendataset.csv").write_text("\n".join(rows) + "\n")
    return root


def write_mnms2(root, numbers=(1, 2)):
    rows = ["SUBJECT_CODE,DISEASE,VENDOR,SCANNER,FIELD"]
    for number in numbers:
        folder = root / "dataset" / f"{number:03d}"
        for phase, image, mask in zip(("ED", "ES"), *subject(number), strict=True):
            for view, slices in (("SA", slice(None)), ("LA", slice(1))):
                save(image[slices], folder / f"{number:03d}_{view}_{phase}.nii.gz")
                save(mask[slices], folder / f"{number:03d}_{view}_{phase}_gt.nii.gz")
        rows.append(f"{number},NOR,{('SIEMENS', 'GE MEDICAL SYSTEMS')[number % 2]},Phantom,1.5")
    (root / "dataset_information.csv").write_text("\n".join(rows) + "\n")
    return root


def write_nnunet(root, numbers=(1, 2), name="lv_{number}_{phase}", labels=None):
    """`name` may also use the scan's `index`, from 0."""
    index = itertools.count()
    for number in numbers:
        for phase, image, mask in zip(("ED", "ES"), *subject(number), strict=True):
            case = name.format(number=number, phase=phase, index=next(index))
            save(image, root / "imagesTr" / f"{case}_0000.nii.gz")
            save(np.array([0, 2, 1, 3], np.uint8)[mask], root / "labelsTr" / f"{case}.nii.gz")
    labels = {"background": 0} | (labels or {"MLV": 1, "LVC": 2, "RV": 3})
    (root / "dataset.json").write_text(json.dumps({"labels": labels}))
    return root


def write_nnunet_as_nrrd(root):
    for path in write_nnunet(root).glob("*/*.nii.gz"):
        sitk.WriteImage(sitk.ReadImage(path), str(path).replace(".nii.gz", ".nrrd"))
        path.unlink()
    return root
