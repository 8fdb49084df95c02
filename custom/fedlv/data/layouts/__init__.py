"""The ways in which a site's folder can list its scans."""

from pathlib import Path

from fedlv.data.config import SiteConfig
from fedlv.data.folder import VolumeIndex, find_path, walk_files
from fedlv.data.layouts.acdc import list_acdc
from fedlv.data.layouts.cases import list_cases
from fedlv.data.layouts.listing import Listing
from fedlv.data.layouts.mnms import list_mnms, list_mnms2
from fedlv.data.layouts.nnunet import list_nnunet
from fedlv.data.layouts.patients import list_patients
from fedlv.errors import UserError


def list_scans(root: Path, config: SiteConfig) -> Listing:
    """The scans in `root`, by the first layout that it has. No image is read."""
    listing = _list_by_layout(root, config)
    for key, layout in (("centre", "M&Ms"), ("vendor", "M&Ms-2")):
        if getattr(config, key) is not None and listing.layout != layout:
            raise UserError(
                f"{root}: site.yaml names a {key}, but this is {listing.layout} layout. Remove '{key}'."
            )
    return listing


def _list_by_layout(root: Path, config: SiteConfig) -> Listing:
    if table := find_path(root, "cases.csv"):
        return list_cases(table, config)
    paths = list(walk_files(root))
    files = VolumeIndex(paths)
    if description := find_path(root, "dataset.json"):
        return list_nnunet(description, files, config)
    for layout in (list_acdc, list_mnms, list_mnms2, list_patients):
        if listing := layout(root, paths, files, config):
            return listing
    raise UserError(
        f"{root}: no known layout. Expected a subfolder for each patient with the DICOM export and its "
        "contours, cases.csv, dataset.json (nnU-Net), folders with Info.cfg (ACDC), *_sa.nii.gz files with "
        "their CSV (M&Ms) or *_SA_ED.nii.gz files (M&Ms-2)."
    )
