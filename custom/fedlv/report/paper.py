"""The tables that a paper is written from, for the page and as CSV: means, agreement and cohorts."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedlv.anatomy import structures_named
from fedlv.files import write_bytes, write_csv
from fedlv.measures.intervals import Agreement, Estimate, agreement_of, mean_interval
from fedlv.measures.means import Bias, Spread
from fedlv.measures.model_means import MeanError, ModelMeans
from fedlv.measures.scores import Index, columns_of, indices_of
from fedlv.report.presentation import FLOOR_NOTE, TextTable, figure, heading, with_interval
from fedlv.report.score_tables import TOTAL, WITHHELD, ScoreSheet

_Row = dict[str, Any]
_LEFT_OUT = "Sites left out"
_INTERVALS = "In brackets: 95 % confidence intervals, by Student's t."
_MEANS_NOTE = (
    f"{_INTERVALS} SD is the standard deviation between n subjects. A figure leaves out any site at which "
    f"too few subjects have that measure. {FLOOR_NOTE}"
)
_AGREEMENT_NOTE = (
    f"The bias is the mean difference, and 95 % of differences lie between the limits. {_INTERVALS} For "
    "privacy each site rounds its bias. The exact bias lies within the rounding shown, and every interval "
    "is widened to hold that. A site's own page has its exact figures."
)
_PAIRED_NOTE = (
    "Each subject is compared with itself. Personalising helped where a difference is above 0 for Dice, and "
    f"below 0 for an error. {_INTERVALS} A site that kept the global model counts with differences of 0."
)


@dataclass(frozen=True)
class Mean:
    """One mean score, which is None if withheld. `key` names it in a CSV file, and `title` on a page."""

    key: str
    title: str
    mean: float | None
    subjects: int
    spread: Spread | None
    minus_global: Spread | None

    @property
    def digits(self) -> int:
        """Dice needs more."""
        return 3 if self.key.endswith("_dice") else 1

    @property
    def estimate(self) -> Estimate | None:
        """With its interval, if a spread was sent."""
        if self.mean is None or not self.spread:
            return None if self.mean is None else Estimate(self.mean)
        most = 1 if self.key.endswith("_dice") else math.inf
        return mean_interval(self.mean, self.spread.sd, self.subjects, (0, most))

    @property
    def difference(self) -> Estimate | None:
        """From the global model, paired."""
        if not (paired := self.minus_global):
            return None
        return mean_interval(paired.mean, paired.sd, paired.subjects, (-math.inf, math.inf))


def means_of(scores: ModelMeans) -> dict[str, Mean]:
    """Each score that there are labels for, structure by structure."""
    means = []
    for structure in structures_named(scores.structures):
        part, name, title = scores[structure.name], structure.name, heading(structure.title)
        if part.subjects:
            dice = (part.dice, part.subjects, part.dice_spread, part.dice_minus_global)
            hd95 = (part.hd95_mm, part.hd95_subjects, part.hd95_spread, None)
            means += [
                Mean(f"{name}_dice", f"{title} Dice", *dice),
                Mean(f"{name}_hd95_mm", f"{title} HD95, mm", *hd95),
            ]
        for index in indices_of(structure):
            if (errors := scores.errors.get(index.key, MeanError())).subjects:
                words = (_error_key(index), f"{heading(index.title)} error, {index.unit}")
                means.append(Mean(*words, errors.error, errors.averaged, errors.spread, errors.minus_global))
    return {each.key: each for each in means}


def _error_key(index: Index) -> str:
    return f"{index.key}_error_{index.unit}"


def agreements(scores: ModelMeans) -> dict[Index, tuple[Bias, Agreement]]:
    """For each index whose signed errors were sent, those and their agreement."""
    return {
        index: (bias, agreement_of(bias.subjects, bias.mean, bias.sd, bias.rounding))
        for index in indices_of(*structures_named(scores.structures))
        if index.key in scores.errors and (bias := scores.errors[index.key].signed)
    }


def _left_out(sheet: ScoreSheet, model: str, key: str, sent: Callable[[ModelMeans], object]) -> str:
    """The sites that have the labels for the score `key`, but have not `sent` their part of a total."""
    sites = {name: row[model] for name, row in sheet.rows.items() if name != TOTAL}
    return ", ".join(name for name, own in sites.items() if key in means_of(own) and not sent(own))


def _lacking(sheet: ScoreSheet, model: str, key: str, part: str) -> str:
    return _left_out(sheet, model, key, lambda own: getattr(means_of(own)[key], part) is not None)


def _lacking_bias(sheet: ScoreSheet, model: str, index: Index) -> str:
    return _left_out(sheet, model, _error_key(index), lambda own: own.errors[index.key].signed)


def agreement_gaps(sheet: ScoreSheet) -> str | None:
    """The sites that the pooled agreement leaves out, or None if no site sent any."""
    indices = agreements(sheet.total["personalized"])
    lacking = {name for index in indices for name in _lacking_bias(sheet, "personalized", index).split(", ")}
    return ", ".join(sorted(lacking - {""})) if indices else None


def overall_tables(sheet: ScoreSheet) -> list[TextTable]:
    """Over all sites: every mean with its spread and interval, and the agreement of each index."""
    means, limits = [], []
    for model, words in sheet.models.items():
        for key, each in means_of(sheet.total[model]).items():
            if each.estimate:
                sd = (
                    f"{each.spread.sd:.{each.digits}f}, n = {each.spread.subjects}"
                    if each.spread
                    else WITHHELD
                )
                mean = with_interval(each.estimate, f".{each.digits}f")
                left_out = (_lacking(sheet, model, key, part) or "none" for part in ("mean", "spread"))
                means.append([each.title, words, str(each.subjects), mean, sd, *left_out])
        for index, (bias, found) in agreements(sheet.total[model]).items():
            middle, *ends = (with_interval(each, "+.1f") for each in (found.bias, found.lower, found.upper))
            cells = [
                middle,
                f"up to {bias.rounding:.1f}",
                *ends,
                _lacking_bias(sheet, model, index) or "none",
            ]
            limits.append([f"{heading(index.title)}, {index.unit}", words, str(bias.subjects), *cells])
    if not means:
        return []  # fedlv 0.1.0 sent bare means
    return [
        TextTable(
            "All sites: means with their spread",
            _MEANS_NOTE,
            ["", "Model", "Subjects", "Mean", "SD", f"{_LEFT_OUT} of the mean", "Of the SD"],
            _grouped(means),
        ),
        *paired_tables(sheet),
        TextTable(
            "All sites: agreement, model minus label",
            _AGREEMENT_NOTE if limits else "Every site withheld it.",
            ["", "Model", "Subjects", "Bias", "Rounding", "Lower limit", "Upper limit", _LEFT_OUT],
            _grouped(limits),
        ),
    ]


def paired_tables(sheet: ScoreSheet) -> list[TextTable]:
    """The table of the personalised minus the global model's scores, or of why there is none."""
    title = f"Personalised minus {sheet.models.get('global')} model"
    means = means_of(sheet.total["personalized"])
    if not any(
        each.minus_global and (each.minus_global.mean or each.minus_global.sd) for each in means.values()
    ):
        why = "None was sent: the two models are the same, or too few subjects stand behind their difference."
        return [TextTable(title, why, [], [])] if "global" in sheet.models else []
    rows = [
        [
            each.title,
            str(each.minus_global.subjects),
            with_interval(each.difference, f"+.{each.digits + 1}f"),
            _lacking(sheet, "personalized", key, "minus_global") or "none",
        ]
        for key, each in means.items()
        if each.minus_global
    ]
    columns = 4 if TOTAL in sheet.rows else 3
    header = ["", "Subjects", "Difference", _LEFT_OUT][:columns]
    return [TextTable(title, _PAIRED_NOTE, header, [row[:columns] for row in rows])]


def _grouped(rows: list[list[str]]) -> list[list[str]]:
    """With the models' rows for one score next to each other."""
    titles = [row[0] for row in rows]
    return sorted(rows, key=lambda row: titles.index(row[0]))


def cohort_table(results: Mapping[str, Any]) -> TextTable | None:
    """A row for each site that described its cohort."""

    def size(spread: Mapping[str, float] | None) -> str:
        return (
            f"{figure(spread['mean'], digits=1)} ± {figure(spread['sd'], digits=1)}" if spread else WITHHELD
        )

    rows = [
        [
            name,
            *map(str, (cohort["subjects"], cohort["scans"], site["training_subjects"])),
            str(
                cohort["subjects"]
                - site["training_subjects"]
                - (tested := site["personalized"]["lv"].get("subjects", 0))
            ),
            str(tested),
            ", ".join(cohort["vendors"]) or "not stated",
            ", ".join(f"{each:g}" for each in cohort["tesla"]) or "not stated",
            size(cohort["pixel_mm"]),
            size(cohort["slice_mm"]),
        ]
        for name, site in results["sites"].items()
        if (cohort := site.get("cohort"))
    ]
    header = [
        "Site",
        "Subjects",
        "Scans",
        "Training subjects",
        "Validation subjects",
        "Test subjects",
        "Vendor",
        "Field, T",
        "Pixel, mm",
        "Slice spacing, mm",
    ]
    note = (
        "Sizes are the mean ± SD over subjects. A scanner is listed only if as many subjects share it as the "
        "site's privacy floor asks."
    )
    return TextTable("Cohorts", note, header, rows) if rows else None


def write_paper(folder: Path, results: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """Write the tables as CSV, and `files` beside them."""
    sheet, cohorts = ScoreSheet.from_results(results), cohort_table(results)
    tables: dict[str, list[_Row]] = {"scores.csv": [], "agreement.csv": [], "differences.csv": []}
    for site, models in sheet.rows.items():
        for model in models:
            for name, row in _rows(sheet, site, model):
                shown = {
                    key: "" if site != TOTAL and "left_out" in key else cell for key, cell in row.items()
                }
                tables[name].append({"site": site, "model": model, "phantom": results["phantom"]} | shown)
    if cohorts:
        tables["cohorts.csv"] = [dict(zip(cohorts.header, row, strict=True)) for row in cohorts.rows]
    for name, rows in tables.items():
        if rows:
            write_csv(folder / name, columns_of(rows), rows)
    for name, content in files.items():
        write_bytes(folder / name, content)


def _rows(sheet: ScoreSheet, site: str, model: str) -> Iterator[tuple[str, _Row]]:
    """Each with the name of its file."""
    for key, each in means_of(sheet.rows[site][model]).items():
        if each.estimate:
            row = {"score": key, "subjects": each.subjects} | _columns("mean", each.estimate)
            row |= {"sd": each.spread and each.spread.sd, "sd_subjects": each.spread and each.spread.subjects}
            row |= {"sites_left_out": _lacking(sheet, model, key, "mean")}
            yield "scores.csv", row | {"sd_sites_left_out": _lacking(sheet, model, key, "spread")}
        if each.minus_global:
            row = {"score": key, "subjects": each.minus_global.subjects} | _columns(
                "minus_global", each.difference
            )
            yield "differences.csv", row | {"sites_left_out": _lacking(sheet, model, key, "minus_global")}
    for index, (bias, found) in agreements(sheet.rows[site][model]).items():
        row = {"measure": f"{index.key}_{index.unit}", "subjects": bias.subjects} | _columns(
            "bias", found.bias
        )
        row |= _columns("lower_limit", found.lower) | _columns("upper_limit", found.upper)
        yield (
            "agreement.csv",
            row | {"rounding": bias.rounding, "sites_left_out": _lacking_bias(sheet, model, index)},
        )


def _columns(name: str, estimate: Estimate | None) -> _Row:
    parts = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return {column: getattr(estimate, part, None) for column, part in parts.items()}
