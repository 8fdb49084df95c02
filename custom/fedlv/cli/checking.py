"""`check`."""

import re
from pathlib import Path

from fedlv.anatomy import STRUCTURES, papillary_note
from fedlv.data.checks import inspect_site
from fedlv.data.folder import volume_stem
from fedlv.data.labels.legend import describe
from fedlv.data.scan import LabelledScan
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.files import claim_folder, write_bytes
from fedlv.hospital.enrolment import require_enough_subjects


def check_folder(folder: Path, out: Path | None) -> None:
    """Print what a site holds, what is left out and every problem. With `out`, draw each label there."""
    site = open_site(folder)
    if out:
        claim_folder(out, "check", outside=[site.folder, site.source])
    drawn: list[Path] = []

    def draw(scan: LabelledScan) -> None:
        if out:
            drawn.append(_draw(scan, out, len(drawn) + 1))

    found = inspect_site(site, draw)
    by_value = any(volume_stem(row.label) for row in site.rows)
    labels = f" Labels: {describe(site.labels)}." if by_value else ""
    skipped = f" {site.unlabelled} with no label are skipped." if site.unlabelled else ""
    print(f"{site.layout} layout: {len(site.subjects)} subjects, {len(site.scans)} scans.{labels}{skipped}")
    counts = ", ".join(f"{each.title} {found.labelled[name]}" for name, each in STRUCTURES.items())
    papillary = papillary_note(site.config.papillary_muscles)
    print(f"Scans that label each structure: {counts}. {papillary}")
    for note in found.notes:
        print(f"Note: {note}")
    for problem in found.problems:
        print(f"- {problem}")
    if out:
        print(f"Drew {len(drawn)} overlays in {out}.")
    if count := len(found.problems):
        raise UserError(f"{count} problem{'s' * (count > 1)} found.")
    splits = site.split(seed=0)
    sizes = ", ".join(f"{len(subjects)} {subset}" for subset, subjects in splits.items())
    print(f"No problems. Subjects: {sizes}.")
    try:
        require_enough_subjects(site, splits)
    except UserError as error:
        print(f"Note: {error} 'fedlv personalize' has no such limit.")


def _draw(loaded: LabelledScan, out: Path, number: int) -> Path:
    from fedlv.report.overlays import around_mask, overlay_sheet

    scan = loaded.scan
    strip = around_mask(loaded.voxels, loaded.mask, loaded.label, loaded.spacing, loaded.affine)
    name = re.sub(r"[^\w-]", "_", f"{number:04d}_{scan.subject}_{scan.phase}")[:60]
    write_bytes(out / f"{name}.png", overlay_sheet(scan.subject, {scan.phase: strip}))
    return out / f"{name}.png"
