"""Charts as SVG. No pyplot: it keeps global state and wants a display."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedlv.anatomy import structures_named
from fedlv.measures.intervals import Agreement, agreement
from fedlv.measures.scores import Case, Index, Reading
from fedlv.report.presentation import heading

_MAX_LEGEND_ENTRIES = 12
_MAX_COLUMNS = 4
CAPTIONS = {
    "agreement": "Agreement of each site's personalised model with its labels, on its test subjects. A dot "
    "is the bias, rounded for privacy, and a bar spans the 95 % limits of agreement. A site with no mark "
    "has too few test subjects, or lacks the labels.",
    "bland-altman": "Bland-Altman plots, with a dot for each subject that the model measured. The solid "
    "line is the bias, and the dashed lines are the 95 % limits of agreement: the bias ± 1.96 standard "
    "deviations.",
    "histograms": "The mean grey-level histogram of the training crops, in 32 groups from black (0) to white "
    "(1). A dashed line is the global histogram, to which the sites match theirs. Where sites are shown, "
    "the panels give them before and after that.",
    "learning-curves": "Each site's mean Dice on its validation subjects, in crops centred on the label, and "
    "its mean training loss, by round. Black is the mean over all validation scans. The Dice axis "
    "may start at 0.5.",
}


def _new_figure(titles: Sequence[str], *, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), _MAX_COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(10.5, 3 * rows), dpi=110, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
    while len(panels) > len(titles):
        panels.pop().remove()
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=11, loc="left")
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _svg(figure: Figure) -> bytes:
    """With its text left as text, and the same bytes each time."""
    content = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedlv"}):
        figure.savefig(content, format="svg", metadata={"Date": None})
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
    before: Mapping[str, Sequence[float]],
    after: Mapping[str, Sequence[float]],
    target: Sequence[float] | None,
) -> bytes | None:
    """The sites' mean histograms before and after matching, and the global one: those that there are."""
    if not (before or target):
        return None
    figure, panels = _new_figure(
        ["Before matching", "After matching"] if after else ["Grey levels"], share_y=True
    )

    def draw(panel: Axes, histogram: Sequence[float], **style: Any) -> None:
        # Matching leaves some of the 256 levels empty; groups of 8 show the shape and not that comb.
        panel.plot(np.linspace(0, 1, 32), np.reshape(histogram, (32, -1)).sum(axis=1), **style)

    for panel, sites in zip(panels, (before, after), strict=False):
        for number, site in enumerate(before):
            if site in sites:
                draw(panel, sites[site], label=site, color=_colour(number), linewidth=1.2)
        if target:
            draw(panel, target, label="global", color="black", linestyle="--")
        panel.set_xlabel("grey level")
    panels[0].set_ylabel("share of pixels")
    _legend(figure, panels[0])
    return _svg(figure)


def learning_curves(rounds: Sequence[Mapping[str, Any]], sites: Sequence[str]) -> bytes:
    """Each structure's validation Dice, and the training loss, from the `rounds` of results.json."""
    structures = structures_named({name for each in rounds for name in each["overall"]})
    figure, panels = _new_figure([*(f"Dice, {each.title}" for each in structures), "Training loss"])
    validated = [each for each in rounds if each["overall"]]  # a long study validates only some rounds

    def draw(panel: Axes, values: Sequence[float | None], **style: Any) -> None:
        panel.plot(
            [each["number"] for each in (rounds if panel is panels[-1] else validated)],
            [math.nan if value is None else value for value in values],
            marker=".",
            markersize=3,
            **style,
        )

    for panel, structure in zip(panels, (each.name for each in structures), strict=False):
        for number, site in enumerate(sites):
            dice = [each["validation"].get(site, {}).get(structure, {}).get("dice") for each in validated]
            draw(panel, dice, label=site, color=_colour(number), linewidth=1)
        overall = [each["overall"].get(structure, {}).get("dice") for each in validated]
        draw(panel, overall, label="all sites", color="black")
        panel.set_ylim(0.5 if max(value or 0 for value in overall) > 0.75 else 0, 1)
    for number, site in enumerate(sites):
        draw(panels[-1], [each["losses"].get(site) for each in rounds], color=_colour(number), linewidth=1)
    for panel in panels:
        panel.set_xlabel("round")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend(figure, panels[0])
    return _svg(figure)


def bland_altman(readings: Mapping[Index, Mapping[Case, Reading]]) -> bytes | None:
    """A panel for each index, with the bias and 95 % limits of agreement. None if there is no reading."""
    measured = {
        index: pairs
        for index, each in readings.items()
        if (pairs := [(one.model, one.reference) for one in each.values() if one.model is not None])
    }
    if not measured:
        return None
    figure, panels = _new_figure([f"{heading(index.title)}, {index.unit}" for index in measured])
    for panel, (index, pairs) in zip(panels, measured.items(), strict=True):
        model, reference = np.array(pairs).T
        found = agreement(model - reference)
        panel.scatter((model + reference) / 2, model - reference, s=22, color=index.structure.colour)
        panel.axhline(found.bias.value, color="black", linewidth=1)
        summary = f"bias {found.bias.value:+.1f}"
        if found.lower and found.upper:
            summary += f", limits {found.lower.value:+.1f} to {found.upper.value:+.1f}"
            for limit in (found.lower, found.upper):
                panel.axhline(limit.value, color="grey", linestyle="--", linewidth=1)
        panel.set_xlabel(
            f"mean of model and label\n{summary}\n{len(pairs)} of {len(readings[index])} subjects", fontsize=9
        )
    for panel in panels[::_MAX_COLUMNS]:
        panel.set_ylabel("model minus label")
    return _svg(figure)


def agreement_by_site(sites: Mapping[str, Mapping[Index, tuple[object, Agreement]]]) -> bytes | None:
    """Each site's bias and limits of agreement, in a panel for each index. None if no site has any."""
    indices = list(dict.fromkeys(index for each in reversed(list(sites.values())) for index in each))
    if not indices:
        return None
    figure, panels = _new_figure([f"{heading(index.title)}, {index.unit}" for index in indices], share_y=True)
    figure.set_figheight(figure.get_figheight() * max(1, len(sites) / 12))
    for panel, index in zip(panels, indices, strict=True):
        panel.axvline(0, color="grey", linewidth=1)
        for row, found in enumerate(each[index][1] if index in each else None for each in sites.values()):
            if found and found.upper:
                reach = found.upper.value - found.bias.value
                panel.errorbar(found.bias.value, row, xerr=reach, fmt="o", color=index.structure.colour)
        panel.set_yticks(range(len(sites)), list(sites))
        panel.set(ylim=(len(sites) - 0.5, -0.5), xlabel="model minus label")
    return _svg(figure)
