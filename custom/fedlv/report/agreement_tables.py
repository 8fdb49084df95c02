"""One model against the labels of a set of scans: means and agreement, with their intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedlv.anatomy import Structure
from fedlv.measures.intervals import Estimate, agreement, bootstrap_mean, by_subject
from fedlv.measures.scores import Index, ScanScore, indices_of, learnt_structures
from fedlv.measures.summaries import distances, errors, measured_by_all, overlaps
from fedlv.report.presentation import TextTable, figure, heading, with_interval

_MEAN, _BIAS, _LOWER, _UPPER, _ERROR = "mean", "bias", "lower_limit", "upper_limit", "mean_absolute_error"

_INTERVALS = (
    " In brackets: 95 % confidence intervals, by Student's t for the bias and the limits, and by bootstrap "
    "for the mean absolute error."
)


@dataclass(frozen=True)
class Statistics:
    """The statistics of one measure, over `count` of the `total` scans or subjects labelled for it."""

    key: str
    title: str
    count: int
    total: int
    statistics: Mapping[str, Estimate | None]

    def rows(self) -> Iterator[dict[str, Any]]:
        """As summary.csv holds them, one for each statistic."""
        for statistic, estimate in self.statistics.items():
            numbers = {part: getattr(estimate, part, None) for part in ("value", "low", "high")}
            yield {
                "measure": self.key,
                "statistic": statistic,
                **numbers,
                "count": self.count,
                "of": self.total,
            }

    def cells(self, *, intervals: bool) -> list[str]:
        """As a table shows them."""
        digits = 3 if self.key.endswith("_dice") else 1
        if not self.total:
            return [self.title, "not labelled", *("-" for _ in self.statistics)]
        shown = (
            with_interval(each, f".{digits}f")
            if intervals
            else figure(each.value if each else None, digits=digits)
            for each in self.statistics.values()
        )
        return [self.title, f"{self.count} of {self.total}", *shown]


def findings(scores: Sequence[ScanScore]) -> tuple[list[Statistics], list[Statistics]]:
    """The Dice and HD95 of each structure that the model learnt, and the agreement of each of its indices."""
    structures = learnt_structures(scores)
    return (
        [finding for each in structures for finding in _outline(each, scores)],
        [_agreement(index, scores) for index in indices_of(*structures)],
    )


def _outline(structure: Structure, scores: Sequence[ScanScore]) -> Iterator[Statistics]:
    for key, title, values in (("dice", "Dice", overlaps), ("hd95_mm", "HD95, mm", distances)):
        own = values(structure.name, scores)
        measured = measured_by_all(own)
        mean = {_MEAN: bootstrap_mean(by_subject(measured))}
        yield Statistics(
            f"{structure.name}_{key}", f"{heading(structure.title)} {title}", len(measured), len(own), mean
        )


def _agreement(index: Index, scores: Sequence[ScanScore]) -> Statistics:
    readings = index.readings(scores).values()
    differences = [each.model - each.reference for each in readings if each.model is not None]
    statistics: dict[str, Estimate | None] = dict.fromkeys((_BIAS, _LOWER, _UPPER, _ERROR))
    if differences:
        found, error = (
            agreement(differences),
            bootstrap_mean(by_subject(measured_by_all(errors(index, scores)))),
        )
        statistics = {_BIAS: found.bias, _LOWER: found.lower, _UPPER: found.upper, _ERROR: error}
    title = f"{heading(index.title)}, {index.unit}"
    return Statistics(f"{index.key}_{index.unit}", title, len(differences), len(readings), statistics)


def agreement_tables(scores: Sequence[ScanScore], *, intervals: bool = True) -> list[TextTable]:
    """`findings` as two tables. A terminal is too narrow for the `intervals`."""
    outlines, indices = findings(scores)
    return [
        TextTable(
            "Outlines",
            "A missed scan scores Dice 0 and has no HD95.",
            ["", "Scans", "Mean"],
            [each.cells(intervals=intervals) for each in outlines],
        ),
        TextTable(
            "Agreement: model minus label",
            "The bias is the mean difference, and 95 % of differences lie between the limits. A measure "
            "needs labels on every slice, at ED, ES or both. A subject that the model missed is left out, "
            "as the count shows." + _INTERVALS * intervals,
            ["", "Subjects", "Bias", "Lower limit", "Upper limit", "Mean absolute error"],
            [each.cells(intervals=intervals) for each in indices],
        ),
    ]


def scans_table(title: str, scores: Sequence[ScanScore], roles: Mapping[str, str] | None = None) -> TextTable:
    """A row for each scan, the worst cavity first. `roles` says what each subject was to the model."""
    structures = [each for each in learnt_structures(scores) if overlaps(each.name, scores)]
    header = ["Subject", "Phase", *(["Role"] if roles else [])]
    for each in structures:
        header += [f"{heading(each.title)} Dice", "HD95, mm", "Model / label, ml"]
    rows = []
    for score in sorted(scores, key=lambda score: score.lv_dice):
        row = [score.subject, score.phase, *([roles[score.subject]] if roles else [])]
        for part in (score[each.name] for each in structures):
            volumes = f"{figure(part.ml, digits=1)} / {figure(part.reference_ml, digits=1)}"
            row += [figure(part.dice), figure(part.hd95_mm, digits=1), volumes]
        rows.append(row)
    return TextTable(title, "A dash marks a structure that is missed, or not labelled in full.", header, rows)
