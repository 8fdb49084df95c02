"""Contours that are not DICOM: cvi42 workspaces (.cvi42wsx), and Sunnybrook's text files.

Workspaces are read as the UK Biobank's published tools describe them.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from fedlv.data.archives import open_file, size_of
from fedlv.data.labels.segments import NOTHING, Region, Segment
from fedlv.data.labels.slices import Slices
from fedlv.data.text import read_text
from fedlv.errors import UserError

MAX_WORKSPACE_BYTES = 128 * 2**20
MAX_WORKSPACE_TAGS = 8_000_000  # attributes count too
_NAMES = {
    "saendocardial": "endocardium",
    "saepicardial": "epicardium",
    "sarvendocardial": "rv endocardium",
    "sapapilMusc": "papillary muscle",
}
_CONTOUR = re.compile(rf"({'|'.join(_NAMES)})(?:Open)?Contour\d*")
Workspace = Mapping[str, list[tuple[str, np.ndarray]]]  # by image UID: each contour's key and points

CONTOUR_NAME = re.compile(r".*?(\d+)[-_ ](i|o|p\d?)contour.*\.txt", re.IGNORECASE)
_OUTLINES = {"i": "endocardium", "o": "epicardium", "p": "papillary muscle"}
_NUMBER = r"([-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
_POINT = re.compile(rf'"?{_NUMBER}"?(?:\s*[;,|]\s*|\s+)"?{_NUMBER}"?[\s;,]*', re.IGNORECASE)


class _AtTheRootError(Exception):
    """Ends the look at a workspace's prologue."""


def read_workspace(path: Path) -> Workspace:
    """Every contour, as columns and rows. Landmarks and rulers are none."""
    contours: dict[str, list[tuple[str, np.ndarray]]] = {}
    root = ElementTree.fromstring(_within_limits(path))
    for state in (state for each in root.iter() if _key(each) == "ImageStates" for state in each):
        for contour in _entries(state).get("Contours", ()):
            entries = _entries(contour)
            points = [
                [float(point.findtext(f"{{*}}{axis}", "")) for axis in "xy"]
                for point in entries.get("Points", ())
            ]
            if len(points) >= 3:
                scale = (
                    float(entries["SubpixelResolution"].text or "") if "SubpixelResolution" in entries else 1
                )
                contours.setdefault(_key(state), []).append((_key(contour), np.array(points) / scale))
    return contours


def short_axis_images(workspace: Workspace) -> set[str]:
    """The UIDs of the images on which a ventricle is contoured in the short axis."""
    return {uid for uid, contours in workspace.items() if any(_CONTOUR.fullmatch(key) for key, _ in contours)}


def cvi42_regions(workspace: Workspace, slices: Slices) -> Iterator[Region]:
    """Each contour on an image of the cine. An open contour is closed by a straight line."""
    enhanced = {source.uid for source in slices.sources if source.frame is not None}
    for uid, contours in workspace.items():
        sources = slices.images(uid)
        if len(sources) > 1 or (not sources and any(map(uid.startswith, enhanced))):
            cause = "enhanced multi-frame files" if enhanced else "images that share one UID"
            raise UserError(
                f"{slices.file}: is drawn on {cause}, and fedlv cannot tell each contour's frame. "
                "Export the contours as DICOM SEG or RTSTRUCT, or contour an export with one file an image."
            )
        for key, points in contours:
            named = _CONTOUR.fullmatch(key)
            segment = Segment(_NAMES[named[1]] if named else key)
            if sources:
                yield slices.outline_on(segment, points, sources[0])
            else:  # a workspace also holds the contours of long-axis cines, maps and flow
                yield Region(
                    slices.file, segment, None, NOTHING, stray=bool(named) and not slices.is_exported(uid)
                )


def _within_limits(path: Path) -> bytes:
    if size_of(path) > MAX_WORKSPACE_BYTES:
        raise UserError(
            f"{path}: larger than the limit of {MAX_WORKSPACE_BYTES:,} bytes. Save one study in it."
        )
    with open_file(path) as file:
        content = file.read()
    if content.count(b"<") + content.count(b"=") > MAX_WORKSPACE_TAGS:
        raise UserError(
            f"{path}: has more than the limit of {MAX_WORKSPACE_TAGS:,} tags. Save one study in it."
        )

    def at_doctype(name: str, system: str | None, public: str | None, has_declarations: int) -> None:
        if has_declarations:  # each use of an entity, or of a default attribute, takes its memory anew
            raise UserError(f"{path}: declares XML entities, which could fill the memory. Export it again.")

    def at_root(*_: object) -> None:
        raise _AtTheRootError

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = at_doctype, at_root
    with suppress(_AtTheRootError):
        parser.Parse(content, True)
    return content


def _key(element: ElementTree.Element) -> str:
    return next((value for name, value in element.items() if name.rpartition("}")[2] == "key"), "")


def _entries(element: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {_key(child): child for child in element}


def text_regions(path: Path, slices: Slices) -> Iterator[Region]:
    """The outline in a file such as IM-0001-0047-icontour-manual.txt, which is drawn on instance 47."""
    instance, kind = CONTOUR_NAME.findall(path.name)[0]
    sources = [source for source in slices.sources if source.instance_number == int(instance)]
    if len(sources) != 1:
        raise UserError(
            f"{path}: is drawn on instance {int(instance)}, but {len(sources)} images of the cine have that "
            "number. Give the DICOM series that was contoured, and no other."
        )
    points = _read_points(path)
    if (points < -1).any() or (points > sources[0].shape[::-1]).any():
        raise UserError(f"{path}: has points outside the image. Give columns and rows, in pixels.")
    # Each papillary muscle has a file of its own.
    name = f"{_OUTLINES[kind[0].lower()]} {kind[1:]}".strip()
    yield slices.outline_on(Segment(name), points, sources[0])


def _read_points(path: Path) -> np.ndarray:
    points = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if point := _POINT.fullmatch(line.strip()):
            points.append([float(value.replace(",", ".")) for value in point.groups()])
        elif line.strip(" \t,;") and (points or re.match(r"\W*\d", line)):  # a title above them is no mistake
            raise UserError(f"{path}, line {number}: expected two numbers, a column and a row. Correct it.")
    if len(points) < 3:
        raise UserError(f"{path}: an outline needs at least 3 points, each a column and a row on one line.")
    return np.array(points)
