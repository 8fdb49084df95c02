"""Every slice of a stack, numbered from 1, with each structure's contour in its colour."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from contourpy import LineType, contour_generator
from matplotlib.ticker import MaxNLocator

from fedlv.anatomy import CAVITY, STRUCTURES, structures_named
from fedlv.data.images.image import TOWARDS_APEX, Spacing, box_around
from fedlv.histogram import to_levels
from fedlv.report.sheet import LINE, Sheet

_MARGIN_MM = 25
_LEFT, _PANEL, _GAP, _CURVE, _TICK = 76, 1320, 12, 220, 5  # the sheet's measures, in pixels
_TALLEST = 8 * _PANEL
_DOT = 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1), (1, 1)])
_TITLE_CHARACTERS = 150
Strip = tuple[np.ndarray, np.ndarray | None]  # a (slices, rows, columns) stack, and its mask if it has one


def around_mask(
    image: np.ndarray,
    mask: np.ndarray,
    extent: np.ndarray,
    spacing: Spacing,
    affine: np.ndarray | None = None,
) -> Strip:
    """Cut a stack down to the surroundings of whatever `extent`, (..., rows, columns), holds.

    Given the image's `affine`, the stack is seen from the apex, even if it was stored mirrored.
    """
    if (covered := extent.any(axis=tuple(range(extent.ndim - 2)))).any():
        rows, columns = (
            slice(max(0, filled.min() - round(_MARGIN_MM / size)), filled.max() + round(_MARGIN_MM / size))
            for filled, size in zip(np.nonzero(covered), spacing[1:], strict=True)
        )
        image, mask = image[:, rows, columns], mask[:, rows, columns]
    if affine is not None and np.cross(affine[:3, 1], affine[:3, 2]) @ TOWARDS_APEX > 0:
        return image[..., ::-1], mask[..., ::-1]
    return image, mask


def overlay_sheet(
    title: str,
    strips: Mapping[str, Strip],
    *,
    curve: np.ndarray | None = None,
    marks: Mapping[str, int] | None = None,
    times_ms: Sequence[float] | None = None,
    per_row: int = 7,
) -> bytes:
    """A PNG with a panel for each strip and, for a cine, the cavity's volume `curve` with its `marks`.

    As in a DICOM viewer, a volume's first in-plane axis runs to the right and its second downwards.
    """
    lines = textwrap.wrap(title, _TITLE_CHARACTERS, max_lines=6)
    mosaics = {name: _Mosaic(*strip, per_row) for name, strip in strips.items()}
    top, below = LINE * len(lines) + _GAP, 0 if curve is None else _CURVE + 3 * LINE
    sheet = Sheet(_LEFT + _PANEL + _GAP, top + sum(each.height + _GAP for each in mosaics.values()) + below)
    for number, line in enumerate(lines):
        sheet.write(line, (_GAP, _GAP // 2 + number * LINE), "la")
    for name, mosaic in mosaics.items():
        mosaic.draw(sheet, top)
        sheet.write_upwards(
            textwrap.shorten(name, _TITLE_CHARACTERS), (_LEFT - LINE, top + mosaic.height // 2)
        )
        top += mosaic.height + _GAP
    if curve is not None:
        _draw_curve(sheet, top, curve, marks or {}, times_ms)
    return sheet.png()


class _Mosaic:
    """A stack's slices as tiles, row after row."""

    def __init__(self, image: np.ndarray, mask: np.ndarray | None, per_row: int) -> None:
        self._image, self._mask = image.swapaxes(1, 2), None if mask is None else mask.swapaxes(1, 2)
        count, height, width = self._image.shape
        self._across = max(per_row, math.isqrt(count))
        down = math.ceil(count / self._across)
        scale = min(_PANEL / (self._across * width), _TALLEST / (down * height))
        self._tile = (max(1, int(width * scale)), max(1, int(height * scale)))
        self.height = down * self._tile[1]

    def draw(self, sheet: Sheet, top: int) -> None:
        rows, columns = np.divmod(np.arange(len(self._image)), self._across)
        corners = np.column_stack([columns, rows]) * self._tile + (_LEFT, top)
        levels = to_levels(self._image, *np.percentile(self._image, [0.5, 99]).tolist())
        for index, (left, upper) in enumerate(corners.tolist()):
            sheet.tile(levels[index], (left, upper), self._tile, str(index + 1))
        if self._mask is None:
            return
        half_pixel = np.divide(self._tile, self._image.shape[:0:-1]) / 2
        # The cavity comes last, so that its contour lies on top of the wall's inner one.
        for structure in sorted(structures_named(STRUCTURES), key=lambda each: each is CAVITY):
            for outlines, corner in zip(outlines_of(self._mask == structure.value), corners, strict=True):
                for outline in outlines:
                    sheet.line(outline * half_pixel + corner - 0.5, structure.colour)


def _draw_curve(
    sheet: Sheet, top: int, curve: np.ndarray, marks: Mapping[str, int], times_ms: Sequence[float] | None
) -> None:
    right, bottom = _LEFT + _PANEL, top + _CURVE
    sheet.rule((_LEFT, top), (right, top), (right, bottom), (_LEFT, bottom), (_LEFT, top))
    across, ticks = _axis(np.array(times_ms or range(len(curve))), 0.05, (_LEFT, right))
    for label, at in ticks.items():
        sheet.rule((at, bottom), (at, bottom + _TICK))
        sheet.write(label, (at, bottom + 2 * _TICK), "ma")
    down, ticks = _axis(curve, 0.2, (bottom, top))
    for label, at in ticks.items():
        sheet.rule((_LEFT - _TICK, at), (_LEFT, at))
        sheet.write(label, (_LEFT - 2 * _TICK, at), "rm")
    sheet.write("ms" if times_ms else "frame", (_LEFT + _PANEL // 2, bottom + LINE + _GAP), "ma")
    sheet.write_upwards("cavity, ml", (LINE, top + _CURVE // 2))
    for name, frame in marks.items():
        sheet.write(name, (across[frame], down[frame] - 2 * _TICK), "mb")
    points = np.column_stack([across, down])
    for line in (points, *(point + _DOT for point in points)):
        sheet.line(line, CAVITY.colour)


def _axis(values: np.ndarray, margin: float, ends: tuple[int, int]) -> tuple[np.ndarray, dict[str, float]]:
    """The places of the values between an axis's `ends`, and those of its ticks by their labels."""
    room = margin * np.ptp(values) or 1
    limits = low, high = values.min() - room, values.max() + room
    ticks = (
        each
        for each in MaxNLocator(8, steps=[1, 2, 5], integer=True).tick_values(low, high)
        if low <= each <= high
    )
    return np.interp(values, limits, ends), {f"{each:g}": np.interp(each, limits, ends) for each in ticks}


def outlines_of(regions: np.ndarray) -> list[list[np.ndarray]]:
    """For each plane of boolean (planes, rows, columns), the closed lines around its regions.

    A line is its corners as (column, row), in half pixels from the plane's corner.
    """
    outlines: list[list[np.ndarray]] = [[] for _ in regions]
    if not (filled := np.flatnonzero(regions.any(axis=(1, 2)))).size:
        return outlines
    # The planes are traced as one tall picture, since most of a call's time goes on setting it up.
    _, rows, columns = box_around(regions, 0)
    framed = np.pad(regions[filled, rows, columns], ((0, 0), (1, 1), (1, 1)))
    height, width = framed.shape[1:]
    tracer = contour_generator(z=framed.reshape(-1, width), line_type=LineType.ChunkCombinedOffset)
    points, offsets = (np.asarray(chunks[0]) for chunks in tracer.lines(0.5))
    corners = np.rint(2 * points).astype(int)
    places, corners[:, 1] = np.divmod(corners[:, 1], 2 * height)
    corners += (2 * columns.start - 1, 2 * rows.start - 1)
    is_corner = np.diff(corners, 2, axis=0, prepend=0, append=0).any(axis=1)
    is_corner[offsets[:-1]] = is_corner[offsets[1:] - 1] = True
    for start, stop in pairwise(offsets.tolist()):
        outlines[filled[places[start]]].append(corners[start:stop][is_corner[start:stop]])
    return outlines
