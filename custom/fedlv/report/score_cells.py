"""One mean score as text: the number with the count behind it, or else why there is none."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from fedlv.anatomy import Structure
from fedlv.measures.indices import Index, indices_of
from fedlv.measures.model_scores import MeanError, ModelScores, StructureScores

WITHHELD, NOT_LABELLED, NOT_LEARNT, MISSED = "withheld", "not labelled", "not learnt", "missed"
REASONS = {
    WITHHELD: "the site's privacy floor kept it back, as it could single out subjects; no total includes it",
    NOT_LABELLED: "no test scan has the labels that it needs",
    NOT_LEARNT: "the model does not segment this structure",
    MISSED: "every case was missed by one of the models",
}


@dataclass(frozen=True)
class Cell:
    """`count` is given for a mean that leaves out what was missed, as in "10 of 11"."""

    text: str
    count: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.count})" if self.count else self.text


Column = Callable[[ModelScores], Cell]


def side_by_side(cells: Sequence[Cell], arrow: str) -> str:
    """The models' cells in one, with a count or a reason that they share given once."""
    if len(set(cells)) == 1 and cells[0].text in REASONS:
        return cells[0].text
    if len({cell.count for cell in cells}) == 1:
        return str(Cell(arrow.join(cell.text for cell in cells), cells[0].count))
    return arrow.join(map(str, cells))


def columns_for(structure: Structure, errors: Container[str]) -> dict[str, Column]:
    """Every score of a structure, by its heading. `errors` are the keys of the indices to give."""
    name = structure.name
    indices = [index for index in indices_of(structure) if index.key in errors]

    def hd95(scores: ModelScores) -> Cell:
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


def _over_all_scans(part: StructureScores, value: float | None, form: str) -> Cell:
    return _reason(part, withheld=part.withheld, cases=0) if value is None else Cell(format(value, form))


def _error_column(index: Index) -> Column:
    def cell(scores: ModelScores) -> Cell:
        part = scores.errors.get(index.key, MeanError())
        if part.error is None:
            return _reason(
                scores[index.structure.name],
                withheld=part.withheld and part.failures != part.subjects,
                cases=part.subjects,
            )
        return Cell(f"{part.error:.1f}", f"{part.averaged} of {part.subjects}")

    return cell


def _reason(structure: StructureScores, *, withheld: bool, cases: int) -> Cell:
    if not structure.learnt:
        return Cell(NOT_LEARNT)
    return Cell(WITHHELD if withheld else MISSED if cases else NOT_LABELLED)
