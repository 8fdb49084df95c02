"""The one rule for what a study is: the images of one patient in one sitting.

Anonymisers give one study many UIDs, and many studies one patient. So a header, or a folder, divides an
export only where each side has a stack of its own, and those are not parts or copies of one stack.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from fedlv.data.identity import is_placeholder, true_date
from fedlv.data.images.dicom_images import DicomImage
from fedlv.data.images.dicom_stacks import (
    MIN_SLICES,
    Stack,
    is_same_slice,
    is_twin,
    preference,
    short_axis_stack,
)
from fedlv.data.images.dicom_tags import SITTING
from fedlv.data.images.dicom_takes import Take, find_takes
from fedlv.errors import UserError

BY_PATIENT = "patient or date"
_ONE_PLAN, _NEARLY_PARALLEL = np.cos(np.radians([3, 20]))
_SAME_PLACE_MM = 1
_MIN_STACK_MM, _MAX_STACK_MM = 50, 170  # from the first slice to the last of one whole heart
_MAX_SITTING_HOURS = 2
_OVERLAP = 0.7  # slices that lie closer than this share of their thickness show the same tissue
_HALF_STEP_MM = 6.3  # half the widest spacing at which a stack is whole without slices between its own
_Divider = Callable[[DicomImage], Hashable]


def split_studies(images: Sequence[DicomImage]) -> tuple[list[list[DicomImage]], str]:
    """The images of each study, and what tells the first two apart. No image is lost."""
    stacks: dict[frozenset[DicomImage], Stack | None] = {}  # most dividers divide alike
    has_cines = cache(lambda: not all(take.no_cine for take in find_takes(images)))
    for cause, divider in _dividers(images):
        sides = defaultdict(list)
        for image in images:
            sides[divider(image)].append(image)
        large = [side for side in sides.values() if len(side) >= MIN_SLICES]
        for side in large if len(large) > 1 else ():
            if frozenset(side) not in stacks:
                stacks[frozenset(side)] = _stack_in(side)
        whole = [(stack, side) for side in large if (stack := stacks.get(frozenset(side)))]
        # One image a slice is a scout or late enhancement, unless one phase is all that was exported.
        whole = [side for side in whole if not (side[0].takes[0].no_cine and has_cines())]
        if len(studies := _joined(whole, cause)) > 1:
            _deal_out(sides.values(), studies)
            return [each for study in studies for each in split_studies(study)[0]], cause
    return [list(images)], ""


def _dividers(images: Sequence[DicomImage]) -> Iterator[tuple[str, _Divider]]:
    yield BY_PATIENT, lambda image: image.study
    for index, keyword in enumerate(SITTING):
        yield keyword, partial(lambda index, image: image.sitting[index], index)
    for depth in range(1, max((len(image.path.parts) for image in images), default=0)):
        yield "folder", partial(lambda depth, image: image.path.parts[:-1][:depth], depth)
    yield "orientation", lambda image: (image.normal.round(2) + 0).tobytes()
    yield "series", lambda image: image.series


def _stack_in(images: list[DicomImage]) -> Stack | None:
    if len({image.position.tobytes() for image in images}) >= MIN_SLICES:
        with suppress(UserError):
            return short_axis_stack(find_takes(images))[0]
    return None


def _joined(sides: list[tuple[Stack, list[DicomImage]]], cause: str) -> list[list[DicomImage]]:
    """The sides that have a short-axis stack, put together unless they are of different studies."""
    if cause == BY_PATIENT:
        return [[*images] for _, images in sides]
    studies: list[tuple[list[Stack], list[DicomImage]]] = []
    for stack, images in sorted(sides, key=lambda side: preference(side[0]), reverse=True):
        leader = studies[0][0][0] if studies else stack
        first, leaders = stack.takes[0].first, leader.takes[0].first
        is_short_axis = stack.faces_the_apex or abs(first.normal @ leaders.normal) > _NEARLY_PARALLEL
        if not is_short_axis or first.kind.named_otherwise > leaders.kind.named_otherwise:
            continue
        alike = (each for each in studies if not all(_are_apart(other, stack, cause) for other in each[0]))
        if (study := next(alike, None)) is None:
            studies.append(study := ([], []))
        study[0].append(stack)
        study[1].extend(images)
    return [images for _, images in studies]


def _are_apart(one: Stack, other: Stack, cause: str) -> bool:
    """Whether two stacks that differ in `cause` are of two studies. `one` is the likelier."""
    first, second = one.takes[0].first, other.takes[0].first
    is_declared = cause in SITTING and cause != "FrameOfReferenceUID"
    repeats = [(kept, take) for kept in one.takes for take in other.takes if _coincide(kept, take)]
    is_repeated = len(repeats) >= MIN_SLICES
    if any(len(find_takes(kept.images + take.images)) == 1 for kept, take in repeats) and not is_declared:
        return False  # a slice's frames lie on both sides
    if is_repeated and _is_another_look(*repeats[len(repeats) // 2]):
        return False
    depths, others = (
        np.array([take.first.centre @ first.normal for take in each.takes]) for each in (one, other)
    )
    nearest = np.abs(others[:, None] - depths).argmin(axis=1)
    overlap = max(
        _OVERLAP * min(first.thickness, second.thickness), _HALF_STEP_MM * is_declared, _SAME_PLACE_MM
    )
    overlapping = np.count_nonzero(np.abs(others - depths[nearest]) < overlap)
    is_one_plan = abs(first.normal @ second.normal) > _ONE_PLAN
    if is_one_plan and overlapping < MIN_SLICES and np.ptp([*depths, *others]) < _MAX_STACK_MM:
        return False  # two halves, or the odd and the even slices
    if is_declared:
        return True
    if 2 * len(others) <= len(depths) and np.ptp(others) < _MIN_STACK_MM:
        return False  # a few slices that were added or taken again
    patient_id, _, date, *_ = first.study
    if is_placeholder(patient_id) or _hours_between(first, second) > _MAX_SITTING_HOURS:
        return True
    has_its_number = first.series_number == second.series_number and first.series != second.series
    is_moved = not is_repeated and (cause in SITTING or has_its_number or not true_date(date))
    retaken = sum(is_same_slice(take, one.takes[at]) for take, at in zip(other.takes, nearest, strict=True))
    # Neither replaces the other slice for slice, so the two would be mixed into one heart.
    is_mixed = (
        not is_repeated and retaken < max(len(depths), len(others))
    ) or overlapping - retaken >= MIN_SLICES
    return bool(is_moved or (is_mixed and is_one_plan and first.kind.same_sequence(second.kind)))


def _hours_between(*images: DicomImage) -> int:
    """By the hour of the day alone, because anonymisers change dates and keep times."""
    times = [str(image.header.get("AcquisitionTime") or "")[:2] for image in images]
    hours = abs(int(times[0]) - int(times[1])) if all(map(str.isdecimal, times)) else 0
    return min(hours, 24 - hours)


def _coincide(one: Take, other: Take) -> bool:
    is_parallel = abs(one.first.normal @ other.first.normal) > _ONE_PLAN
    return bool(is_parallel and np.linalg.norm(one.first.centre - other.first.centre) < _SAME_PLACE_MM)


def _is_another_look(one: Take, other: Take) -> bool:
    """Whether two takes of one plane are of different sequences, twins or copies."""
    is_alike = one.first.kind.same_sequence(other.first.kind) and is_twin(one) == is_twin(other)
    return not is_alike or one.is_copy_of(other)


def _deal_out(sides: Iterable[list[DicomImage]], studies: list[list[DicomImage]]) -> None:
    """A side with no stack goes to the study whose headers and folder are most like its own."""
    placed = {image for study in studies for image in study}

    def likeness(image: DicomImage, other: DicomImage) -> tuple[int, int]:
        headers = zip((*image.study, *image.sitting), (*other.study, *other.sitting), strict=True)
        shared_folder = os.path.commonpath([image.path, other.path])
        return sum(one == another for one, another in headers), len(shared_folder)

    for image in (image for side in sides for image in side if image not in placed):
        max(studies, key=lambda study: likeness(image, study[0])).append(image)
