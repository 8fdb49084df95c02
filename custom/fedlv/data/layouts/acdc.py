"""ACDC: a folder for each patient, whose Info.cfg names the ED and ES frames."""

import re
from pathlib import Path

from fedlv.data.config import SiteConfig
from fedlv.data.folder import VolumeIndex
from fedlv.data.labels.legend import legend_of, overridden
from fedlv.data.layouts.listing import Listing
from fedlv.data.scan import Scan
from fedlv.data.text import read_text, unique_keys, whole_number
from fedlv.errors import UserError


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
