"""Picking the short-axis cine out of a study's images. Geometry decides, within tolerances."""

from collections.abc import Callable, Iterable
from statistics import mode
from typing import TypeVar

import numpy as np

from fedlv.data.images.dicom_images import DicomImage
from fedlv.errors import UserError

Slice = list[DicomImage]  # one position, in time order
Stack = list[Slice]
T = TypeVar("T")

MIN_SLICES = 3
_SAME_POSITION_MM = 0.5
_SAME_DIRECTION = 0.01
# The ventricle's long axis points left, forward and down; short-axis slices face along it.
_USUAL_LONG_AXIS = np.array([0.67, -0.62, -0.41])
_SHORT_AXIS_COSINE = 0.72


def short_axis_cine(images: list[DicomImage]) -> Stack:
    """The cine stack that faces the usual way or, failing that, any; of several, the one with most slices."""
    stacks = [
        stack for group in _cluster(images, _same_geometry) if len(stack := _stack_of(group)) >= MIN_SLICES
    ]
    if not stacks:
        raise UserError(
            f"no short-axis cine among {len(images)} MR images: "
            f"that takes at least {MIN_SLICES} parallel slices "
            "with several frames each. Export the whole cine series."
        )
    if len({stack[0][0].study for stack in stacks}) > 1:
        raise UserError("holds cines of more than one patient or study date. Give each study its own folder.")
    *others, best = sorted(stacks, key=_merit)
    if others and _merit(others[-1]) == _merit(best):
        raise _ambiguous(others[-1], best)
    frames = mode(map(len, best))
    for number, cine in enumerate(best, 1):
        if len(cine) != frames:
            raise UserError(
                f"slice {number} of {len(best)} has {len(cine)} frames, and most have {frames}: "
                "a file is missing, damaged or repeated. Export the series again."
            )
        if len({image.moment for image in cine}) < frames:
            raise UserError(
                "the frames have no trigger times or instance numbers to order them by. Export them again."
            )
    return best


def depth(cine: Slice, normal: np.ndarray) -> float:
    return float(cine[0].position @ normal)


def _merit(stack: Stack) -> tuple[bool, int]:
    return bool(abs(stack[0][0].normal @ _USUAL_LONG_AXIS) > _SHORT_AXIS_COSINE), len(stack)


def _ambiguous(one: Stack, other: Stack) -> UserError:
    numbers = sorted(stack[0][0].series_number for stack in (one, other))
    return UserError(
        "series {} and {} could each be the short-axis cine. Keep one in the folder.".format(*numbers)
    )


def _cluster(items: Iterable[T], alike: Callable[[T, T], bool]) -> list[list[T]]:
    clusters: list[list[T]] = []
    for item in items:
        home = next((cluster for cluster in clusters if alike(cluster[0], item)), None)
        if home is None:
            clusters.append([item])
        else:
            home.append(item)
    return clusters


def _same_geometry(one: DicomImage, other: DicomImage) -> bool:
    return bool(
        one.shape == other.shape
        and np.abs(one.orientation - other.orientation).max() < _SAME_DIRECTION
        and np.allclose(one.pixel_spacing, other.pixel_spacing, rtol=1e-3)
        and one.study == other.study
    )


def _stack_of(parallel: list[DicomImage]) -> Stack:
    """Join parallel series into one stack. A slice that was acquired again replaces the earlier one."""
    normal = parallel[0].normal

    def same_place(one: DicomImage, other: DicomImage) -> bool:
        return bool(abs((one.position - other.position) @ normal) < _SAME_POSITION_MM)

    every_series = [
        [sorted(cine, key=lambda image: image.moment) for cine in _cluster(series, same_place)]
        for series in _cluster(parallel, lambda one, other: one.series == other.series)
    ]
    cines = [series for series in every_series if max(map(len, series)) > 1]
    if not cines:
        return []
    longest = max(cines, key=lambda series: (len(series), len(series[0])))
    is_whole = len(longest) >= MIN_SLICES
    frames = mode(map(len, longest if is_whole else [cine for series in cines for cine in series]))
    stack = list(longest) if is_whole else []
    covered = [depth(cine, normal) for cine in stack]
    for series in sorted(cines, key=lambda series: (len(series[0]) != frames, -series[0][0].series_number)):
        if is_whole and (series is longest or mode(map(len, series)) != frames):
            continue
        within = [is_whole and min(covered) - 1 < depth(cine, normal) < max(covered) + 1 for cine in series]
        if all(within) and len(series) == len(longest):
            raise _ambiguous(longest, series)
        stack += [
            cine
            for cine, overlaps in zip(series, within, strict=True)
            if not overlaps and not any(same_place(cine[0], taken[0]) for taken in stack)
        ]
    return sorted(stack, key=lambda cine: depth(cine, normal))
