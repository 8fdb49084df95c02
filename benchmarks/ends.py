"""How many slices with no cavity the sites' own models leave empty, and how many true slices they miss.

It counts the validation and test scans.
"""

import argparse
from collections import Counter
from pathlib import Path

from fedlv.anatomy import CAVITY
from fedlv.data.images.volume import Volume
from fedlv.data.site import open_site
from fedlv.data.splits import split_subjects
from fedlv.learning.device import choose_device
from fedlv.learning.package import Model
from fedlv.segmentation.segmenter import Segmenter


def slices_of(folder, package, split_seed):
    """For each slice, whether the label has a cavity there, and whether the model has."""
    site, segmenter = open_site(folder), Segmenter(Model.load(package), choose_device())
    training = split_subjects(site.rows, split_seed)["train"]
    for scan in site.reader().each(scan for scan in site.scans if scan.subject not in training):
        found = segmenter.segment(Volume(scan.image[None], scan.spacing)).mask[0]
        yield from zip(*((mask == CAVITY.value).any(axis=(1, 2)) for mask in (scan.mask, found)), strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("sites", type=Path, nargs="+", help="the folder of each site to count")
    parser.add_argument("--split-seed", type=int, default=0, help="the run's")
    options, counts = parser.parse_args(), Counter()
    for folder in options.sites:
        counts.update(slices_of(folder, options.run / "sites" / folder.name / "model", options.split_seed))
    print(f"Empty slices left empty: {counts[False, False]} of {counts[False, False] + counts[False, True]}")
    print(f"True slices missed: {counts[True, False]} of {counts[True, False] + counts[True, True]}")


if __name__ == "__main__":
    main()
