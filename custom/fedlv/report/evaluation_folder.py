"""The folder that `fedlv evaluate` writes: its record, three CSV files and a page."""

from pathlib import Path
from typing import Any, Literal, Self

from fedlv.anatomy import Convention, SiteConvention, papillary_note
from fedlv.data.splits import UNSEEN, Exposure, Role
from fedlv.files import read_json, write_csv, write_json, write_keeping_earlier
from fedlv.measures.scores import ScanScore, columns_of, indices_of, learnt_structures
from fedlv.report import figures
from fedlv.report.agreement_tables import agreement_tables, findings, scans_table
from fedlv.report.presentation import PAGE, write_page
from fedlv.schema import Record

EVALUATION = "evaluation.json"
GROUP_TITLES = {"all": "All subjects", "unseen": "Only the subjects that the model never saw"}


class Evaluation(Record):
    """The content of evaluation.json."""

    format_version: Literal[1] = 1
    model: str
    weights_sha256: str
    site: str
    phantom: bool
    notes: list[str]  # about input that was left out
    roles: dict[str, Role]
    scans: list[dict[str, Any]]
    papillary_muscles: Convention = "cavity"  # the model's
    site_papillary_muscles: SiteConvention = "cavity"

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The evaluation in `folder`."""
        return cls.parse(read_json(folder / EVALUATION), source=folder / EVALUATION)

    @property
    def exposure(self) -> Exposure:
        """What each subject was to the model."""
        return Exposure(self.roles)

    @property
    def papillary_note(self) -> str:
        """How the model and the labels count papillary muscles."""
        return papillary_note(self.papillary_muscles, self.site_papillary_muscles)

    def groups(self) -> dict[str, list[ScanScore]]:
        """All the scores and, if the model saw only some of the subjects, those of the others."""
        scores = [ScanScore.from_row(row) for row in self.scans]
        unseen = [score for score in scores if self.roles[score.subject] in UNSEEN]
        return {"all": scores} | ({"unseen": unseen} if self.exposure.seen and unseen else {})

    def save(self, folder: Path) -> Path | None:
        """Write every file. If that would change any, the earlier ones move to the subfolder returned."""
        return write_keeping_earlier(folder, self._write)

    def _write(self, folder: Path) -> None:
        groups = self.groups()
        tables = {
            "scores.csv": [row | {"role": self.roles[row["subject"]]} for row in self.scans],
            "subjects.csv": self._subjects(groups["all"]),
            "summary.csv": [
                {"subjects": group, **row, "phantom": self.phantom}
                for group, scores in groups.items()
                for kind in findings(scores)
                for finding in kind
                for row in finding.rows()
            ],
        }
        for name, rows in tables.items():
            write_csv(folder / name, [column for column in columns_of(rows) if _is_shown(column)], rows)
        self.write_page(folder)
        write_json(folder / EVALUATION, self.model_dump(mode="json"))

    def write_page(self, folder: Path) -> Path:
        """Write report.html."""
        groups = self.groups()
        indices = indices_of(*learnt_structures(groups["all"]))
        return write_page(
            folder / PAGE,
            "evaluation.html",
            evaluation=self,
            phantom=self.phantom,
            captions=figures.CAPTIONS,
            groups=[
                (
                    GROUP_TITLES[group],
                    agreement_tables(scores),
                    figures.bland_altman({index: index.readings(scores) for index in indices}),
                )
                for group, scores in groups.items()
            ],
            scans=scans_table("Every scan, worst first", groups["all"], self.roles),
        )

    def _subjects(self, scores: list[ScanScore]) -> list[dict[str, Any]]:
        """A row for each subject, or for each of its visits."""
        readings = {index: index.readings(scores) for index in indices_of(*learnt_structures(scores))}
        visits: dict[str, list[str]] = {subject: [] for subject in self.roles}
        for subject, visit in sorted({case for each in readings.values() for case in each}):
            visits[subject].append(visit)
        rows = []
        for subject, visit in ((subject, each) for subject, own in visits.items() for each in own or [""]):
            row: dict[str, Any] = {"subject": subject, "role": self.roles[subject]}
            for index, each in readings.items():
                column, reading = (
                    f"{index.key}_{'percent' if index.kind == 'EF' else index.unit}",
                    each.get((subject, visit)),
                )
                row |= {
                    column: reading and reading.model,
                    f"reference_{column}": reading and reading.reference,
                }
            rows.append(row | ({"visit": visit} if visit else {}))
        return rows


def _is_shown(column: str) -> bool:
    return column != "model" and not column.endswith("_oracle_dice")
