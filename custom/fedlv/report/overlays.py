"""Every slice of a stack, numbered from 1, with each structure's contour in its colour."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fedlv.anatomy import CAVITY, STRUCTURES, structures_named
from fedlv.data.images.image import TOWARDS_APEX, Spacing, box_around
from fedlv.report.figures import png

_MARGIN_MM = 25
_WIDTH_INCHES, _GAP_INCHES = 12, 0.1
_TITLE_CHARACTERS = 150
_MAX_TILE_PIXELS = 512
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
    mosaics = {name: _Mosaic(*strip, per_row) for name, strip in strips.items()}
    heights: list[float] = [_WIDTH_INCHES * min(mosaic.height_to_width, 8.0) for mosaic in mosaics.values()]
    heights += [] if curve is None else [2.0]
    lines = textwrap.wrap(title, _TITLE_CHARACTERS, max_lines=6)
    # Placed by hand: a layout engine would draw everything twice.
    top, bottom = 0.17 * len(lines) + 0.15, _GAP_INCHES if curve is None else 0.5
    height = top + sum(heights) + _GAP_INCHES * (len(heights) - 1) + bottom
    figure = Figure(figsize=(_WIDTH_INCHES + 0.8, height), dpi=110)
    figure.text(0.01, 1 - 0.08 / height, "\n".join(lines), fontsize=10, va="top", parse_math=False)
    placing = {"left": 0.055, "right": 0.992, "top": 1 - top / height, "bottom": bottom / height}
    placing["hspace"] = _GAP_INCHES * len(heights) / sum(heights)
    panels = figure.subplots(len(heights), 1, squeeze=False, height_ratios=heights, gridspec_kw=placing)[:, 0]
    for panel, (name, mosaic) in zip(panels, mosaics.items(), strict=False):
        mosaic.draw(panel)
        panel.set_ylabel(name, fontsize=9, parse_math=False)
    if curve is not None:
        _draw_curve(panels[-1], curve, marks or {}, times_ms)
    return png(figure)


class _Mosaic:
    """A stack's slices as tiles, row after row."""

    def __init__(self, image: np.ndarray, mask: np.ndarray | None, per_row: int) -> None:
        stride = math.ceil(max(image.shape[1:]) / _MAX_TILE_PIXELS)
        self._image = image[:, ::stride, ::stride].swapaxes(1, 2)
        self._mask = None if mask is None else mask[:, ::stride, ::stride].swapaxes(1, 2)
        count, height, width = self._image.shape
        per_row = max(per_row, math.isqrt(count))
        self._corners = [(index % per_row * width, index // per_row * height) for index in range(count)]
        self._shape = (math.ceil(count / per_row) * height, per_row * width)
        self.height_to_width = self._shape[0] / self._shape[1]

    def draw(self, panel: Axes) -> None:
        picture = np.full(self._shape, np.nan, np.float32)
        for number, (tile, (left, top)) in enumerate(zip(self._image, self._corners, strict=True), 1):
            picture[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
            shade = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}
            panel.text(left + 1, top + 1, str(number), color="white", fontsize=9, va="top", bbox=shade)
        darkest, brightest = np.percentile(self._image, [0.5, 99])
        panel.imshow(picture, cmap="gray", vmin=darkest, vmax=brightest, interpolation="nearest")
        # The cavity comes last, so that its contour lies on top of the wall's inner one.
        for structure in sorted(structures_named(STRUCTURES), key=lambda each: each is CAVITY):
            outlines = list(self._outlines(structure.value))
            panel.add_collection(LineCollection(outlines, colors=structure.colour, linewidths=1), False)
        panel.set(xticks=[], yticks=[], anchor="W", frame_on=False)

    def _outlines(self, value: int) -> Iterator[np.ndarray]:
        for plane, corner in zip(() if self._mask is None else self._mask, self._corners, strict=False):
            yield from (outline + corner for outline in outlines_of(plane == value))


def _draw_curve(
    panel: Axes, curve: np.ndarray, marks: Mapping[str, int], times_ms: Sequence[float] | None
) -> None:
    times = times_ms or range(len(curve))
    panel.plot(times, curve, marker=".", color=CAVITY.colour)
    panel.set(xlabel="ms" if times_ms else "frame", ylabel="cavity, ml")
    panel.locator_params("x", integer=True)
    panel.margins(y=0.2)
    for name, frame in marks.items():
        panel.annotate(
            name, (times[frame], curve[frame]), xytext=(0, 6), textcoords="offset points", ha="center"
        )


def outlines_of(region: np.ndarray) -> list[np.ndarray]:
    """The corners (column, row) of each closed line around a boolean (rows, columns) region."""
    if not region.any():
        return []
    _, rows, columns = box = box_around(region, 0)
    padded = np.zeros(np.add(region[box].shape, 2))
    padded[1:-1, 1:-1] = region[box]
    origin = (columns.start - 1, rows.start - 1)
    return [_corners(np.asarray(line)) + origin for line in contour_generator(z=padded).lines(0.5)]


def _corners(line: np.ndarray) -> np.ndarray:
    steps = line[1:] - line[:-1]
    return line[np.concatenate([[True], (steps[1:] != steps[:-1]).any(axis=1), [True]])]
