"""What a site carries from one round to the next, checkpointed so that a study resumes exactly."""

from dataclasses import dataclass, field
from pathlib import Path

from fedlv.checkpoint import Weights, load_checkpoint, save_checkpoint
from fedlv.protocol.faults import Fault, SiteError


@dataclass
class RoundState:
    """`kept` is the method's. With local layers only the site sees a whole model, so it keeps `best`."""

    optimiser: Weights = field(default_factory=dict)
    local_layers: Weights = field(default_factory=dict)
    kept: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    best_dice: float | None = None

    @classmethod
    def after_round(cls, folder: Path, number: int) -> "RoundState":
        """Round 0 is the beginning."""
        if number == 0:
            return cls()
        path = _path(folder, number)
        if not path.exists():
            raise SiteError(
                Fault.STATE_LOST, f"{path} is missing. Restore the state folder, or start a new study."
            )
        groups, record = load_checkpoint(path)
        return cls(groups["optimiser"], groups["local"], groups["kept"], groups["best"], record["best_merit"])

    def save(self, folder: Path, number: int, *, previous: int) -> None:
        """The `previous` round stays, since the server may die before it has completed this one."""
        groups = {
            "optimiser": self.optimiser,
            "local": self.local_layers,
            "kept": self.kept,
            "best": self.best,
        }
        save_checkpoint(_path(folder, number), groups, {"best_merit": self.best_dice})
        for path in set(folder.glob("round-*.safetensors")) - {
            _path(folder, number),
            _path(folder, previous),
        }:
            path.unlink()

    def keep_if_best(self, weights: Weights, dice: float | None) -> None:
        """With no score to go by, the latest weights are the best."""
        if dice is None or self.best_dice is None or dice > self.best_dice:
            self.best, self.best_dice = weights, dice


def last_round(folder: Path) -> int:
    """The last round that the site trained, or 0."""
    return max(
        (int(path.stem.removeprefix("round-")) for path in folder.glob("round-*.safetensors")), default=0
    )


def _path(folder: Path, number: int) -> Path:
    return folder / f"round-{number:05d}.safetensors"
