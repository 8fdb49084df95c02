"""Sunnybrook's contours: a text file of columns and rows for each outline."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedlv.data.labels.planes import Slices
from fedlv.data.labels.segments import Region, Segment
from fedlv.data.text import read_text
from fedlv.errors import UserError

CONTOUR_NAME = re.compile(r".*?(\d+)[-_ ](i|o|p\d?)contour.*\.txt", re.IGNORECASE)
_OUTLINES = {"i": "endocardium", "o": "epicardium", "p": "papillary muscle"}
_NUMBER = r"([-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
_POINT = re.compile(rf'"?{_NUMBER}"?(?:\s*[;,|]\s*|\s+)"?{_NUMBER}"?[\s;,]*', re.IGNORECASE)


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
