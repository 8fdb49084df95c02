"""Sites of few, coarse phantoms, for the many studies that run in the tests' own process."""

import numpy as np

from fedlv.data.phantoms import Scanner, beating_heart, save_nifti


def write_small_sites(folder, count):
    for number in range(1, count + 1):
        site, scanner = folder / f"site-{number}", Scanner(spacing=(20, 4, 4), gamma=1 + number / 3)
        rows = ["subject,phase,image,label"]
        for index in range(10):
            volume, masks = beating_heart(scanner, [number, index], np.array([0, 0.4]))
            for phase, image, mask in zip(("ED", "ES"), volume.voxels, masks, strict=True):
                save_nifti(image, scanner.spacing, site / f"{index}{phase}.nii")
                save_nifti(mask, scanner.spacing, site / f"{index}{phase}_gt.nii")
                rows.append(f"p{index},{phase},{index}{phase}.nii,{index}{phase}_gt.nii")
        (site / "cases.csv").write_text("\n".join(rows) + "\n")
        (site / "site.yaml").write_text("phantom: true\nlabels: {lv: 1, myocardium: 2, rv: 3}\n")
    return folder
