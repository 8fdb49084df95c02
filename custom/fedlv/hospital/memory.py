"""What a site carries from one round to the next, checkpointed so that a study resumes exactly."""

from dataclasses import dataclass, field
from pathlib import Path

from fedlv.checkpoint import Weights, load_checkpoint, save_checkpoint
from fedlv.protocol.reports import Fault, SiteError


@dataclass
class Memory:
    optimiser: Weights = field(default_factory=dict)
    local_layers: Weights = field(default_factory=dict)
    # With local layers the server never sees a whole model, so the site picks its own best.
    best: Weights = field(default_factory=dict)
    best_merit: float | None = None

    @classmethod
    def after_round(cls, folder: Path, number: int) -> "Memory":
        """Round 0 is the beginning."""
        if number == 0:
            return cls()
        path = _path(folder, number)
        if not path.exists():
            raise SiteError(
                Fault.STATE_LOST, f"{path} is missing. Restore the state folder, or start a new study."
            )
        groups, record = load_checkpoint(path)
        return cls(groups["optimiser"], groups["local"], groups["best"], record["best_merit"])

    def save(self, folder: Path, number: int, *, previous: int) -> None:
        """The `previous` round stays, since the server may die before it has completed this one."""
        groups = {"optimiser": self.optimiser, "local": self.local_layers, "best": self.best}
        save_checkpoint(_path(folder, number), groups, {"best_merit": self.best_merit})
        for path in set(folder.glob("round-*.safetensors")) - {
            _path(folder, number),
            _path(folder, previous),
        }:
            path.unlink()

    def consider(self, weights: Weights, merit: float | None) -> None:
        if merit is None or self.best_merit is None or merit > self.best_merit:
            self.best, self.best_merit = weights, merit


def _path(folder: Path, number: int) -> Path:
    return folder / f"round-{number:05d}.safetensors"
