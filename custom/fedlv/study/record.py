"""All that the server knows about a study, checkpointed after every round, and its folder."""

from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedlv import __version__
from fedlv.checkpoint import Weights, load_checkpoint, save_checkpoint
from fedlv.errors import UserError
from fedlv.measures.means import DiceScores, pool_dice
from fedlv.measures.pooling import pool_models
from fedlv.protocol.reports import EvaluationReport, FineTuningReport, HistogramReport, MatchReport
from fedlv.settings import Settings

RESULTS_FORMAT_VERSION = 1


@dataclass(frozen=True)
class StudyFolder:
    root: Path

    @property
    def results(self) -> Path:
        """Written last: a study that has it is finished."""
        return self.root / "results.json"

    @property
    def global_model(self) -> Path:
        return self.root / "global"

    @property
    def server(self) -> Path:
        return self.root / "server"

    @property
    def checkpoint(self) -> Path:
        return self.server / "checkpoint.safetensors"

    @property
    def progress(self) -> Path:
        return self.server / "progress.json"


class Round(BaseModel):
    number: int
    finished: float  # Unix time
    losses: dict[str, float]  # of the sites that took part
    validation: dict[str, DiceScores] = {}

    @property
    def overall(self) -> DiceScores:
        return pool_dice(list(self.validation.values()))


class History(BaseModel):
    settings: dict[str, Any]
    global_histogram: list[float] | None = None
    histograms: dict[str, HistogramReport] = {}
    matched: dict[str, MatchReport] = {}
    rounds: list[Round] = []
    best_round: int = 0

    def last_rounds(self) -> dict[str, int]:
        """The last round that each site completed."""
        return {site: each.number for each in self.rounds for site in each.losses}

    def latest_is_best(self) -> bool:
        """Judged on the sites that scored both rounds: losing a hard site is no progress."""
        if not self.best_round:
            return True
        latest, best = self.rounds[-1].validation, self.rounds[self.best_round - 1].validation
        common = [site for site in latest if site in best]
        new, old = (pool_dice([scores[site] for site in common]).mean for scores in (latest, best))
        return new is None or old is None or new > old

    @property
    def trained_on(self) -> list[str]:
        return sorted(self.histograms if self.settings["workflow"] == "centralised" else self.last_rounds())

    @property
    def knows_myocardium(self) -> bool:
        return any(self.histograms[site].labels_myocardium for site in self.trained_on)


@dataclass
class Study:
    history: History
    weights: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)

    @classmethod
    def resume(cls, folder: StudyFolder, settings: Settings) -> "Study":
        """The study in `folder` or, if there is none, a new one."""
        if not folder.checkpoint.exists():
            if folder.results.exists():
                raise UserError(
                    "This folder holds a finished study without its checkpoint. Start a new study."
                )
            return cls(History(settings=settings.identity()))
        groups, record = load_checkpoint(folder.checkpoint)
        history = History.model_validate(record)
        if changes := settings.differences(history.settings):
            raise UserError(
                f"This study began with other settings: {'; '.join(changes)}. "
                "Put them back, or start a new study with another --out (in a deployment, another 'study')."
            )
        return cls(history, groups["weights"], groups["best"])

    @staticmethod
    def sites_in(folder: StudyFolder) -> list[str]:
        """The sites with which the study in `folder` began, if it has."""
        return (
            load_checkpoint(folder.checkpoint)[1]["settings"]["sites"] if folder.checkpoint.exists() else []
        )

    def save(self, folder: StudyFolder) -> None:
        groups = {"weights": self.weights, "best": self.best}
        save_checkpoint(folder.checkpoint, groups, self.history.model_dump(mode="json"))

    def results(
        self, tuning: dict[str, FineTuningReport], scores: dict[str, EvaluationReport], **about: Any
    ) -> dict[str, Any]:
        """The content of results.json."""
        history = self.history
        global_scores = [report.global_model for report in scores.values() if report.global_model]
        return {
            "format_version": RESULTS_FORMAT_VERSION,
            "phantom": any(report.phantom for report in history.histograms.values()),
            "overall": {
                "global": pool_models(global_scores).model_dump() if global_scores else None,
                "personalized": pool_models([report.personalized for report in scores.values()]).model_dump(),
            },
            "sites": {
                site: {
                    "global": report.global_model.model_dump() if report.global_model else None,
                    "personalized": report.personalized.model_dump(),
                    "fine_tuning": tuning[site].model_dump(),
                    **history.histograms[site].model_dump(exclude={"histogram", "phantom"}),
                }
                for site, report in scores.items()
            },
            **about,
            "best_round": history.best_round,
            "rounds": [
                {"sites": list(each.losses), "overall": each.overall.model_dump(), **each.model_dump()}
                for each in history.rounds
            ],
            "histograms": {
                "global": history.global_histogram,
                "before": {site: report.histogram for site, report in history.histograms.items()},
                "after": {site: report.histogram for site, report in history.matched.items()},
            },
            "versions": {"fedlv": __version__}
            | {name: version(name) for name in ("nvflare", "torch", "monai")},
        }
