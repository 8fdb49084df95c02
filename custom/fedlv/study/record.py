"""All that the server knows about a study, checkpointed after every round; its progress, and its folder."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes
from fedlv.measures.means import DiceByStructure, pool_dice
from fedlv.methods import method_for
from fedlv.migrations.study_settings import stored_history
from fedlv.protocol.reports import HistogramReport
from fedlv.settings import Settings
from fedlv.weights import Weights, load_checkpoint, save_checkpoint

POLL_SECONDS = 1.0
_FRESH_SECONDS = 120


@dataclass(frozen=True)
class StudyFolder:
    """Where the server keeps one study."""

    root: Path

    @property
    def results(self) -> Path:
        """Written last: a study that has it is finished."""
        return self.root / "results.json"

    @property
    def global_model(self) -> Path:
        """The global model package."""
        return self.root / "global"

    @property
    def server(self) -> Path:
        """The server's working files."""
        return self.root / "server"

    @property
    def checkpoint(self) -> Path:
        """The `StudyRecord`."""
        return self.server / "checkpoint.safetensors"

    @property
    def progress(self) -> Path:
        """The `Progress`."""
        return self.server / "progress.json"

    @property
    def curves(self) -> Path:
        """TensorBoard's files, a folder for each site."""
        return self.server / "tensorboard"

    @property
    def outputs(self) -> list[Path]:
        """The files that the server itself wrote. Whatever else lies here, only these are handed out."""
        package = (self.global_model / name for name in ("model.json", "model.safetensors"))
        named = [self.results, *package, self.checkpoint, self.progress, *self.curves.glob("*/events.out.*")]
        return [path for path in named if path.is_file()]

    def copy_outputs(self, target: Path, part: Path | None = None) -> None:
        """Copy those, or the ones in `part`, to the same places in `target`. The results go last."""
        for output in reversed(self.outputs):
            if output.is_relative_to(part or self.root):
                write_bytes(target / output.relative_to(self.root), output.read_bytes())

    def reopen(self) -> None:
        """Make a finished study unfinished. Its results and model are kept in earlier/, by its last round."""
        if self.results.exists():
            kept = self.root / "earlier" / f"round-{len(read_json(self.results)['rounds'])}"
            if self.global_model.exists():
                shutil.copytree(self.global_model, kept / "global", dirs_exist_ok=True)
            kept.mkdir(parents=True, exist_ok=True)
            self.results.replace(kept / self.results.name)


class Round(BaseModel):
    """One round. `validation` scores the weights that it ended with, and is filled in afterwards."""

    number: int
    finished: float  # Unix time
    losses: dict[str, float | None]  # of the sites that took part; None where one withheld it
    validation: dict[str, DiceByStructure] = {}

    @property
    def overall(self) -> DiceByStructure:
        """Over all sites' validation scans."""
        return pool_dice(list(self.validation.values()))


class History(BaseModel):
    """What has happened so far. `chosen` names the settings that were not left to their defaults."""

    settings: dict[str, Any]
    chosen: list[str]
    global_histogram: list[float] | None = None
    global_amplitude: list[list[float]] | None = None
    histograms: dict[str, HistogramReport] = {}
    matched: list[str] = []
    rounds: list[Round] = []
    best_round: int = 0
    training_ended: bool = False
    # From the model that the study started from, if any: its `learnt` structures, `sites` and convention.
    inherited: dict[str, list[str]] = {}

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

    def converged(self, patience: int | None) -> bool:
        """Whether `patience` rounds brought no better score, or training ended in an earlier attempt."""
        validated = sum(bool(each.validation) for each in self.rounds)
        return self.training_ended or (patience is not None and validated - self.best_round >= patience)


@dataclass
class StudyRecord:
    """`weights` are those of the last round, and `best` those that validated best."""

    settings: Settings
    history: History
    weights: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    extended: bool = False  # it has just been given more rounds

    @classmethod
    def resume(cls, folder: StudyFolder, settings: Settings, *, inherit: Iterable[str] = ()) -> "StudyRecord":
        """The study in `folder`, with its own settings whatever the defaults have become, or a new one.

        It also keeps its own values for the settings in `inherit`. Of the rest, `rounds` may have grown.
        """
        if not folder.checkpoint.exists():
            if folder.results.exists():
                raise UserError(
                    "This folder holds a finished study without its checkpoint. Start a new study."
                )
            return cls(settings, History(settings=settings.identity(), chosen=list(settings.chosen())))
        groups, record = load_checkpoint(folder.checkpoint)
        history = History.model_validate(stored_history(record))
        stored = Settings.from_stored(history.settings)
        asked_for_rounds = "rounds" in settings.model_fields_set
        settings = settings.changed(**stored.model_dump(include=set(inherit)))
        settings = settings.resuming(history.settings, history.chosen)
        extended = asked_for_rounds and method_for(settings).rounds() > method_for(stored).rounds()
        if changes := (settings.changed(rounds=stored.rounds) if extended else settings).differences(
            history.settings
        ):
            raise UserError(
                f"This study began with other settings: {'; '.join(changes)}. "
                "Put them back, or start a new study with another --out (in a deployment, another 'study')."
            )
        if extended:
            history.settings, history.training_ended = settings.identity(), False
        return cls(settings, history, groups["weights"], groups["best"], extended)

    @staticmethod
    def sites_in(folder: StudyFolder) -> list[str]:
        """The sites with which the study in `folder` began, if it has."""
        return (
            load_checkpoint(folder.checkpoint)[1]["settings"]["sites"] if folder.checkpoint.exists() else []
        )

    def save(self, folder: StudyFolder) -> None:
        """Replace the checkpoint."""
        groups = {"weights": self.weights, "best": self.best}
        save_checkpoint(folder.checkpoint, groups, self.history.model_dump(mode="json"))


class Progress(BaseModel):
    """The content of progress.json. `reason` is set once the study has failed."""

    phase: str = "starting"
    round: int = 0
    rounds: int = 0
    dice: float | None = None
    seconds_left: float | None = None
    reason: str | None = None

    @classmethod
    def read(cls, path: Path) -> "Progress":
        """A study with no such file is still starting."""
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def __str__(self) -> str:
        parts = [self.phase.replace("_", "-")]
        if self.round:
            parts.append(f"round {self.round}/{self.rounds}")
        if self.dice is not None:
            parts.append(f"validation Dice {self.dice:.3f}")
        if self.seconds_left is not None and not self.reason:
            parts.append("{}:{:02d} of training left".format(*divmod(int(self.seconds_left), 60)))
        return " | ".join([*parts, self.reason] if self.reason else parts)


class StudyFailed(UserError):
    """`site_logs` are on this machine, so the detail that the server never saw can be shown."""

    def __init__(self, reason: str, site_logs: Iterable[Path] = ()) -> None:
        details = [
            f"{log} ends: {log.read_text().splitlines()[-1]}"
            for log in site_logs
            if log.stat().st_size and time.time() - log.stat().st_mtime < _FRESH_SECONDS
        ]
        super().__init__(
            "\n".join([reason, *details, "Once that is put right, the same command continues the study."])
        )
