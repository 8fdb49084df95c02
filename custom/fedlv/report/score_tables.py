"""The test scores of the global and the personalised models, as tables for the terminal and the pages."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fedlv.anatomy import Structure, structures_named
from fedlv.measures.model_means import MeanError, ModelMeans, StructureMeans, pool_models
from fedlv.measures.scores import Index, indices_of
from fedlv.migrations.study_results import stored_means
from fedlv.report.presentation import FLOOR_NOTE, TextTable, heading

TOTAL = "all scans"
WITHHELD, NOT_LABELLED, NOT_LEARNT, MISSED = "withheld", "not labelled", "not learnt", "missed"
UNTESTED = "no test subjects"
_REASONS = {
    WITHHELD: f"it could single out subjects, so the site kept it back, and no total includes it. "
    f"{FLOOR_NOTE}",
    NOT_LABELLED: "no test scan has the labels that it needs.",
    NOT_LEARNT: "the model does not segment this structure.",
    MISSED: "every case was missed by one of the models.",
    UNTESTED: "the site held no subject out for testing.",
}
_MODELS = {"global": "global", "personalized": "personalised"}
_COUNTS_NOTE = (
    "In brackets: how many of the scans (HD95) or subjects (errors) a mean is over. "
    "A missed one scores Dice 0, and has no distance or volume."
)


@dataclass(frozen=True)
class Cell:
    """`count` is given for a mean that leaves out what was missed, as in "10 of 11"."""

    text: str
    count: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.count})" if self.count else self.text


Column = Callable[[ModelMeans], Cell]


@dataclass(frozen=True)
class ScoreSheet:
    """`rows` holds each model's scores for each site. The last row is the total, or the only site."""

    rows: Mapping[str, Mapping[str, ModelMeans]]
    started_from: str | None = None  # the kind of model that `personalize` was given

    @classmethod
    def from_results(cls, results: Mapping[str, Any]) -> Self:
        """From the content of results.json."""

        def read(row: Mapping[str, Any]) -> dict[str, ModelMeans]:
            return {model: stored_means(row[model]) for model in _MODELS if row[model]}

        sites, total = (
            {name: read(row) for name, row in results.get("sites", {}).items()},
            read(results["overall"]),
        )
        if sites:  # pooled again, because the total of fedlv 0.1.0 does not say what was withheld
            # A site with no test subjects has no scores for the global model.
            sites = {name: dict.fromkeys(total, row["personalized"]) | row for name, row in sites.items()}
            total = {model: pool_models([row[model] for row in sites.values()]) for model in total}
        return cls(sites | {TOTAL: total}, results.get("started_from"))

    @property
    def models(self) -> dict[str, str]:
        """The models that were scored, and their names in a sentence."""
        names = _MODELS | ({"global": "given"} if self.started_from == "personalized" else {})
        return {model: words for model, words in names.items() if model in self.total}

    def by_structure(self) -> list[TextTable]:
        """Every score at every site, in a table for each structure."""
        return [
            self._by_site(
                heading(structure.title),
                {heading(title): column for title, column in self._columns(structure).items()},
                " → ",
            )
            for structure in self._structures
        ]

    def in_brief(self) -> list[TextTable]:
        """What fits a terminal: Dice at each site, and the other scores over all of them."""
        dice = {each.title: self._columns(each)["Dice"] for each in self._structures}
        others = [
            [f"{structure.title} {title}", *(str(column(self.total[model])) for model in self.models)]
            for structure in self._structures
            for title, column in self._columns(structure).items()
            if title != "Dice"
        ]
        return [
            self._by_site("Dice on the test scans, label-free", dice, " / "),
            TextTable("Over all test scans", "", ["", *self.models.values()], others),
        ][: 1 if self.total["personalized"].is_untested else 2]

    def notes(self, tables: list[TextTable]) -> list[str]:
        """What the counts mean, and each reason that `tables` give for a missing score."""
        cells = [cell for table in tables for row in table.rows for cell in row[1:]]
        total = self.total["personalized"]
        parts: list[StructureMeans | MeanError] = [*total.structures.values(), *total.errors.values()]
        cells += [WITHHELD for part in parts if part.withheld]  # a total may lack a site that is not shown
        notes = [_COUNTS_NOTE]
        notes += [
            f"{heading(word)}: {meaning}"
            for word, meaning in _REASONS.items()
            if any(word in cell for cell in cells)
        ]
        if "global" not in self.models and not total.is_untested:
            notes.append("There is no global model: this method keeps part of the network at each site.")
        return notes

    @property
    def total(self) -> Mapping[str, ModelMeans]:
        """Each model's scores over all sites."""
        return list(self.rows.values())[-1]

    @property
    def _structures(self) -> tuple[Structure, ...]:
        return structures_named(
            {name for scores in self.total.values() for name in scores.structures if scores[name].learnt}
        )

    def _columns(self, structure: Structure) -> dict[str, Column]:
        return _columns_for(structure, {key for scores in self.total.values() for key in scores.errors})

    def _by_site(self, title: str, columns: Mapping[str, Column], arrow: str) -> TextTable:
        rows = [
            [
                name,
                *(
                    UNTESTED
                    if row["personalized"].is_untested
                    else _side_by_side([each(row[model]) for model in self.models], arrow)
                    for each in columns.values()
                ),
            ]
            for name, row in self.rows.items()
        ]
        return TextTable(title, "", [arrow.join(self.models.values()), *columns], rows)


def _side_by_side(cells: Sequence[Cell], arrow: str) -> str:
    """The models' cells in one, with a count or a reason that they share given once."""
    if len(set(cells)) == 1 and cells[0].text in _REASONS:
        return cells[0].text
    if len({cell.count for cell in cells}) == 1:
        return str(Cell(arrow.join(cell.text for cell in cells), cells[0].count))
    return arrow.join(map(str, cells))


def _columns_for(structure: Structure, errors: Container[str]) -> dict[str, Column]:
    """Every score of a structure, by its heading. `errors` are the keys of the indices to give."""
    name = structure.name
    indices = [index for index in indices_of(structure) if index.key in errors]

    def hd95(scores: ModelMeans) -> Cell:
        part = scores[name]
        if part.hd95_mm is None:
            return _reason(part, withheld=part.withheld and part.failures != part.scans, cases=part.scans)
        return Cell(f"{part.hd95_mm:.1f}", f"{part.hd95_scans} of {part.scans}")

    return {
        "Dice": lambda scores: _over_all_scans(scores[name], scores[name].dice, ".3f"),
        "missed scans": lambda scores: _over_all_scans(scores[name], scores[name].failures, "d"),
        "HD95, mm": hd95,
        **{f"{index.kind} error, {index.unit}": _error_column(index) for index in indices},
        "oracle-crop Dice": lambda scores: _over_all_scans(
            scores[name], scores.oracle_crop[name].dice, ".3f"
        ),
    }


def _over_all_scans(part: StructureMeans, value: float | None, form: str) -> Cell:
    return _reason(part, withheld=part.withheld, cases=0) if value is None else Cell(format(value, form))


def _error_column(index: Index) -> Column:
    def cell(scores: ModelMeans) -> Cell:
        part = scores.errors.get(index.key, MeanError())
        if part.error is None:
            return _reason(
                scores[index.structure.name],
                withheld=part.withheld and part.failures != part.subjects,
                cases=part.subjects,
            )
        return Cell(f"{part.error:.1f}", f"{part.averaged} of {part.subjects}")

    return cell


def _reason(structure: StructureMeans, *, withheld: bool, cases: int) -> Cell:
    if not structure.learnt:
        return Cell(NOT_LEARNT)
    return Cell(WITHHELD if withheld else MISSED if cases else NOT_LABELLED)
