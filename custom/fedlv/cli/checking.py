"""`check`."""

import re
from contextlib import suppress
from pathlib import Path

from fedlv.data.checks import check_site
from fedlv.data.labels.legend import describe
from fedlv.data.site import Site, open_site
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from fedlv.files import claim_folder, write_bytes
from fedlv.hospital.enrolment import require_enough_subjects


def check_folder(folder: Path, out: Path | None) -> None:
    site = open_site(folder)
    if out:
        claim_folder(out, "check", outside=[site.folder, site.source])
    labels = describe(site.labels)
    skipped = f" {site.unlabelled} unlabelled subjects are skipped." if site.unlabelled else ""
    print(
        f"{site.layout} layout: {len(site.subjects)} subjects, {len(site.scans)} scans. "
        f"Labels: {labels}.{skipped}"
    )
    problems = check_site(site)
    for problem in problems:
        print(f"- {problem}")
    if out:
        print(f"Drew {_draw_overlays(site, out)} overlays in {out}.")
    if problems:
        raise UserError(f"{len(problems)} problem{'s' * (len(problems) > 1)} found.")
    splits = split_subjects(site.scans, seed=0)
    print(
        "No problems. Subjects: "
        + ", ".join(f"{len(subjects)} {subset}" for subset, subjects in splits.items())
        + "."
    )
    try:
        require_enough_subjects(site, splits)
    except UserError as error:
        print(f"Note: {error} 'fedlv personalize' has no such limit.")


def _draw_overlays(site: Site, out: Path) -> int:
    from fedlv.report.overlays import around_mask, overlay_sheet

    reader, drawn = site.reader(), 0
    for number, scan in enumerate(site.scans, 1):
        with suppress(UserError):  # already listed as a problem
            loaded = reader.read(scan)
            strip = around_mask(loaded.image, loaded.mask, loaded.label, loaded.spacing)
            name = re.sub(r"[^\w-]", "_", f"{number:04d}_{scan.subject}_{scan.phase}")[:60]
            write_bytes(out / f"{name}.png", overlay_sheet(scan.subject, {scan.phase: strip}))
            drawn += 1
    return drawn
