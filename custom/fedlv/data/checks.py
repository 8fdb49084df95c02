"""Every problem in a site's data, found in one pass. Each names its file and the remedy."""

import hashlib
from collections import Counter
from itertools import permutations

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.scan import LabelledScan, Scan
from fedlv.data.site import Site
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError

CAVITY_RANGE_ML = (2, 1200)
# Myocardium lines over 0.8 of a left ventricle's border, and under 0.5 of a right ventricle's.
_MIN_ENCLOSED = 0.6
_CLEAR_CONTRAST, _MIRROR_MARGIN = 0.45, 0.3  # sound labels of real scans all fit their own image best
_MAX_LABEL_VALUES = 8
_FIX_LABELS = "Set 'labels' (lv, myocardium) in site.yaml, or correct the file."


def check_site(site: Site) -> list[str]:
    problems = [*site.listing_problems, *_listing_problems(site)]
    reader = site.reader()
    first_seen: dict[bytes, Scan] = {}
    myocardium_seen = False
    for scan in site.scans:
        try:
            loaded = reader.read(scan)
        except UserError as error:
            problems.append(str(error))
            continue
        myocardium_seen |= loaded.has_myocardium
        if problem := _label_problem(loaded, site):
            problems.append(f"{scan.label}: {problem}")
        if np.ptp(loaded.image) == 0:
            problems.append(f"{scan.image}: the image is blank. Export it again.")
        elif (twin := first_seen.setdefault(_content_key(loaded.image), scan)) is not scan:
            problems.append(
                f"{scan.image}: {scan.subject} {scan.phase} is the same scan as {twin.subject} {twin.phase} "
                f"({twin.image}). Remove the duplicate."
            )
    if first_seen and site.config.labels and site.config.labels.get("myocardium") and not myocardium_seen:
        problems.append(
            f"{site.folder}: no label holds the myocardium value {site.labels.get('myocardium', [None])[0]}. {_FIX_LABELS}"
        )
    return list(dict.fromkeys(problems))


def require_sound(*sites: Site) -> None:
    if problems := [problem for site in sites for problem in check_site(site)]:
        raise UserError("\n".join(["The data cannot be used until this is put right:", *problems]))


def _listing_problems(site: Site) -> list[str]:
    if not site.scans and not site.listing_problems:
        centre = "" if site.config.centre is None else f" for centre {site.config.centre}"
        return [f"{site.source}: no labelled scans{centre}. Add some, or correct site.yaml."]
    problems = [
        f"{site.source}: {subject} has {count} scans for the phase {phase}. "
        "Keep one, or name the phases apart."
        for (subject, phase), count in Counter((scan.subject, scan.phase) for scan in site.scans).items()
        if count > 1
    ]
    try:
        split_subjects(site.scans, seed=0)
    except UserError as error:
        problems.append(f"{site.source}: {error}")
    return problems


def _content_key(image: np.ndarray) -> bytes:
    """The same for a copy that was rescaled, flipped, transposed or stored as another type."""
    brighter = image > np.median(image)
    profiles = (np.sort(brighter.sum(axis=others)).tobytes() for others in ((0, 1), (0, 2), (1, 2)))
    return hashlib.sha256(b"".join(sorted(profiles))).digest()


def _label_problem(scan: LabelledScan, site: Site) -> str | None:
    values = [int(value) for value in np.unique(scan.label[scan.label != 0])]
    if not values:
        where = "" if scan.scan.frame is None else f" in frame {scan.scan.frame} ({scan.scan.phase})"
        return f"the label is empty{where}. Label this scan, correct its frame number, or remove it."
    if len(values) > _MAX_LABEL_VALUES:
        return f"holds {len(values)} different values, so it is not a label. Are image and label swapped?"
    if site.labels["lv"][0] not in values:
        return (
            f"no voxel has the cavity's value {site.labels['lv'][0]}; the values are {values}. {_FIX_LABELS}"
        )
    cavity = scan.mask == CAVITY.value
    volume = cavity.sum() * np.prod(scan.spacing) / 1000
    if not CAVITY_RANGE_ML[0] <= volume <= CAVITY_RANGE_ML[1]:
        return f"the cavity measures an implausible {volume:.1f} ml. Correct the spacing in the header."
    return _swap_problem(scan, values, site) or _mirror_problem(scan.image, cavity)


def _border(region: np.ndarray) -> np.ndarray:
    """The pixels that touch a region within its slices."""
    grown = region.copy()
    grown[:, 1:] |= region[:, :-1]
    grown[:, :-1] |= region[:, 1:]
    grown[:, :, 1:] |= region[:, :, :-1]
    grown[:, :, :-1] |= region[:, :, 1:]
    return grown & ~region


def _encloses(wall: np.ndarray, inner: np.ndarray) -> bool:
    # Some sites contour the wall on only some slices.
    border = _border(inner) & wall.any(axis=(1, 2), keepdims=True)
    return bool(border.any() and wall[border].mean() >= _MIN_ENCLOSED)


def _swap_problem(scan: LabelledScan, values: list[int], site: Site) -> str | None:
    if scan.has_myocardium and _encloses(scan.mask == MYOCARDIUM.value, scan.mask == CAVITY.value):
        return None
    nested = [
        (inner, wall)
        for inner, wall in permutations(values, 2)
        if _encloses(scan.label == wall, scan.label == inner)
    ]
    cavity_only = "myocardium" not in site.labels and any(
        inner == site.labels["lv"][0] for inner, _ in nested
    )
    if nested and not cavity_only:
        return (
            f"the label values look swapped: "
            f"expected lv {site.labels['lv'][0]} and myocardium {site.labels.get('myocardium', [None])[0]}, "
            f"but the shapes suggest lv {nested[0][0]} and myocardium {nested[0][1]}. {_FIX_LABELS}"
        )
    if scan.has_myocardium:
        return (
            f"the myocardium ({site.labels.get('myocardium', [None])[0]}) does not enclose the cavity ({site.labels['lv'][0]}). "
            f"{_FIX_LABELS}"
        )
    return None


def _mirror_problem(image: np.ndarray, cavity: np.ndarray) -> str | None:
    """Headers cannot show that only the label's voxels were flipped; the bright blood pool can."""
    inner, outer = np.nonzero(cavity), np.nonzero(_border(_border(cavity) | cavity))

    def contrast(view: np.ndarray) -> float:
        inside, around = view[inner], view[outer]
        return float((inside.mean() - around.mean()) / (inside.std() + around.std() + 1e-20))

    if not outer[0].size:
        return None
    mirrored = [np.flip(image, axes) for axes in (0, 1, 2, (1, 2))]
    if image.shape[1] == image.shape[2]:
        mirrored.append(image.swapaxes(1, 2))
    if max(map(contrast, mirrored)) > max(_CLEAR_CONTRAST, contrast(image) + _MIRROR_MARGIN):
        return (
            "the label fits a mirror image far better than its own image, so it is flipped. Export it again."
        )
    return None
