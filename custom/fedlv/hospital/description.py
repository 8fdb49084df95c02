"""Describing a site's cohort, under its privacy floor."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom.tag import Tag

from fedlv.data.archives import is_folder
from fedlv.data.cohort_summary import CohortSummary, Equipment, Size
from fedlv.data.folder import walk_files
from fedlv.data.images.dicom_files import read_opening
from fedlv.data.site import Site
from fedlv.measures.means import guarded_spread

_KEYWORDS = {"vendor": "Manufacturer", "tesla": "MagneticFieldStrength"}


def describe_cohort(site: Site, min_subjects: int) -> CohortSummary:
    """From every labelled scan. site.yaml's `scanner` stands in for headers that do not say."""
    pixels, slices = defaultdict(list), defaultdict(list)
    for scan in site.reader().each(site.scans):
        between, *pixel = scan.spacing
        pixels[scan.scan.subject].append(sum(pixel) / 2)
        slices[scan.scan.subject].append(between)
    declared = site.config.scanner or Equipment(vendor=site.config.vendor)
    scanners = [_scanner_of(image) for image in {row.subject: row.image for row in site.rows}.values()]

    def shared(values: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(
            sorted(value for value, count in Counter(values).items() if value and count >= min_subjects)
        )

    def size(subjects: Iterable[list[float]]) -> Size | None:
        spread = guarded_spread(list(subjects), min_subjects)
        return Size(mean=round(spread.mean, 1), sd=round(spread.sd, 1)) if spread else None

    return CohortSummary(
        subjects=len(site.subjects),
        scans=len(site.scans),
        vendors=shared(each.vendor or declared.vendor for each in scanners),
        tesla=shared(each.tesla or declared.tesla for each in scanners),
        pixel_mm=size(pixels.values()),
        slice_mm=size(slices.values()),
    )


def _scanner_of(image: Path) -> Equipment:
    """From the first MR image of a DICOM export."""
    for path in walk_files(image, into_archives=True) if is_folder(image) else [image]:
        with suppress(Exception):  # the reader has already said what is wrong with a damaged file
            tags = [Tag(each) for each in (*_KEYWORDS.values(), "Modality")]
            if header := read_opening(path, tags):
                return Equipment(**{name: header.get(keyword) or None for name, keyword in _KEYWORDS.items()})
    return Equipment()
