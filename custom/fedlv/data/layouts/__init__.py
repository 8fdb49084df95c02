"""The ways in which a site's folder can list its scans."""

from pathlib import Path

from fedlv.data.archives import is_archive
from fedlv.data.config import SiteConfig
from fedlv.data.folder import VolumeIndex, find_path, walk_files
from fedlv.data.images.image import listed
from fedlv.data.layouts.cases import list_cases
from fedlv.data.layouts.challenges import list_acdc, list_mnms, list_mnms2
from fedlv.data.layouts.nnunet import list_nnunet
from fedlv.data.layouts.patients import list_patients
from fedlv.data.scan import HOW_TO_LABEL, Listing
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
        return _completed(list_nnunet(description, files, config), paths, files)
    for layout in (list_acdc, list_mnms, list_mnms2):
        if listing := layout(root, paths, files, config):
            return _completed(listing, paths, files)
    if listing := list_patients(root, config):
        return listing
    archives = [path.name for path in paths if is_archive(path.name)]
    raise UserError(
        f"{root}: no known layout. Expected a subfolder for each patient with the DICOM export and its "
        "contours, cases.csv, dataset.json (nnU-Net), folders with Info.cfg (ACDC), *_sa.nii.gz files with "
        "their CSV (M&Ms) or *_SA_ED.nii.gz files (M&Ms-2)."
        + (f" Unpack {listed(archives)}." if archives else "")
        + f" {HOW_TO_LABEL}"
    )


def _completed(listing: Listing, paths: list[Path], files: VolumeIndex) -> Listing:
    """What all the layouts of image files have to say alike."""
    is_label = (
        stem.lower().endswith("_gt") or path.parent.name.lower() == "labelstr"
        for path, stem in files.stems.items()
    )
    if files.stems and not any(is_label):  # rather than an error for each
        listing.problems, listing.unlabelled = [], list(files.stems.values())
    if archives := [path for path in paths if is_archive(path.name)]:
        listing.notes.append(
            f"Archives are not read in this layout. Unpack any that holds scans: {listed(archives)}."
        )
    return listing
