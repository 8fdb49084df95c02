"""A PACS export as it comes: a subfolder for each patient, with the DICOM images and their contours."""

from pathlib import Path

from fedlv.data.config import SiteConfig
from fedlv.data.folder import VolumeIndex
from fedlv.data.images.dicom_files import is_dicom
from fedlv.data.labels.legend import legend_of, overridden
from fedlv.data.layouts.listing import Listing
from fedlv.data.scan import EVERY_PHASE, Scan


def list_patients(root: Path, paths: list[Path], files: VolumeIndex, config: SiteConfig) -> Listing | None:
    """A row for each subfolder, named after it, or None if no subfolder holds DICOM files."""
    contents: dict[str, list[Path]] = {}
    for path in paths:
        if path.parent != root:
            contents.setdefault(path.relative_to(root).parts[0], []).append(path)
    if not any(path.is_file() and is_dicom(path) for held in contents.values() for path in held):
        return None
    scans = [Scan(name, EVERY_PHASE, root / name, root / name) for name in contents]
    return Listing("DICOM", overridden(legend_of(lv=1, myocardium=2), config.labels), scans)
