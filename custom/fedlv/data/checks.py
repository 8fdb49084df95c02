"""Every problem in a site's data, found in one pass. Each names its file and the remedy."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES
from fedlv.data.folder import volume_stem
from fedlv.data.hearts import content_key, same_hearts, texture_of
from fedlv.data.images.image import volume_ml
from fedlv.data.label_checks import FIX_LABELS, label_problem
from fedlv.data.labels.finding import FORMATS
from fedlv.data.labels.legend import IGNORE, describe
from fedlv.data.labels.marking import phase_and_visit
from fedlv.data.reader import ScanReader
from fedlv.data.scan import HOW_TO_LABEL, LabelledScan, Scan
from fedlv.data.site import Site
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from fedlv.workers import in_order, workers_for

_MAX_ES_TO_ED = 1.05  # the weakest real hearts gave 0.9


@dataclass
class Findings:
    """`problems` stop a site from being used, and `notes` say what is left out of it.

    `shared_hearts` are the problems that come from one heart under two names. `labelled` counts the scans
    that label each structure.
    """

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shared_hearts: list[str] = field(default_factory=list)
    labelled: Counter[str] = field(default_factory=Counter)
    unnamed_values: set[int] = field(default_factory=set)
    textures: dict[Scan, np.ndarray] = field(default_factory=dict)
    cavity_ml: dict[tuple[str, str, str], float] = field(default_factory=dict)  # by subject, phase and visit
    _first_labelled: dict[tuple[object, ...], Scan] = field(default_factory=dict)
    _first_seen: dict[bytes, Scan] = field(default_factory=dict)

    def add(self, loaded: LabelledScan) -> None:
        """Check one scan, and remember enough to know it again."""
        scan = loaded.scan
        self.notes += loaded.notes
        self.labelled.update(list(loaded.labelled))
        if np.ptp(loaded.voxels) == 0:
            self.problems.append(f"{scan.image}: the image is blank. Export it again.")
            return
        if problem := label_problem(loaded) or self._reuse_problem(loaded):
            frame = f" ({scan.phase})" if scan.frame is not None or not volume_stem(scan.label) else ""
            self.problems.append(f"{scan.label}{frame}: {problem}")
        else:
            self.unnamed_values.update(
                np.unique(loaded.label[(loaded.label != 0) & (loaded.mask == 0)]).tolist()
            )
            self.unnamed_values.difference_update(loaded.legend.get(IGNORE, ()))
            if np.all(loaded.labelled.get(CAVITY.name, False)) and loaded.ignored is None:
                cavity = loaded.mask == CAVITY.value
                self.cavity_ml[scan.subject, *phase_and_visit(scan.phase)] = volume_ml(cavity, loaded.spacing)
        twin = self._first_seen.setdefault(content_key(loaded.voxels), scan)
        if twin is scan:
            self.textures[scan] = texture_of(loaded.voxels)
            return
        (self.problems if twin.subject == scan.subject else self.shared_hearts).append(
            f"{scan.image}: {scan.subject} {scan.phase} is the same scan as {twin.subject} {twin.phase} "
            f"({twin.image}). Remove the duplicate."
        )

    def _reuse_problem(self, loaded: LabelledScan) -> str | None:
        scan = loaded.scan
        if scan.row and scan.row.frame is None:  # the label itself named this frame
            return None
        first = self._first_labelled.setdefault(
            (scan.subject, zlib.crc32(loaded.mask.data), loaded.mask.shape), scan
        )
        if (first.image, first.frame) != (scan.image, scan.frame):
            return f"gives {scan.phase} the very mask of {first.phase}. Give each phase its own label."
        return None


def inspect_site(site: Site, on_scan: Callable[[LabelledScan], object] = lambda scan: None) -> Findings:
    """Read and check every scan, and hand each one that could be read to `on_scan`."""
    found, reader = Findings(notes=[*site.listing_notes]), site.reader()
    for row in site.rows:
        _inspect_row(reader, row, found, on_scan)
    scans = list(found.textures)
    pairs = same_hearts(list(found.textures.values()), [scan.subject for scan in scans])
    found.shared_hearts += {
        (scans[one].subject, scans[other].subject): (
            f"{scans[other].image}: the subjects {scans[one].subject} and {scans[other].subject} are one "
            f"heart (compare {scans[one].image}). Give all of each patient's scans one subject."
        )
        for one, other in pairs
    }.values()
    for (subject, phase, visit), es in found.cavity_ml.items():
        ed = found.cavity_ml.get((subject, "ED", visit), np.inf)
        if phase == "ES" and es > _MAX_ES_TO_ED * ed:
            found.problems.append(
                f"{site.source}: the cavity of {subject} is fuller at ES ({es:.0f} ml) than at ED "
                f"({ed:.0f} ml). Swap the phases, or correct the labels."
            )
    own = site.config.labels or {}
    unseen = [name for name in STRUCTURES if own.get(name) and not found.labelled[name]]
    if unseen and not found.problems and found.labelled:
        found.problems.append(f"{site.folder}: no label holds {describe(own, unseen)}. {FIX_LABELS}")
    if found.unnamed_values:
        found.notes.append(
            f"{site.folder}: the label values {sorted(found.unnamed_values)} count as background. "
            "If one is a structure, such as rv, give it under 'labels' in site.yaml."
        )
    problems = [*site.listing_problems, *_listing_problems(site), *found.problems, *found.shared_hearts]
    found.problems, found.notes = list(dict.fromkeys(problems)), list(dict.fromkeys(found.notes))
    return found


def check_site(site: Site) -> list[str]:
    """Every problem in a site's data."""
    return inspect_site(site).problems


def require_sound(*sites: Site) -> list[str]:
    """Raise `UserError` with every problem at these sites, and every heart at two. Returns their notes."""
    findings = list(in_order(inspect_site, sites, workers_for(len(sites))))
    if problems := [problem for found in findings for problem in found.problems] + _at_two_sites(findings):
        raise UserError("\n".join(["The data cannot be used until this is put right:", *problems]))
    return [note for found in findings for note in found.notes]


def _inspect_row(
    reader: ScanReader, row: Scan, found: Findings, on_scan: Callable[[LabelledScan], object]
) -> None:
    try:
        for loaded in reader.read_row(row):
            found.add(loaded)
            on_scan(loaded)
    except UserError as error:
        found.problems.append(str(error))
    except MemoryError:
        found.problems.append(f"{row.image}: too large for the free memory. Export only the short-axis cine.")


def _at_two_sites(findings: Sequence[Findings]) -> list[str]:
    held = [(number, scan) for number, found in enumerate(findings) for scan in found.textures]
    textures = [texture for found in findings for texture in found.textures.values()]
    problems = {}
    for pair in same_hearts(textures, [number for number, _ in held]):
        (one_site, one), (other_site, other) = held[pair[0]], held[pair[1]]
        problems[one_site, one.subject, other_site, other.subject] = (
            f"{other.image}: the same scan or heart as {one.image}, at another site. "
            "Keep each patient at one site."
        )
    return list(problems.values())


def _listing_problems(site: Site) -> list[str]:
    if site.unlabelled and not site.rows:
        cause = f"holds no labels ({FORMATS}) for any of its {site.unlabelled} scans"
        cause += ", since no row names one under 'label'" * (site.layout == "cases.csv")
        return [f"{site.source}: {cause}. {HOW_TO_LABEL}"]
    if not site.rows and not site.listing_problems:
        chosen = "".join(
            f" for {key} {value}"
            for key, value in site.config
            if key in ("centre", "vendor") and value is not None
        )
        return [f"{site.source}: no labelled scans{chosen}. Add some, or correct site.yaml."]
    problems = [
        f"{site.source}: {subject} has {count} scans for the phase {phase}. "
        "Keep one, or name the phases apart."
        for (subject, phase), count in Counter((scan.subject, scan.phase) for scan in site.scans).items()
        if count > 1 and phase
    ]
    names = [
        each for values in (site.config.labels or {}).values() for each in values if isinstance(each, str)
    ]
    unnamed = all(volume_stem(row.label) and "nrrd" not in row.label.suffix.lower() for row in site.rows)
    if names and unnamed and site.layout != "nnU-Net":
        problems.append(
            f"{site.folder}: site.yaml gives the label '{names[0]}', but these masks have no names. "
            "Give a whole number."
        )
    if "split" in site.config.model_fields_set and any(row.split for row in site.rows):
        problems.append(f"{site.folder}: both site.yaml and a column of cases.csv give the split. Keep one.")
    try:
        split_subjects(site.rows, seed=0)
    except UserError as error:
        problems.append(f"{site.source}: {error}")
    return problems
