"""The tables that a paper is written from: means with their spread, agreement, and the cohorts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fedlv.anatomy import structures_named
from fedlv.measures.indices import Index, indices_of
from fedlv.measures.intervals import Agreement, Estimate, agreement_of, mean_interval
from fedlv.measures.model_scores import ModelScores
from fedlv.measures.spread import Spread
from fedlv.report.score_cells import WITHHELD
from fedlv.report.score_tables import ScoreSheet
from fedlv.report.table import Table
from fedlv.report.wording import figure, heading, with_interval

_LIMITS_NOTE = (
    "95 % of differences lie between the limits. For privacy each site rounds its bias, by at most 2 SD / n, "
    "which the intervals leave out. A site's own page has its exact figures."
)


@dataclass(frozen=True)
class Mean:
    """One mean score. `key` names it in a CSV file, and `title` on a page."""

    key: str
    title: str
    mean: float
    subjects: int
    spread: Spread | None

    @property
    def estimate(self) -> Estimate:
        """With its interval, if a spread was sent."""
        if not self.spread:
            return Estimate(self.mean)
        return mean_interval(
            self.mean, self.spread.sd, self.subjects, most=1 if self.is_dice else float("inf")
        )

    @property
    def is_dice(self) -> bool:
        """Dice is at most 1, and needs more digits."""
        return self.key.endswith("_dice")


def means_of(scores: ModelScores) -> Iterator[Mean]:
    """Each mean that is not withheld, structure by structure."""
    for structure in structures_named(scores.structures):
        part, name, title = scores[structure.name], structure.name, heading(structure.title)
        if part.dice is not None and part.subjects:
            yield Mean(f"{name}_dice", f"{title} Dice", part.dice, part.subjects, part.dice_spread)
        if part.hd95_mm is not None and part.hd95_subjects:
            yield Mean(
                f"{name}_hd95_mm", f"{title} HD95, mm", part.hd95_mm, part.hd95_subjects, part.hd95_spread
            )
        for index in indices_of(structure):
            if (errors := scores.errors.get(index.key)) and errors.error is not None:
                words = f"{heading(index.title)} error, {index.unit}"
                yield Mean(
                    f"{index.key}_error_{index.unit}", words, errors.error, errors.averaged, errors.spread
                )


def agreements(scores: ModelScores) -> dict[Index, tuple[int, Agreement]]:
    """For each index whose signed errors were sent, the number of subjects and their agreement."""
    return {
        index: (spread.subjects, agreement_of(spread.subjects, spread.mean, spread.sd))
        for index in indices_of(*structures_named(scores.structures))
        if index.key in scores.errors and (spread := scores.errors[index.key].signed)
    }


def overall_tables(sheet: ScoreSheet) -> list[Table]:
    """Over all sites: every mean with its spread and interval, and the agreement of each index."""
    means, limits = [], []
    for model, words in sheet.models.items():
        for each in means_of(sheet.total[model]):
            digits = 3 if each.is_dice else 1
            sd = f"{each.spread.sd:.{digits}f} ({each.spread.subjects})" if each.spread else WITHHELD
            means.append(
                [each.title, words, str(each.subjects), with_interval(each.estimate, f".{digits}f"), sd]
            )
        for index, (count, found) in agreements(sheet.total[model]).items():
            cells = (with_interval(each, "+.1f") for each in (found.bias, found.lower, found.upper))
            limits.append([f"{heading(index.title)}, {index.unit}", words, str(count), *cells])
    if not limits and not any(part.subjects for part in sheet.total["personalized"].structures.values()):
        return []  # fedlv 0.1.0 sent bare means
    return [
        Table(
            "All sites: means with their spread",
            "Intervals are 95 %. A site sends a standard deviation, or a signed "
            "error, only with two subjects more than its floor, so fewer may stand behind those.",
            ["", "Model", "Subjects", "Mean (interval)", "SD (subjects)"],
            _grouped(means),
        ),
        Table(
            "All sites: agreement, model minus label",
            _LIMITS_NOTE if limits else "Every site withheld it.",
            ["", "Model", "Subjects", "Bias", "Lower limit", "Upper limit"],
            _grouped(limits),
        ),
    ]


def _grouped(rows: list[list[str]]) -> list[list[str]]:
    """With the models' rows for one score next to each other."""
    titles = [row[0] for row in rows]
    return sorted(rows, key=lambda row: titles.index(row[0]))


def cohort_table(results: Mapping[str, Any]) -> Table | None:
    """A row for each site that described its cohort."""

    def size(spread: Mapping[str, float] | None) -> str:
        return (
            f"{figure(spread['mean'], digits=1)} ± {figure(spread['sd'], digits=1)}" if spread else WITHHELD
        )

    rows = [
        [
            name,
            *map(str, (cohort["subjects"], cohort["scans"], site["training_subjects"])),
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
        "Vendor",
        "Field, T",
        "Pixel, mm",
        "Slice spacing, mm",
    ]
    note = (
        "Means ± SD over subjects. A scanner that fewer subjects share than the site's floor is not listed."
    )
    return Table("Cohorts", note, header, rows) if rows else None
