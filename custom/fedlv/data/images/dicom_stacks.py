"""Picking the short-axis stack out of a study's takes: which direction, which sequence, and which retake."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedlv.data.images.dicom_beats import Beat, usual_beat
from fedlv.data.images.dicom_takes import Take
from fedlv.data.images.image import SHORT_AXIS_COSINE, TOWARDS_APEX, Concern, listed
from fedlv.errors import UserError

MIN_SLICES = 3
_PARALLEL, _NEARLY_PARALLEL = np.cos(np.radians([3, 20]))
_SAME_SLICE = 0.4  # of its thickness
_SAME_SLICE_MM = 0.5


@dataclass(frozen=True)
class Stack:
    """Parallel cine `takes` of one sequence, one for each slice, and the takes that they `replaced`."""

    takes: list[Take]
    replaced: dict[Take, Take]  # the take that gave way, and the one kept

    @property
    def faces_the_apex(self) -> bool:
        """Whether its slices are short-axis ones in a heart that lies as most do."""
        return _faces_the_apex(self.takes[0])

    @cached_property
    def retakes(self) -> dict[Take, Take]:
        """Those of `replaced` that differ from the take kept, and are not just its twin or copy."""
        return {
            take: kept
            for take, kept in self.replaced.items()
            if is_twin(take) == is_twin(kept) and not take.is_copy_of(kept)
        }


def short_axis_stack(
    takes: Sequence[Take], contoured: Collection[str] = ()
) -> tuple[Stack, dict[str, list[Take]]]:
    """The likeliest stack, and the takes that might have belonged in it, by why they do not.

    Takes that have an image with one of the UIDs `contoured` come first.
    """
    drawn_on = {take for take in takes if any(image.uid in contoured for image in take.images)}
    stacks = _stacks([take for take in takes if not take.no_cine], drawn_on)
    if all(take.no_cine for take in takes):  # one phase that was exported alone can still be trained on
        lone = [take for take in takes if len(take.images) == 1 and not take.first.kind.no_cine]
        stacks = _stacks(lone, drawn_on)
    if not stacks:
        raise _no_stack(takes)
    best = max(stacks, key=lambda stack: preference(stack, drawn_on))
    rivals = {take for stack in stacks if stack.faces_the_apex for take in stack.takes}
    used = {*best.takes, *best.replaced}
    left_out = defaultdict(list)
    for take in takes:
        if take not in used and _might_belong(take, best, take in rivals):
            left_out[_difference(take, best.takes[0])].append(take)
    return best, left_out


def series_of(takes: Iterable[Take]) -> str:
    """Their series by number, for a message."""
    return "series " + listed(sorted({take.first.series_number for take in takes}))


def _stacks(takes: Sequence[Take], drawn_on: set[Take]) -> list[Stack]:
    stacks = (_stack_of(parallel, drawn_on) for parallel in _cluster(takes, _belong_together))
    return [stack for stack in stacks if len(stack.takes) >= MIN_SLICES]


def _cluster(takes: Iterable[Take], alike: Callable[[Take, Take], bool]) -> list[list[Take]]:
    clusters: list[list[Take]] = []
    for take in takes:
        home = next((cluster for cluster in clusters if alike(cluster[0], take)), None)
        if home is None:
            clusters.append([take])
        else:
            home.append(take)
    return clusters


def _alignment(one: Take, other: Take) -> float:
    return abs(float(one.first.normal @ other.first.normal))


def _faces_the_apex(take: Take) -> bool:
    return bool(abs(take.first.normal @ TOWARDS_APEX) > SHORT_AXIS_COSINE)


def _belong_together(one: Take, other: Take) -> bool:
    first, second = one.first, other.first
    return (
        _alignment(one, other) > _PARALLEL
        and first.kind.same_sequence(second.kind)
        and first.study == second.study
    )


def is_twin(take: Take) -> tuple[bool, bool]:
    """Whether it is derived, and whether its distortion is left in."""
    return take.first.kind.derived, take.first.kind.distorted


def is_same_slice(one: Take, other: Take) -> bool:
    """Slices of one series may overlap by design; a retake lies where the earlier one did, or almost."""
    first, second = one.first, other.first
    overlap = 0 if first.series == second.series else _SAME_SLICE * min(first.thickness, second.thickness)
    return bool(abs((first.centre - second.centre) @ first.normal) < max(_SAME_SLICE_MM, overlap))


def _stack_of(parallel: list[Take], drawn_on: set[Take]) -> Stack:
    """Of a slice's takes, keep the latest that is whole, original and corrected for distortion."""
    all_dated = all(take.first.acquired for take in parallel)
    usual = usual_beat(parallel)

    def rank(take: Take) -> tuple[object, ...]:
        flaw, first = Beat.of(take, usual).flaw(), take.first
        is_whole = not flaw or flaw[0] == Concern.MISSING_FRAMES
        time = first.acquired if all_dated else ""
        return (
            is_whole,
            take.times is not None,
            not first.kind.derived,
            not first.kind.distorted,
            take in drawn_on,
            time,
            first.series_number,
            first.acquisition_number,
            first.instance_number,
        )

    slices = _cluster(sorted(parallel, key=rank, reverse=True), is_same_slice)
    return Stack([kept for kept, *_ in slices], {take: kept for kept, *others in slices for take in others})


def preference(stack: Stack, drawn_on: Set[Take] = frozenset()) -> tuple[object, ...]:
    """Higher for the stack that is likelier to be the short-axis cine."""
    first = stack.takes[0].first
    return (
        stack.faces_the_apex,
        not first.kind.named_otherwise,
        not drawn_on.isdisjoint([*stack.takes, *stack.replaced]),
        stack.takes[0].times is not None,
        # An original beats its derived twin, but a few original slices do not beat a whole derived stack.
        len(stack.takes) / (2.5 if first.kind.derived else 1),
        first.kind.flip_angle or 0,  # a cine's is high, and that of flow or tagging low
        max(take.first.series_number for take in stack.takes),
    )


def _might_belong(take: Take, stack: Stack, is_rival: bool) -> bool:
    kind, reference = take.first.kind, stack.takes[0]
    is_named_apart = kind.named_otherwise and not reference.first.kind.named_otherwise
    if kind.no_cine:
        return False
    if _alignment(take, reference) < _NEARLY_PARALLEL:
        is_short_axis = _faces_the_apex(take) and (is_rival or not stack.faces_the_apex)
        return is_short_axis and not (take.no_cine or is_named_apart)
    is_covered = any(is_same_slice(take, kept) for kept in stack.takes)
    if take.no_cine:  # what is left of a slice that lost its other frames, or their times
        return not is_covered and kind.same_sequence(reference.first.kind) and not kind.derived
    return not (is_covered and (is_named_apart or (kind.derived and not reference.first.kind.derived)))


def _difference(take: Take, reference: Take) -> str:
    if take.first.study != reference.first.study:
        return "which has another patient ID, name, birth date, sex or study date"
    if take.no_cine:
        return "which lacks its frames or their times"
    if (alignment := _alignment(take, reference)) <= _PARALLEL:
        return f"which is tilted by {np.degrees(np.arccos(alignment)):.0f} degrees"
    return "which has another sequence, or is described as no cine"


def _no_stack(takes: Sequence[Take]) -> UserError:
    if (patients := len({take.first.study for take in takes})) >= MIN_SLICES:
        return UserError(
            f"its images carry {patients} patient IDs, names or study dates, none with a whole cine. "
            "If an anonymiser gave each file or series its own, export again with one for the study."
        )
    reasons = defaultdict(list)
    for take in takes:
        reasons[take.no_cine or "too few parallel slices"].append(take)
    found = "".join(f" {series_of(each).capitalize()}: {reason}." for reason, each in reasons.items())
    return UserError(
        f"no short-axis cine among {sum(len(take.images) for take in takes)} MR images: that takes at least "
        f"{MIN_SLICES} parallel slices whose frames run through a heartbeat.{found} "
        "Export the whole cine series."
    )
