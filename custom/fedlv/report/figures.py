"""Charts and overlays as PNG bytes. No pyplot: it keeps global state and wants a display."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MAX_LEGEND_ENTRIES = 12


def new_figure(titles: Sequence[str], *, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10.5, 3.2), dpi=110, layout="constrained")
    panels = list(figure.subplots(1, len(titles), squeeze=False, sharey=share_y)[0])
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=11, loc="left")
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def _legend(figure: Figure, panel: Axes) -> None:
    handles, labels = panel.get_legend_handles_labels()
    if handles:
        figure.legend(
            handles[-_MAX_LEGEND_ENTRIES:],
            labels[-_MAX_LEGEND_ENTRIES:],
            loc="outside right center",
            frameon=False,
        )


def _colour(number: int) -> Any:
    return colormaps["tab10"](number % 10)


def histograms(
    before: Mapping[str, Sequence[float]], after: Mapping[str, Sequence[float]], target: Sequence[float]
) -> bytes:
    figure, panels = new_figure(["Before matching", "After matching"], share_y=True)

    def draw(panel: Axes, histogram: Sequence[float], **style: Any) -> None:
        # Matching leaves some of the 256 levels empty; groups of 8 show the shape and not that comb.
        panel.plot(np.linspace(0, 1, 32), np.reshape(histogram, (32, -1)).sum(axis=1), **style)

    for panel, sites in zip(panels, (before, after), strict=True):
        for number, site in enumerate(before):
            if site in sites:
                draw(panel, sites[site], label=site, color=_colour(number), linewidth=1.2)
        draw(panel, target, label="global", color="black", linestyle="--")
        panel.set_xlabel("grey level")
    panels[0].set_ylabel("share of pixels")
    _legend(figure, panels[0])
    return png(figure)


def learning_curves(rounds: Sequence[Mapping[str, Any]], sites: Sequence[str]) -> bytes:
    figure, panels = new_figure(["Validation Dice, cavity", "Validation Dice, myocardium", "Training loss"])
    numbers = [each["number"] for each in rounds]

    def draw(panel: Axes, values: Sequence[float | None], **style: Any) -> None:
        panel.plot(
            numbers,
            [math.nan if value is None else value for value in values],
            marker=".",
            markersize=3,
            **style,
        )

    for panel, structure in zip(panels, ("lv", "myocardium"), strict=False):
        for number, site in enumerate(sites):
            dice = [each["validation"].get(site, {}).get(structure, {}).get("dice") for each in rounds]
            draw(panel, dice, label=site, color=_colour(number), linewidth=1)
        overall = [each["overall"][structure]["dice"] for each in rounds]
        draw(panel, overall, label="all sites", color="black")
        panel.set_ylim(0.5 if max(value or 0 for value in overall) > 0.75 else 0, 1)
    for number, site in enumerate(sites):
        draw(panels[2], [each["losses"].get(site) for each in rounds], color=_colour(number), linewidth=1)
    for panel in panels:
        panel.set_xlabel("round")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend(figure, panels[0])
    return png(figure)


def bland_altman(measures: Mapping[str, Sequence[tuple[float, float]]]) -> bytes:
    """One panel for each measure's (model, reference) pairs, with the bias and 95 % limits of agreement."""
    figure, panels = new_figure(list(measures))
    for panel, pairs in zip(panels, measures.values(), strict=True):
        model, reference = np.array(pairs).T
        difference = model - reference
        panel.scatter((model + reference) / 2, difference, s=22)
        panel.axhline(difference.mean(), color="black", linewidth=1)
        summary = f"bias {difference.mean():+.1f}"
        if len(pairs) > 1:
            reach = 1.96 * difference.std(ddof=1)
            summary += f" ± {reach:.1f}"
            for limit in (difference.mean() - reach, difference.mean() + reach):
                panel.axhline(limit, color="grey", linestyle="--", linewidth=1)
        panel.set_title(summary, fontsize=9, loc="right")
        panel.set_xlabel("mean of model and label")
    panels[0].set_ylabel("model minus label")
    return png(figure)
