"""The folder in which a site keeps its side of one study, and what it carries from round to round."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from fedlv.data.config import KitConfig
from fedlv.data.splits import Role
from fedlv.files import read_json, write_bytes
from fedlv.hospital.credentials import Credentials
from fedlv.protocol.reports import Fault, SiteError
from fedlv.weights import Weights, load_checkpoint, save_checkpoint

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SiteState:
    """docs/outputs.md says what each file holds, and which of them may leave the hospital."""

    root: Path

    @property
    def enrolment(self) -> Path:
        """The settings and the fingerprint of the data with which the study began."""
        return self.root / "study.json"

    @property
    def splits(self) -> Path:
        """The subjects of each subset."""
        return self.root / "splits.json"

    @property
    def inherited(self) -> Path:
        """The subsets that a study takes over from the model that it starts from."""
        return self.root / "inherited.json"

    def inherited_subsets(self) -> dict[str, str]:
        """Those subsets by subject, if there are any."""
        return read_json(self.inherited)["subsets"] if self.inherited.exists() else {}

    def inherited_doubts(self) -> dict[str, Role]:
        """The subjects of whom no record says what they were to that model: `unknown` or `unchecked`."""
        return read_json(self.inherited).get("doubts", {}) if self.inherited.exists() else {}

    @property
    def hearts(self) -> Path:
        """A coarse pattern of each subject's chest, by which the site knows them under any name."""
        return self.root / "hearts.npz"

    @property
    def histograms(self) -> Path:
        """Written when matching is done. From then on the data and settings are fixed."""
        return self.root / "histograms.json"

    @property
    def begun(self) -> bool:
        """Whether the site has enrolled and matched, so that the study is under way or finished."""
        return self.enrolment.exists() and self.histograms.exists()

    @property
    def cache(self) -> Path:
        """Whatever can be made again from the data."""
        return self.root / "cache"

    @property
    def training_slices(self) -> Path:
        """The cache that training reads."""
        return self.cache / "train.bin"

    @property
    def checkpoints(self) -> Path:
        """The last two rounds' `RoundState`."""
        return self.root / "checkpoints"

    @property
    def secrets(self) -> Path:
        """The keys and shares of secure aggregation, in a folder that only this user can open."""
        return self.root / "masking" / "secrets.json"

    def batch_secret(self) -> str:
        """Made once a study. Two studies with the same batches, one less a site, would give its update."""
        path = self.secrets.with_name("batches")
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_bytes(path, secrets.token_hex().encode())
        return path.read_text()

    @property
    def global_model(self) -> Path:
        """In a deployment, the site's copy of the global model package."""
        return self.root / "global"

    @property
    def allowance(self) -> Path:
        """The digests of the weights that the site has worked on, which its approval limits."""
        return self.root / "allowance.json"

    @property
    def model(self) -> Path:
        """The site's own model package."""
        return self.root / "model"

    @property
    def scores(self) -> Path:
        """The scores of single test scans."""
        return self.root / "scores.json"

    @property
    def slices(self) -> Path:
        """Crops of the worst and best test scans."""
        return self.root / "review.npz"

    @property
    def device(self) -> Path:
        """One line that says which device the site took."""
        return self.root / "device.txt"

    @property
    def ledger(self) -> Path:
        """A line for each message that was sent."""
        return self.root / "ledger.csv"

    @property
    def errors(self) -> Path:
        """The detail of each fault."""
        return self.root / "errors.log"


@dataclass(frozen=True)
class SitePlace:
    """Where a site's data are, and where it keeps one study. The next four are a deployment's."""

    data: Path
    state: SiteState
    kit: KitConfig | None = None
    credentials: Credentials | None = None
    start: Path | None = None  # where the job would hold a model to start from
    scope: str = ""  # the job's choice among the site's sets of privacy filters
    device: str | None = None  # a simulation's choice, which wins over the site's as a kit's does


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
