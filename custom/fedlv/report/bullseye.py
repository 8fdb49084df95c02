"""The 16 AHA segments as a bullseye, seen from the apex: anterior is up and the septum on the left."""

import math
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.colors import to_hex

from fedlv.measures.thickness import LEVELS, SEGMENTS
from fedlv.report.presentation import figure, render

_RADII = (100, 72, 44, 12)
_FULL_SCALE_MM = 20


def bullseye(thickness: Sequence[float | None]) -> str:
    """An <svg> element for the values of `SEGMENTS`. Every heart gets the same scale; unknown is grey."""
    places = [
        (level, sector, len(walls))
        for level, walls in enumerate(LEVELS.values())
        for sector in range(len(walls))
    ]
    segments = []
    for name, value, (level, sector, count) in zip(SEGMENTS, thickness, places, strict=True):
        outer, inner = _RADII[level : level + 2]
        start, end = (sector - 0.5) / count, (sector + 0.5) / count
        # The palest four fifths of the colour map keep black text legible.
        colour = (
            "#e5e8ec" if value is None else to_hex(colormaps["YlOrRd"](0.8 * min(value / _FULL_SCALE_MM, 1)))
        )
        segments.append(
            {
                "name": name,
                "path": f"M{_point(outer, start)} A{outer},{outer} 0 0 0 {_point(outer, end)} "
                f"L{_point(inner, end)} A{inner},{inner} 0 0 1 {_point(inner, start)}Z",
                "middle": _point((outer + inner) / 2, sector / count),
                "colour": colour,
                "text": figure(value, digits=1),
            }
        )
    return render("bullseye.svg", segments=segments)


def _point(radius: float, turns: float) -> str:
    """Anticlockwise from the top, where y runs down."""
    return f"{-radius * math.sin(math.tau * turns):.1f},{-radius * math.cos(math.tau * turns):.1f}"
