"""What a hospital sets for itself: site.yaml beside its data, and local/fedlv.yaml in its kit."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator

from fedlv.anatomy import SiteConvention
from fedlv.data.cohort_summary import Equipment
from fedlv.data.labels.legend import Legend, parse_legend
from fedlv.data.splits import USUAL_SHARES, Shares
from fedlv.data.text import read_yaml
from fedlv.schema import Record

KIT_FILE = "fedlv.yaml"


class Limits(Record):
    """The least that may stand behind what a site sends. A hospital can raise any, and lower the steps."""

    min_training_subjects: int = Field(5, ge=5)
    min_scored_subjects: int = Field(3, ge=3)
    min_steps_in_update: int = Field(3, ge=1)  # optimiser steps behind each update that leaves
    min_sites_in_sum: int = Field(1, ge=1)  # from 2 on, a study that does not mask is refused

    def stricter(self, other: "Limits") -> "Limits":
        """The higher of each pair of limits. A default does not compete with a limit that was set."""
        mine, theirs = (each.model_dump(exclude_unset=True) for each in (self, other))
        return Limits(**{name: max(mine.get(name, 0), theirs.get(name, 0)) for name in mine | theirs})


class _Policy(Record):
    device: str | None = Field(None, pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    threads: int | None = Field(None, ge=1, le=1024)
    privacy: Limits = Limits()

    @field_validator("device", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check a YAML file."""
        return cls.parse(read_yaml(path), source=path)


class SiteConfig(_Policy):
    """site.yaml. docs/site-data.md explains each key."""

    labels: Annotated[Legend, BeforeValidator(parse_legend)] | None = None
    split: Shares = USUAL_SHARES
    sparse_labels: bool = False
    papillary_muscles: Annotated[SiteConvention, BeforeValidator(lambda word: str(word).lower())] = "cavity"
    source: str | None = None
    vendor: str | None = None
    centre: int | None = Field(None, ge=0)
    max_subjects: int | None = Field(None, ge=1)
    scanner: Equipment | None = None
    phantom: bool = False

    def under(self, kit: "KitConfig") -> "SiteConfig":
        """The kit knows the machine, so its device and threads win; of two limits the stricter does."""
        return self.model_copy(
            update={
                "device": kit.device or self.device,
                "threads": kit.threads or self.threads,
                "privacy": self.privacy.stricter(kit.privacy),
            }
        )


class KitConfig(_Policy):
    """local/fedlv.yaml: where a party keeps its data and its studies."""

    state: Path
    data: Path | None = None  # a server has none
    repeatable: bool = False  # batches follow from the study's seed, as in a simulation; for trials only

    @field_validator("state", "data")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        if path and not path.is_absolute():
            raise ValueError("give an absolute path.")
        return path
