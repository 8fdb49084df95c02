"""The ACDC and the two M&Ms challenges, as they are downloaded."""

import re
from pathlib import Path

from fedlv.data.config import SiteConfig
from fedlv.data.folder import VolumeIndex
from fedlv.data.labels.legend import legend_of, overridden
from fedlv.data.scan import Listing, Scan
from fedlv.data.text import plain_key, read_table, read_text, unique_keys, whole_number
from fedlv.errors import UserError

_VALUES = legend_of(lv=1, myocardium=2, rv=3)


def list_acdc(root: Path, paths: list[Path], files: VolumeIndex, config: SiteConfig) -> Listing | None:
    """ED and ES of each patient, or None if this is not ACDC's layout."""
    infos = [path for path in paths if path.name.lower() == "info.cfg"]
    if not infos:
        return None
    listing = Listing("ACDC", overridden(legend_of(lv=3, myocardium=2, rv=1), config.labels))
    prefixes = {
        path.parent: named[1]
        for path, stem in files.stems.items()
        if (named := re.fullmatch(r"(.+)_frame\d+", stem, re.IGNORECASE))
    }
    for folder in sorted(prefixes.keys() - {info.parent for info in infos}):
        listing.problems.append(f"{folder}: no Info.cfg. Add one with the lines 'ED: n' and 'ES: n'.")
    for info in infos:
        with listing.noting_problems():
            entries = re.findall(
                r"^[ \t]*(E[DS])[ \t]*[:=]([^#;\n]*)", read_text(info), re.IGNORECASE | re.MULTILINE
            )
            frames = unique_keys(
                ((key, whole_number(value.strip(" \t'\""), f"{info}: {key}")) for key, value in entries), info
            )
            if len(frames) < 2:
                raise UserError(f"{info}: needs the lines 'ED: n' and 'ES: n', with frames counted from 1.")
            for phase in ("ED", "ES"):
                stem = f"{prefixes.get(info.parent, info.parent.name)}_frame{frames[phase.lower()]:02d}"
                image, label = files.find(info.parent, stem), files.find(info.parent, f"{stem}_gt")
                listing.scans.append(Scan(info.parent.name, phase, image, label))
    return listing


def list_mnms(root: Path, paths: list[Path], files: VolumeIndex, config: SiteConfig) -> Listing | None:
    """The ED and ES frames that the table names in each cine, or None if this is not M&Ms's layout."""
    cines = {path: stem[: -len("_sa")] for path, stem in files.stems.items() if stem.lower().endswith("_sa")}
    if not cines:
        return None
    listing, table = Listing("M&Ms", overridden(_VALUES, config.labels)), _table(root, paths)
    columns = ["external code", "ed", "es", *(["centre"] if config.centre is not None else [])]
    rows: dict[str, list[tuple[str, dict[str, str]]]] = {}
    for place, row in read_table(table, columns):
        rows.setdefault(row["external code"].casefold(), []).append((place, row))
    for cine, subject in cines.items():
        with listing.noting_problems():
            entries = rows.get(subject.casefold(), [])
            if len({tuple(row[name] for name in columns[1:]) for _, row in entries}) != 1:
                raise UserError(f"{table}: needs one row for {subject}, but has {len(entries)}.")
            place, row = entries[0]
            if config.centre is not None and whole_number(row["centre"], f"{place}: Centre") != config.centre:
                continue
            if re.fullmatch("unlabell?ed", cine.parent.parent.name, re.IGNORECASE):
                listing.unlabelled.append(subject)
                continue
            label = files.find(cine.parent, f"{subject}_sa_gt")
            for phase in ("ED", "ES"):
                frame = whole_number(row[phase.lower()], f"{place}: {phase}")
                listing.scans.append(Scan(subject, phase, cine, label, frame))
    return listing


def list_mnms2(root: Path, paths: list[Path], files: VolumeIndex, config: SiteConfig) -> Listing | None:
    """The short-axis ED and ES files of each subject, or None if this is not M&Ms-2's layout."""
    subjects = dict.fromkeys(
        (path.parent, named[1])
        for path, stem in files.stems.items()
        if (named := re.fullmatch(r"(.+)_SA_E[DS](_gt)?", stem, re.IGNORECASE))
    )
    if not subjects:
        return None
    listing = Listing("M&Ms-2", overridden(_VALUES, config.labels))
    table = _table(root, paths) if config.vendor else None
    vendors: dict[str, set[str]] = {}
    for _, row in read_table(table, ("subject code", "vendor")) if table else ():
        vendors.setdefault(_code(row["subject code"]), set()).add(plain_key(row["vendor"]))
    for folder, subject in subjects:
        with listing.noting_problems():
            if config.vendor:
                listed = vendors.get(_code(subject), set()) - {""}
                if len(listed) != 1:
                    raise UserError(f"{table}: needs one vendor for {subject}, but has {len(listed)}.")
                if not listed.pop().startswith(plain_key(config.vendor)):
                    continue
            for phase in ("ED", "ES"):
                image, label = (files.find(folder, f"{subject}_SA_{phase}{end}") for end in ("", "_gt"))
                listing.scans.append(Scan(subject, phase, image, label))
    return listing


def _code(subject: str) -> str:
    """The table has 1, or 1.0 after a spreadsheet, where the folder has 001."""
    return re.sub(r"^0+|[.,]0*$", "", plain_key(subject))


def _table(root: Path, paths: list[Path]) -> Path:
    tables = [path for path in paths if path.suffix.lower() == ".csv"]
    named = [path for path in tables if "information" in path.name.lower()] or tables
    if len(named) != 1:
        raise UserError(f"{root}: M&Ms layout needs one dataset information CSV, but has {len(named)}.")
    return named[0]
