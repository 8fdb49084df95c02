"""A hospital's data folder, read in place."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from fedlv.data.config import SiteConfig
from fedlv.data.folder import find_path, is_clutter
from fedlv.data.labels.legend import Legend
from fedlv.data.layouts import list_scans
from fedlv.data.scan import Scan, ScanReader
from fedlv.errors import UserError
from fedlv.settings import NAME_PATTERN

# NVFlare's workspace and a run's folder use these names beside the sites' own.
_RESERVED_NAMES = {"server", "localhost", "local", "startup", "sites", "global"}


@dataclass(frozen=True)
class Site:
    folder: Path
    source: Path  # where the scans lie: `folder`, unless site.yaml points elsewhere
    config: SiteConfig
    layout: str
    labels: Legend
    scans: tuple[Scan, ...]
    listing_problems: tuple[str, ...]
    unlabelled: int

    @property
    def subjects(self) -> list[str]:
        return sorted({scan.subject for scan in self.scans})

    def reader(self) -> ScanReader:
        return ScanReader(self.labels, sparse=self.config.sparse_labels)

    def fingerprint(self) -> str:
        """Changes with any scan, label or label value, but not when the folder moves."""
        # Stored studies hold this digest, so its form must not follow the labels model.
        values = {name: self.labels.get(name, [None])[0] for name in ("lv", "myocardium")}
        digest = hashlib.sha256(json.dumps(values, separators=(",", ":")).encode())
        for scan in self.scans:
            digest.update(repr((scan.subject, scan.phase, scan.frame, scan.split)).encode())
            for path in (scan.image, scan.label):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def open_site(folder: Path) -> Site:
    """List a site's scans without reading any. `check_site` says whether they can be used."""
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder. Give the folder that holds the site's scans.")
    config = _read_config(folder)
    source = find_path(folder, config.source) if config.source else folder
    if not (source and source.is_dir()):
        raise UserError(
            f"{folder / 'site.yaml'}: source '{config.source}' is not a folder. Correct the path."
        )
    listing = list_scans(source, config)
    # P01 and p01 are one person, who must not land in two subsets.
    spellings = {scan.subject.casefold(): scan.subject for scan in reversed(listing.scans)}
    kept = set(sorted(spellings)[: config.max_subjects])
    scans = sorted(
        (
            replace(scan, subject=spellings[scan.subject.casefold()])
            for scan in listing.scans
            if scan.subject.casefold() in kept
        ),
        key=lambda scan: (scan.subject.casefold(), scan.phase),
    )
    return Site(
        folder,
        source,
        config,
        listing.layout,
        listing.labels,
        tuple(scans),
        tuple(listing.problems),
        listing.unlabelled,
    )


def _read_config(folder: Path) -> SiteConfig:
    # Ignoring site.yml or Notepad's site.yaml.txt would silently drop the hospital's limits.
    found = [path for path in folder.iterdir() if re.fullmatch(r"site\.ya?ml(\.txt)?", path.name.lower())]
    if len(found) > 1:
        raise UserError(f"{folder}: holds both {found[0].name} and {found[1].name}. Keep one.")
    return SiteConfig.read(found[0]) if found else SiteConfig()


def site_folders(federation: Path) -> dict[str, Path]:
    """The sites of a federation on one machine: each folder in it, by name."""
    if not federation.is_dir():
        raise UserError(f"{federation}: no such folder. Give a folder that holds one folder for each site.")
    folders = {
        path.name: path
        for path in sorted(federation.iterdir())
        if path.is_dir() and not is_clutter(path.name)
    }
    if not folders:
        raise UserError(f"{federation}: holds no folders. Give a folder that holds one folder for each site.")
    for name, path in folders.items():
        if not re.match(NAME_PATTERN, name) or name.lower() in _RESERVED_NAMES:
            raise UserError(
                f"{path}: NVFlare cannot use this as a site's name. Rename the folder with letters, digits, "
                f"- and _ only, and to none of: {', '.join(sorted(_RESERVED_NAMES))}."
            )
    return folders
