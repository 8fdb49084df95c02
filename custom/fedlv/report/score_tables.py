"""The test scores of the global and the personalised models, as tables for the terminal and the pages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from fedlv.anatomy import Structure, structures_named
from fedlv.measures.model_scores import MeanError, ModelScores, StructureScores, stored_scores
from fedlv.measures.pooling import pool_models
from fedlv.report.score_cells import REASONS, WITHHELD, Column, columns_for, side_by_side
from fedlv.report.table import Table
from fedlv.report.wording import heading

_MODELS = {"global": "global", "personalized": "personalised"}
_COUNTS_NOTE = (
    "In brackets: how many of the scans (HD95) or subjects (errors) a mean is over. "
    "A missed one scores Dice 0, and has no distance or volume."
)


@dataclass(frozen=True)
class ScoreSheet:
    """`rows` holds each model's scores for each site. The last row is the total, or the only site."""

    rows: Mapping[str, Mapping[str, ModelScores]]
    started_from: str | None = None  # the kind of model that `personalize` was given

    @classmethod
    def from_results(cls, results: Mapping[str, Any]) -> Self:
        """From the content of results.json."""

        def read(row: Mapping[str, Any]) -> dict[str, ModelScores]:
            return {model: stored_scores(row[model]) for model in _MODELS if row[model]}

        sites, total = (
            {name: read(row) for name, row in results.get("sites", {}).items()},
            read(results["overall"]),
        )
        if sites:  # pooled again, because the total of fedlv 0.1.0 does not say what was withheld
            total = {model: pool_models([row[model] for row in sites.values()]) for model in total}
        return cls(sites | {"all scans": total}, results.get("started_from"))

    @property
    def models(self) -> dict[str, str]:
        """The models that were scored, and their names in a sentence."""
        names = _MODELS | ({"global": "given"} if self.started_from == "personalized" else {})
        return {model: words for model, words in names.items() if model in self.total}

    def by_structure(self) -> list[Table]:
        """Every score at every site, in a table for each structure."""
        return [
            self._by_site(
                heading(structure.title),
                {heading(title): column for title, column in self._columns(structure).items()},
                " → ",
            )
            for structure in self._structures
        ]

    def in_brief(self) -> list[Table]:
        """What fits a terminal: Dice at each site, and the other scores over all of them."""
        dice = {each.title: self._columns(each)["Dice"] for each in self._structures}
        others = [
            [f"{structure.title} {title}", *(str(column(self.total[model])) for model in self.models)]
            for structure in self._structures
            for title, column in self._columns(structure).items()
            if title != "Dice"
        ]
        return [
            self._by_site("Dice on the test scans, label-free", dice, " > "),
            Table("Over all test scans", "", ["", *self.models.values()], others),
        ]

    def notes(self, tables: list[Table]) -> list[str]:
        """What the counts mean, and each reason that `tables` give for a missing score."""
        cells = [cell for table in tables for row in table.rows for cell in row[1:]]
        total = self.total["personalized"]
        parts: list[StructureScores | MeanError] = [*total.structures.values(), *total.errors.values()]
        cells += [WITHHELD for part in parts if part.withheld]  # a total may lack a site that is not shown
        notes = [_COUNTS_NOTE]
        notes += [
            f"{heading(word)}: {meaning}."
            for word, meaning in REASONS.items()
            if any(word in cell for cell in cells)
        ]
        if "global" not in self.models:
            notes.append("There is no global model: this method keeps part of the network at each site.")
        return notes

    @property
    def total(self) -> Mapping[str, ModelScores]:
        """Each model's scores over all sites."""
        return list(self.rows.values())[-1]

    @property
    def _structures(self) -> tuple[Structure, ...]:
        return structures_named(
            {name for scores in self.total.values() for name in scores.structures if scores[name].learnt}
        )

    def _columns(self, structure: Structure) -> dict[str, Column]:
        return columns_for(structure, {key for scores in self.total.values() for key in scores.errors})

    def _by_site(self, title: str, columns: Mapping[str, Column], arrow: str) -> Table:
        rows = [
            [
                name,
                *(
                    side_by_side([each(row[model]) for model in self.models], arrow)
                    for each in columns.values()
                ),
            ]
            for name, row in self.rows.items()
        ]
        return Table(title, "", [arrow.join(self.models.values()), *columns], rows)
