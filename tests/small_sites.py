"""Sites of few, coarse phantoms, for the many studies that run in the tests' own process."""

import numpy as np

from fedlv.data.phantoms import Scanner, beating_heart, save_nifti

# One test subject, because searching for its heart with an untrained model is most of a study's time.
SUBSETS = ["train"] * 5 + ["test", "validation", "validation"]


def write_small_sites(folder, count):
    for number in range(1, count + 1):
        site, scanner = folder / f"site-{number}", Scanner(spacing=(20, 4, 4), gamma=1 + number / 3)
        rows = ["subject,phase,image,label,split"]
        for index, subset in enumerate(SUBSETS):
            volume, masks = beating_heart(scanner, [number, index], np.array([0, 0.4]))
            for phase, image, mask in zip(("ED", "ES"), volume.voxels, masks, strict=True):
                save_nifti(image, scanner.spacing, site / f"{index}{phase}.nii")
                save_nifti(mask, scanner.spacing, site / f"{index}{phase}_gt.nii")
                rows.append(f"p{index},{phase},{index}{phase}.nii,{index}{phase}_gt.nii,{subset}")
        (site / "cases.csv").write_text("\n".join(rows) + "\n")
        (site / "site.yaml").write_text("phantom: true\nlabels: {lv: 1, myocardium: 2, rv: 3}\n")
    return folder
