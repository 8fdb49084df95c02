"""How many badly wrong rows carry a flag, and how many sound ones, on validation scans that are spoilt here.

A row is badly wrong if its EDV is off by 20 % or its EF by 10 points, against the whole scan's labels, or if
the scan is no cine. A subject is an ED and ES pair, or its ED alone where the two stacks differ in depth.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY
from fedlv.data.phantoms import save_nifti
from fedlv.data.site import open_site, site_folders
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from fedlv.measures.coverage import apex_comes_first
from fedlv.measures.volumes import ejection_fraction, volume_ml
from fedlv.prediction import Predictor

NOT_CINES = ("perfusion", "inversion recovery")


def subjects(folder, split_seed):
    """Each validation subject's frames and labelled cavities, base first, and its spacing."""
    site = open_site(folder)
    chosen = split_subjects(site.scans, split_seed)["validation"]
    scans = site.reader().each(scan for scan in site.scans if scan.subject in chosen)
    for _, group in groupby(scans, lambda each: each.scan.subject):
        phases = sorted(group, key=lambda each: -np.count_nonzero(each.mask == CAVITY.value))
        phases = [each for each in phases if each.image.shape == phases[0].image.shape]
        frames, cavities = np.float32([each.image for each in phases]), [each.mask for each in phases]
        cavities = np.equal(cavities, CAVITY.value)
        order = -1 if apex_comes_first(cavities[0].sum(axis=(1, 2))) else 1
        yield frames[:, ::order], cavities[:, ::order], phases[0].spacing


def versions(frames, cavity, rng):
    """The scan as it is and spoilt in each way, by name. `cavity` is the first frame's."""
    blood, filled = np.median(frames[0][cavity]), np.flatnonzero(cavity.any(axis=(1, 2)))

    def noisy(images, share):
        real, imaginary = rng.normal(0, share * blood, (2, *images.shape))
        return np.hypot(images + real, imaginary)

    yield "unspoilt", frames
    for count in (1, 2, 3):
        yield f"{count} basal slices cut", frames[:, filled[0] + count :]
    yield "3 apical slices cut", frames[:, : filled[-1] - 2]
    for share in (0.1, 0.25):
        yield f"noise of {share:.0%} of blood", noisy(frames, share)
    if len(frames) > 1:
        yield "noise of 30% at ES", np.stack([frames[0], noisy(frames[-1], 0.3)])
    # Neither beats. In one the blood brightens, and in the other each tissue passes through black.
    pool = ndimage.gaussian_filter(np.float32(cavity), (0, 1, 1))
    yield "perfusion", np.stack([frames[0] * (1 + pool * gain) for gain in np.linspace(-0.6, 0.6, 5)])
    recovery = 300 + 1200 * np.clip(frames[0] / blood, 0, 1)
    signals = [np.abs(1 - 2 * np.exp(-delay / recovery)) for delay in (100, 300, 900, 1500, 3000)]
    yield "inversion recovery", np.stack(signals) * np.minimum(frames[0], blood / 3)


def is_badly_wrong(measurement, volumes):
    """Whether a row's numbers are far from the labelled `volumes`, the fullest first."""
    if abs((measurement.edv_ml or measurement.lv_ml) / volumes[0] - 1) > 0.2:
        return True
    return len(volumes) > 1 and abs(measurement.ef_percent - ejection_fraction(volumes[0], volumes[-1])) > 10


def judged(predictor, path, kind, volumes):
    """What became of one scan: no numbers, or right or wrong ones, with or without a flag."""
    try:
        measurement = predictor(path).measurement
    except UserError:
        return "no numbers", ("refused",)
    if measurement.failed:
        return "no numbers", measurement.flags
    wrong = kind in NOT_CINES or is_badly_wrong(measurement, volumes)
    return (
        f"{'wrong' if wrong else 'right'}, {'flagged' if measurement.flags else 'unflagged'}",
        measurement.flags,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run, whose sites' own models are used")
    parser.add_argument("sites", type=Path, help="the sites that it ran on")
    parser.add_argument("--split-seed", type=int, default=0, help="the run's")
    options = parser.parse_args()
    outcomes, flags, rng = defaultdict(Counter), defaultdict(Counter), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "scan.nii"
        for name, folder in site_folders(options.sites).items():
            predictor = Predictor(options.run / "sites" / name / "model")
            for frames, cavities, spacing in subjects(folder, options.split_seed):
                for kind, voxels in versions(frames, cavities[0], rng):
                    save_nifti(np.float32(voxels), spacing, path)
                    outcome, raised = judged(
                        predictor, path, kind, [volume_ml(each, spacing) for each in cavities]
                    )
                    outcomes[kind][outcome] += 1
                    flags[kind].update(flag.partition(":")[0] for flag in raised)
    every, unspoilt = sum(outcomes.values(), Counter()), outcomes["unspoilt"]
    sound_and_marked = unspoilt["right, flagged"] + unspoilt["no numbers"]
    summary = {
        "badly wrong rows, flagged and all": [
            every["wrong, flagged"],
            every["wrong, flagged"] + every["wrong, unflagged"],
        ],
        "sound unspoilt rows, flagged and all": [
            sound_and_marked,
            sound_and_marked + unspoilt["right, unflagged"],
        ],
    }
    print(json.dumps(summary | {"outcomes": outcomes, "flags": flags}, indent=1))


if __name__ == "__main__":
    main()
