"""How far a study has come: written by the server, read by whoever launched it."""

import time
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from fedlv.errors import UserError

POLL_SECONDS = 1.0
_FRESH_SECONDS = 120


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
