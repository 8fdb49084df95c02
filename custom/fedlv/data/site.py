"""A hospital's data folder, read in place."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.archives import is_archive
from fedlv.data.config import SiteConfig
from fedlv.data.folder import content_digest, find_path, is_clutter
from fedlv.data.images.image import listed
from fedlv.data.labels.legend import Legend
from fedlv.data.layouts import list_scans
from fedlv.data.reader import ScanReader
from fedlv.data.scan import EVERY_PHASE, Scan
from fedlv.data.splits import Splits, split_subjects
from fedlv.data.text import plain_name
from fedlv.errors import UserError
from fedlv.settings import NAME_PATTERN

# NVFlare's workspace and a run's folder use these names beside the sites' own.
_RESERVED_NAMES = {"server", "localhost", "local", "startup", "sites", "global", "simulate_job", "pool_stats"}


@dataclass(frozen=True)
class Site:
    """What a site's folder lists. With a `store`, each scan is decoded once and then read from there."""

    folder: Path
    source: Path  # where the scans lie: `folder`, unless site.yaml points elsewhere
    config: SiteConfig
    layout: str
    labels: Legend
    rows: tuple[Scan, ...]
    listing_problems: tuple[str, ...]
    unlabelled: int
    listing_notes: tuple[str, ...] = ()
    store: Path | None = None
    _found: dict[Scan, tuple[Scan, ...]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def subjects(self) -> list[str]:
        """The subjects' names, in order."""
        return sorted({row.subject for row in self.rows})

    @cached_property
    def scans(self) -> tuple[Scan, ...]:
        """Every scan. A row with no phase is read to learn its frames, and stays as it is if that fails."""
        reader = self.reader()
        for row in self.rows:
            if row.phase == EVERY_PHASE and row not in self._found:
                with suppress(UserError):
                    reader.read_row(row)
        return tuple(scan for row in self.rows for scan in self._found.get(row, (row,)))

    def reader(self) -> ScanReader:
        """A reader of this site's scans."""
        return ScanReader(self.labels, self.config, self.store, self._found)

    def split(self, seed: int, kept: Mapping[str, str] | None = None) -> Splits:
        """Its subsets in a study, in which the subjects in `kept` stay where they are."""
        return split_subjects(
            self.rows, seed, kept or {}, self.config.split, self.config.privacy.min_training_subjects
        )

    def with_splits(self, splits: Splits) -> "Site":
        """The same site, as if a `split` column put its subjects in these subsets."""
        subsets = {subject: subset for subset, subjects in splits.items() for subject in subjects}
        return replace(self, rows=tuple(replace(row, split=subsets.get(row.subject)) for row in self.rows))

    def fingerprint(self) -> str:
        """Changes with any scan or label, or the cavity's or wall's value, but not when the folder moves."""
        # Stored studies hold this digest, so its form is fixed.
        values = {name: self.labels.get(name, [None])[0] for name in (CAVITY.name, MYOCARDIUM.name)}
        digest = hashlib.sha256(json.dumps(values, separators=(",", ":")).encode())
        digest_of = cache(content_digest)
        names = {row: row.stored_as or (row.subject, row.phase) for row in self.rows}
        for row in sorted(self.rows, key=lambda row: (names[row][0].casefold(), names[row][1])):
            digest.update(repr((*names[row], row.frame, row.split)).encode())
            digest.update(b"".join(map(digest_of, (row.image, *row.labels))))
        return digest.hexdigest()


def open_site(folder: Path) -> Site:
    """List a site's scans without reading any. `check_site` says whether they can be used."""
    config, source = _read_config(folder), scan_source(folder)
    listing = list_scans(source, config)
    # P01 and p01 are one person, who must not land in two subsets.
    spellings = {plain_name(scan.subject).casefold(): scan.subject for scan in reversed(listing.scans)}
    kept = set(sorted(spellings.values(), key=str.casefold)[: config.max_subjects])
    rows = sorted(
        (
            replace(scan, subject=subject)
            for scan in listing.scans
            if (subject := spellings[plain_name(scan.subject).casefold()]) in kept
        ),
        key=lambda scan: (scan.subject.casefold(), scan.phase),
    )
    problems = tuple(listing.problems)
    if listing.unlabelled and rows:
        listing.notes.append(f"{source}: left out for having no label: {listed(listing.unlabelled)}.")
    return Site(
        folder,
        source,
        config,
        listing.layout,
        listing.labels,
        tuple(rows),
        problems,
        len(listing.unlabelled),
        tuple(listing.notes),
    )


def scan_source(folder: Path) -> Path:
    """Where a site's scans lie, from site.yaml alone."""
    written = _read_config(folder).source
    source = find_path(folder, written) if written else folder
    if not (source and source.is_dir()):
        raise UserError(f"{folder / 'site.yaml'}: source '{written}' is not a folder. Correct the path.")
    return source


def _read_config(folder: Path) -> SiteConfig:
    if folder.is_file() and is_archive(folder.name):
        raise UserError(f"{folder}: a site is a folder, and this is an archive. Unpack it.")
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder. Give the folder that holds the site's scans.")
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
