"""The folder in which a site keeps its side of one study."""

from dataclasses import dataclass
from pathlib import Path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SiteState:
    root: Path

    @property
    def enrolment(self) -> Path:
        return self.root / "study.json"

    @property
    def splits(self) -> Path:
        return self.root / "splits.json"

    @property
    def histograms(self) -> Path:
        """Written when matching is done. From then on the data and settings are fixed."""
        return self.root / "histograms.json"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def training_slices(self) -> Path:
        return self.cache / "train.bin"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def scores(self) -> Path:
        return self.root / "scores.json"

    @property
    def slices(self) -> Path:
        return self.root / "review.npz"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.csv"

    @property
    def errors(self) -> Path:
        return self.root / "errors.log"
