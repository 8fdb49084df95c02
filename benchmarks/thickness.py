"""How a model's wall thickness agrees with that of the labels, at ED in a run's test subjects.

    python benchmarks/thickness.py RUN SITES

Where a header has no true orientation, both masks get the same made-up one. The segments may then be named
as in a mirror, but they still correspond.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from fedlv.data.images.image import Volume
from fedlv.data.site import open_site, site_folders
from fedlv.files import read_json
from fedlv.hospital.state import SiteState
from fedlv.learning.device import choose_device
from fedlv.learning.package import Model
from fedlv.measures.thickness import WALL_COLUMNS, wall_columns
from fedlv.segmentation.segmenter import Segmenter

LEVELS = {"basal": slice(4, 10), "mid": slice(10, 16), "apical": slice(16, 20), "all": slice(4, 20)}
LEVELS |= {"maximum": slice(0, 1)}


def thicknesses(state: SiteState, folder: Path) -> list[np.ndarray]:
    """The `WALL_COLUMNS` of the site's model and of the labels, for each fully labelled test subject."""
    site, tested = open_site(folder), read_json(state.splits)["subjects"]["test"]
    segmenter, pairs = Segmenter(Model.load(state.model), choose_device()), []
    for scan in site.reader().each(
        each for each in site.scans if each.subject in tested and each.phase == "ED"
    ):
        if {"myocardium", "rv"} <= scan.labelled.keys():
            affine = Rotation.from_rotvec([0.5, 0.5, 0]).as_matrix() * scan.spacing
            found = segmenter.segment(Volume(scan.voxels[None], scan.spacing)).mask[0]
            measured = (wall_columns(mask, affine) for mask in (found, scan.mask))
            pairs.append(np.array([[*map(each.get, WALL_COLUMNS)] for each in measured], float))
    return pairs


def main(run: Path, sites: Path) -> None:
    """Print the agreement for each level of the ventricle."""
    pairs = np.array(
        [
            pair
            for name, folder in site_folders(sites).items()
            for pair in thicknesses(SiteState(run / "sites" / name), folder)
        ]
    )
    print(f"{len(pairs)} subjects; mm\nlevel   segments  labels  bias   limits  mean absolute error")
    for level, part in LEVELS.items():
        model, labels = pairs[:, 0, part], pairs[:, 1, part]
        differences = (model - labels)[np.isfinite(model - labels)]
        print(
            f"{level:7} {differences.size:3} of {labels.size:3} {np.nanmean(labels):5.1f}  "
            f"{differences.mean():+5.2f}  ±{1.96 * differences.std(ddof=1):5.2f}  "
            f"{np.abs(differences).mean():.2f}"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
