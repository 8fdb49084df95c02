"""Slices with their contours: cavity in red, myocardium in green."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from skimage.measure import find_contours

from fedlv.anatomy import CAVITY
from fedlv.data.images.volume import Spacing
from fedlv.report.figures import png

_MAX_SLICES = 12
_MARGIN_MM = 25
Strip = tuple[np.ndarray, np.ndarray | None]  # a stack of slices, and its mask if it has one


def around_mask(image: np.ndarray, mask: np.ndarray, extent: np.ndarray, spacing: Spacing) -> Strip:
    """Cut a stack down to the surroundings of whatever `extent`, (..., rows, columns), holds."""
    if not extent.any():
        return image, mask
    rows, columns = (
        slice(max(0, filled.min() - round(_MARGIN_MM / size)), filled.max() + round(_MARGIN_MM / size))
        for filled, size in zip(np.nonzero(extent)[-2:], spacing[1:], strict=True)
    )
    return image[:, rows, columns], mask[:, rows, columns]


def overlay_sheet(
    title: str,
    strips: Mapping[str, Strip],
    *,
    curve: np.ndarray | None = None,
    marks: Mapping[str, int] | None = None,
) -> bytes:
    """One row of slices for each strip and, for a cine, the volume `curve` with its `marks`."""
    heights = [1.35] * len(strips) + ([] if curve is None else [2.4])
    figure = Figure(figsize=(12, sum(heights) + 0.45), dpi=110, layout="constrained")
    figure.suptitle(title, fontsize=10, x=0.01, ha="left", parse_math=False)
    panels = figure.subplots(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (name, strip) in zip(panels, strips.items(), strict=False):
        _draw_strip(panel, name, *strip)
    if curve is not None:
        panel = panels[-1]
        panel.plot(curve, marker=".")
        panel.set(xlabel="frame", ylabel="cavity, ml", xticks=range(0, len(curve), 1 + len(curve) // 30))
        panel.margins(y=0.2)
        for name, frame in (marks or {}).items():
            panel.annotate(
                name, (frame, curve[frame]), xytext=(0, 6), textcoords="offset points", ha="center"
            )
    return png(figure)


def _draw_strip(panel: Axes, name: str, image: np.ndarray, mask: np.ndarray | None) -> None:
    shown = np.unique(np.linspace(0, len(image) - 1, _MAX_SLICES).round().astype(int))
    panel.imshow(
        np.hstack(list(image[shown])), cmap="gray", vmin=image.min(), vmax=np.percentile(image, 99.5)
    )
    if mask is not None:
        row = np.hstack(list(mask[shown]))
        for region, colour in ((row > 0, "#35d07f"), (row == CAVITY.value, "#ff4d4d")):
            for outline in find_contours(np.pad(region, 1), 0.5):
                panel.plot(
                    outline[:, 1] - 1,
                    outline[:, 0] - 1,
                    color=colour,
                    linewidth=0.9,
                    scalex=False,
                    scaley=False,
                )
    panel.set(xticks=[], yticks=[], anchor="W")
    panel.set_ylabel(name, fontsize=9, parse_math=False)
