"""Named segments, as SEG, RTSTRUCT, 3D Slicer and contour files have them, put together as one label."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, STRUCTURES
from fedlv.data.images import Image
from fedlv.data.labels.legend import EPICARDIUM, IGNORE, Legend, legend_of, meaning_of
from fedlv.data.labels.marking import Labels, Moment, from_first_to_last
from fedlv.data.text import plain_key
from fedlv.errors import UserError

_GIVE_THE_FRAME = "Give each file a row of its own in cases.csv, with its 'phase' and its 'frame', from 0."
NOTHING = np.zeros((0, 0), bool)
_IGNORED_VALUE = 255
_OTHER_PARTS = re.compile(r"\b(rv|right|la|ra|atri|scar|lge|infarct)")


@dataclass(frozen=True)
class Segment:
    """What a file says of one structure. `code` is a concept's identifier and meaning."""

    name: str
    number: int | None = None
    code: tuple[str, str] | None = None

    def meaning(self, own: Legend) -> str | None:
        """By the name in site.yaml's legend `own`, a usual name, the code, or else the number in `own`."""
        listed = {value: name for name, values in own.items() for value in values}
        found = listed.get(plain_key(self.name)) or meaning_of(self.name) or self._coded()
        found = found or listed.get(self.number or 0)
        return None if own.get(found or "") == () else found

    @property
    def phase(self) -> str | None:
        """ED or ES, if the name says so."""
        words = plain_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name))
        return next((each for each in ("ED", "ES") if re.search(rf"\b{each.lower()}\b", words)), None)

    def _coded(self) -> str | None:
        if not self.code:
            return None
        found = next((name for name, each in STRUCTURES.items() if each.code[0] == self.code[0]), None)
        found = found or meaning_of(self.code[1])
        # 'RV wall' and 'scar' can carry the code of myocardium too.
        left_ventricular = found in (CAVITY.name, MYOCARDIUM.name, EPICARDIUM)
        return None if left_ventricular and _OTHER_PARTS.search(plain_key(self.name)) else found


@dataclass(frozen=True)
class Region:
    """A segment on one slice of the image, or on none (`slice` None) if it was drawn in another plane.

    `frames` are those that show the image that it was drawn on. It is `stray` if it names an image that
    the cine lacks, and `replaced` if that is of another take of its slice. An open contour has no pixels.
    """

    file: Path
    segment: Segment
    slice: int | None
    pixels: np.ndarray
    frames: tuple[int, ...] = ()
    stray: bool = False
    replaced: bool = False
    is_open: bool = False


def compose(regions: Iterable[Region], image: Image, own: Legend, source: Path) -> Labels:
    """Paint the regions of all a scan's files. Where they overlap, the cavity covers the wall around it."""
    given = list(regions)
    regions = [region for region in given if region.slice is None or region.pixels.any()]
    meanings = {segment: segment.meaning(own) for segment in {region.segment for region in regions}}
    notes = [
        f"{region.file}: '{region.segment.name}' is no structure that fedlv knows, and counts as background."
        if region.slice is not None
        else f"{region.file}: contours that are not in the short-axis cine are left out."
        for region in regions
        if region.slice is None or not meanings[region.segment]
    ]
    notes += [
        f"{each.file}: open contours of '{each.segment.name}' are left out." for each in given if each.is_open
    ]
    # Nothing says on which slice such a contour was, so any that has none may be that one.
    if lost := [region.file for region in regions if region.slice is None and region.stray]:
        notes.append(
            f"{lost[0]}: has short-axis contours on images that are not in the export, so slices with no "
            "contour count as unlabelled. Export the images that were contoured."
        )
    used = [region for region in regions if region.slice is not None and meanings[region.segment]]
    closed = {(meanings[each.segment], each.slice, each.frames) for each in used}
    arcs = {
        (each.segment.meaning(own), each.slice, each.frames)
        for each in given
        if each.is_open and each.slice is not None
    }
    if only_open := any(name in (CAVITY.name, RIGHT_VENTRICLE.name) for name, *_ in arcs - closed):
        notes.append(f"{source}: a slice has only an open contour, so slices with none count as unlabelled.")
    if not any(meanings[region.segment] == CAVITY.name for region in used):
        names = sorted({f"'{region.segment.name}'" for region in regions if region.slice is not None})
        raise UserError(
            f"{source}: cannot tell the cavity from the names {', '.join(names)}. Give them in site.yaml, as "
            f"in labels: {{lv: {names[0]}}}."
            if names
            else " ".join(
                [
                    f"{source}: nothing is drawn on the slices of the short-axis cine. Export its contours.",
                    *dict.fromkeys(notes),
                ]
            )
        )
    if all(region.stray for region in used):
        notes.append(f"{source}: refers to none of the cine's images, and is placed by position alone.")
    painted: dict[Moment, dict[tuple[str, int], np.ndarray]] = defaultdict(dict)
    drawn: dict[tuple[object, ...], Region] = {}
    for region, frame in sorted(_moments(used), key=lambda each: each[0].replaced):
        place = (str(meanings[region.segment]), region.slice or 0)
        if region.replaced:  # the heart has moved since, so the outline does not fit the take that is shown
            notes.append(f"{region.file}: two takes of one slice are contoured, and one is left out.")
            if place not in painted[frame]:
                painted[frame][IGNORE, place[1]] = np.ones_like(region.pixels)
            continue
        other = drawn.setdefault((frame, *place, plain_key(region.segment.name)), region)
        if other.file != region.file and not np.array_equal(other.pixels, region.pixels):
            raise _clash(region, other, frame is None and len(image.volume.voxels) > 1)
        painted[frame][place] = painted[frame].get(place, False) | region.pixels
    shape = image.volume.voxels.shape[1:]
    legend = legend_of(**{name: each.value for name, each in STRUCTURES.items()}, ignore=_IGNORED_VALUE)
    frames = {frame: _paint(planes, shape, legend) for frame, planes in painted.items()}
    return Labels(frames, legend, tuple(dict.fromkeys(notes)), sparse=bool(lost) or only_open)


def _clash(region: Region, other: Region, lacks_a_frame: bool) -> UserError:
    if not lacks_a_frame:
        return UserError(
            f"{region.file}: draws '{region.segment.name}' on the same slice and frame as {other.file}, "
            "but differently. Keep one."
        )
    cause = "no image of the cine, as after an anonymiser" if region.stray else "no one frame of the cine"
    return UserError(f"{region.file}: it and {other.file.name} name {cause}. {_GIVE_THE_FRAME}")


def _moments(regions: list[Region]) -> list[tuple[Region, Moment]]:
    """Each region with its frame. Where no frame is named, segments of ED and of ES are kept apart."""
    placed = list(zip(regions, _frames(regions), strict=True))
    phases = defaultdict(set)
    for region, frame in placed:
        phases[frame].add(region.segment.phase)
    mixed = [frame for frame, named in phases.items() if {"ED", "ES"} <= named]
    if not mixed:
        return list(placed)
    if mixed != [None] or None in phases[None]:
        raise UserError(
            f"{regions[0].file}: has segments of ED and of ES, but does not say of each which frame it is "
            "drawn on. Save each phase as a file of its own, with the images that it was drawn on."
        )
    return [(region, region.segment.phase) for region in regions]


def _frames(regions: list[Region]) -> list[int | None]:
    """The frame of each region. One that names no image takes the frame of the rest of its file."""
    if not any(region.frames for region in regions):
        return [None] * len(regions)
    # A slice with fewer frames than the cine shows one image at two of them.
    votes = Counter(frame for region in regions for frame in region.frames)
    chosen = [max(region.frames, key=votes.__getitem__, default=None) for region in regions]
    in_file: dict[Path, set[int | None]] = defaultdict(set)
    for region, frame in zip(regions, chosen, strict=True):
        in_file[region.file] |= {frame} - {None}
    for region in regions:
        if not (region.stray or region.frames or len(in_file[region.file]) == 1):
            raise UserError(
                f"{region.file}: does not say on which frame '{region.segment.name}' is drawn. "
                f"{_GIVE_THE_FRAME}"
            )
        if region.stray:
            raise UserError(
                f"{region.file}: '{region.segment.name}' is drawn on an image that is not in the cine, such "
                "as a take that was not exported. Export the images that were contoured or, if an anonymiser "
                "changed their UIDs, give this file its 'frame' in a row of cases.csv."
            )
    return [
        next(iter(in_file[region.file])) if frame is None else frame
        for region, frame in zip(regions, chosen, strict=True)
    ]


def _paint(planes: dict[tuple[str, int], np.ndarray], shape: tuple[int, ...], legend: Legend) -> np.ndarray:
    label = np.zeros(shape, np.uint8)
    has_cavity = np.array([(CAVITY.name, index) in planes for index in range(shape[0])])
    skipped = from_first_to_last(has_cavity) & ~has_cavity
    order = [EPICARDIUM, MYOCARDIUM.name, CAVITY.name, IGNORE]
    order = [name for name in STRUCTURES if name not in order] + order
    for (name, index), pixels in sorted(planes.items(), key=lambda item: order.index(item[0][0])):
        # An outer outline gives the wall only together with the inner one.
        if not (name == EPICARDIUM and skipped[index]):
            label[index, pixels] = legend[MYOCARDIUM.name if name == EPICARDIUM else name][0]
    return label
