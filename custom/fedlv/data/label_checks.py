"""Labels that would train nonsense. The thresholds lie well outside what real training subjects showed."""

import math
from itertools import permutations

import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, MYOCARDIUM, STRUCTURES
from fedlv.data.images.image import box_around
from fedlv.data.labels.legend import describe
from fedlv.data.labels.marking import IN_PLANE, around, from_first_to_last, is_right_ventricles
from fedlv.data.scan import LabelledScan

CAVITY_RANGE_ML = (2, 1200)
FIX_LABELS = "Set 'labels' in site.yaml, or correct the file."
_CLEAR_CONTRAST, _MIRROR_MARGIN = 0.45, 0.3  # sound labels of real scans all fit their own image best
_MAX_LABEL_VALUES = 12
_MAX_HOLLOW = 0.3  # papillary muscles leave smaller holes
_MIN_CAVITY_FIT, _MIN_FIT = 0.3, 0.1  # sound chambers scored 0.5 or more
_MIN_ROUNDNESS = 0.7  # left ventricles scored 0.88 or more, and most right ventricles under 0.7
_MIN_SLICES, _MIN_LENGTH_TO_WIDTH = 3, 0.7  # sound cavities had 5 slices and 0.91 or more

EDGE_MM = 1.5  # the blur at which edges are compared
_REACH = 4  # of a Gaussian filter, in standard deviations
# Myocardium lines over 0.8 of a left ventricle's border, and under 0.5 of a right ventricle's.
_MIN_ENCLOSED = 0.6


def label_problem(scan: LabelledScan) -> str | None:
    """The first thing that is wrong with a scan's label, with its remedy."""
    if not scan.label.any():
        where = "" if scan.scan.frame is None else f" in frame {scan.scan.frame}"
        return f"the label is empty{where}. Label this scan, correct its frame number, or remove it."
    box = around(scan.label, margin=round(6 * EDGE_MM / min(scan.spacing[1:])))
    label, mask = scan.label[box], scan.mask[box]
    values = sorted({int(value) for plane in label for value in np.unique(plane)} - {0})
    if len(values) > _MAX_LABEL_VALUES:
        return f"holds {len(values)} different values, so it is not a label. Are image and label swapped?"
    if CAVITY.name not in scan.labelled:
        if is_right_ventricles(scan.scan.phase) and scan.labelled:
            return _placing_problem(scan, scan.voxels[box], label)
        wanted = describe(scan.legend, [CAVITY.name])
        return f"no voxel has the cavity's value ({wanted}); the values are {values}. {FIX_LABELS}"
    cavity = mask == CAVITY.value
    volume = np.count_nonzero(cavity) * np.prod(scan.spacing) / 1000
    if volume <= CAVITY_RANGE_ML[1] and (problem := _too_few_slices(scan, cavity)):
        return problem
    if volume > CAVITY_RANGE_ML[1] or (volume < CAVITY_RANGE_ML[0] and scan.labelled[CAVITY.name].all()):
        return f"the cavity measures an implausible {volume:.1f} ml. Correct the spacing in the header."
    if problem := _swap_problem(scan, label, mask, values):
        return problem
    drawn = np.isin(label, scan.legend[CAVITY.name])
    if np.count_nonzero(drawn) < (1 - _MAX_HOLLOW) * np.count_nonzero(cavity):
        return f"the cavity is a ring, so it looks like the wall. {FIX_LABELS}"
    if problem := _mirror_problem(scan.voxels, box, cavity) or _placing_problem(
        scan, scan.voxels[box], label
    ):
        return problem
    if roundness(cavity, scan.spacing[1:]) < _MIN_ROUNDNESS:
        return f"the cavity is not round, so it looks like the right ventricle. {FIX_LABELS}"
    return None


def _too_few_slices(scan: LabelledScan, cavity: np.ndarray) -> str | None:
    areas = np.count_nonzero(cavity, axis=(1, 2)) * scan.spacing[1] * scan.spacing[2]
    span = from_first_to_last(areas > 0)
    taught_as_empty = scan.labelled[CAVITY.name] & ~span
    if scan.ignored is not None:
        taught_as_empty &= ~scan.ignored[:, *around(scan.mask)[1:]].any(axis=(1, 2))
    length, width = span.sum() * scan.spacing[0], 2 * np.sqrt(areas.max() / np.pi)
    if taught_as_empty.any() and (span.sum() < _MIN_SLICES or length < _MIN_LENGTH_TO_WIDTH * width):
        return (
            f"the cavity is contoured on only {np.count_nonzero(areas)} of {len(areas)} slices, and the rest "
            "would teach that they hold none. Contour them, remove these contours if they are stray, or "
            "put 'sparse_labels: true' in site.yaml if the site contours only a sample."
        )
    return None


def _swap_problem(scan: LabelledScan, label: np.ndarray, mask: np.ndarray, values: list[int]) -> str | None:
    wall = mask == MYOCARDIUM.value
    if encloses(wall, mask == CAVITY.value):
        return None
    nested = [pair for pair in permutations(values, 2) if encloses(label == pair[1], label == pair[0])]
    named = {value for each in scan.legend.values() for value in each}
    # A cavity may lie in a wall that the site does not name, and hold papillary muscles that it does not.
    cavity_only = not wall.any() and any(inner in scan.legend[CAVITY.name] for inner, _ in nested)
    nested = [(inner, outer) for inner, outer in nested if inner in named or _is_wide(label, inner, outer)]
    expected = describe(scan.legend, [CAVITY.name, MYOCARDIUM.name])
    if nested and not cavity_only:
        return (
            f"the label values look swapped: expected {expected}, "
            f"but the shapes suggest lv {nested[0][0]} and myocardium {nested[0][1]}. {FIX_LABELS}"
        )
    return f"the myocardium does not enclose the cavity ({expected}). {FIX_LABELS}" if wall.any() else None


def _is_wide(label: np.ndarray, inner: int, outer: int) -> bool:
    return bool((label == inner).sum() > _MAX_HOLLOW * (label == outer).sum())


def _mirror_problem(image: np.ndarray, box: tuple[slice, ...], cavity: np.ndarray) -> str | None:
    """Headers cannot show that only the label's voxels were flipped; the bright blood pool can."""
    border = ndimage.binary_dilation(cavity, IN_PLANE, iterations=2) & ~cavity

    def contrast(view: np.ndarray) -> float:
        inside, outside = view[box][cavity], view[box][border]
        return float((inside.mean() - outside.mean()) / (inside.std() + outside.std() + 1e-20))

    if not border.any():
        return None
    mirrored = [np.flip(image, axes) for axes in (0, 1, 2, (1, 2))]
    if image.shape[1] == image.shape[2]:
        mirrored.append(image.swapaxes(1, 2))
    if max(map(contrast, mirrored)) > max(_CLEAR_CONTRAST, contrast(image) + _MIRROR_MARGIN):
        return (
            "the label fits a mirror image far better than its own image, so it is flipped. Export it again."
        )
    return None


def _placing_problem(scan: LabelledScan, image: np.ndarray, label: np.ndarray) -> str | None:
    for chamber in (STRUCTURES[name] for name in scan.labelled if STRUCTURES[name].clean_up == "chamber"):
        region = np.isin(label, scan.legend[chamber.name])
        # One slice, or another chamber, is weaker evidence.
        is_clear = chamber == CAVITY and region.any(axis=(1, 2)).sum() >= _MIN_SLICES
        if edge_fit(image, region, scan.spacing[1]) < (_MIN_CAVITY_FIT if is_clear else _MIN_FIT):
            return (
                f"the {chamber.title} does not outline a bright blood pool. The label is off the heart, is "
                "another frame's or patient's, or takes in the wall. Correct it ('check --out' draws it)."
            )
    return None


def encloses(wall: np.ndarray, inner: np.ndarray) -> bool:
    """Whether `wall` lines most of the border of `inner`, on the slices where it is drawn."""
    border = ndimage.binary_dilation(inner, IN_PLANE) & ~inner & wall.any(axis=(1, 2), keepdims=True)
    return bool(border.any() and wall[border].mean() >= _MIN_ENCLOSED)


def edge_fit(image: np.ndarray, region: np.ndarray, pixel_mm: float) -> float:
    """1 if the image darkens straight outwards all along a region's outline, and about 0 by chance."""
    along, total, sigma = 0.0, 0.0, EDGE_MM / pixel_mm
    for plane, inside in zip(image, region, strict=True):
        if inside.any():
            box = box_around(inside, 2 * math.ceil(_REACH * sigma))  # the blur of a blurred outline
            grey, shape = (
                np.array([ndimage.gaussian_filter(each, sigma, order) for order in ((1, 0), (0, 1))])
                for each in (plane[box], inside[box].astype(np.float32))
            )
            along += (grey * shape).sum(dtype=float)
            total += (np.hypot(*grey) * np.hypot(*shape)).sum(dtype=float)
    return along / total if total else 0.0


def roundness(region: np.ndarray, pixel_mm: tuple[float, ...]) -> float:
    """1 for a stack of discs, and less the further a region spreads for its area."""
    points = [np.argwhere(plane) * pixel_mm for plane in region if plane.any()]
    areas = np.array([len(each) for each in points]) * np.prod(pixel_mm)
    spreads = [each.var(axis=0).sum() + np.sum(np.square(pixel_mm)) / 12 for each in points]
    return float(np.average(areas / (2 * np.pi * np.array(spreads)), weights=areas))
