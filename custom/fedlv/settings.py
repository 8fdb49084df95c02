"""Every setting of a job. docs/settings.md is checked against these definitions."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedlv.anatomy import StructureName
from fedlv.errors import UserError
from fedlv.schema import Record

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=4, le=512)]

# These decide who is waited for, not what is learnt, so they may change when a study resumes.
_OPERATIONAL = {"quorum", "site_timeout"}


class Settings(Record):
    study: Name = Field("study", description="Names the state folder in a deployment.")
    sites: tuple[Name, ...] = Field((), description="The sites expected. Empty: all that are connected.")
    quorum: int | None = Field(
        None, ge=1, description="Go on while this many sites answer. `none`: all must."
    )
    site_timeout: float = Field(
        120, ge=5, description="Seconds without a sign of life before a site counts as dead."
    )

    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the first weights, batch order and augmentation.")
    split_seed: int = Field(0, ge=0, lt=2**32, description="Seeds each site's split into subsets.")
    rounds: int = Field(60, ge=1, le=10_000, description="Rounds; each is one pass over every site's data.")
    patience: int | None = Field(
        None, ge=1, description="Stop after this many rounds with no better validation Dice."
    )

    workflow: Literal["fedavg", "centralised", "cyclic", "incremental"] = Field(
        "fedavg", description="`fedavg`, `centralised` (simulation only), `cyclic` or `incremental`."
    )
    local_layers: Literal["none", "batch_norm", "top", "all"] = Field(
        "none", description="Layers that stay at the site: `none`, `batch_norm`, `top` or `all`."
    )
    proximal_mu: float = Field(0, ge=0, description="FedProx's pull towards the global weights.")
    matching: Literal["site", "scan", "none"] = Field(
        "site", description="One grey-level map for each `site`, for each `scan`, or `none`."
    )
    histogram_weighting: Literal["scans", "sites"] = Field(
        "scans", description="The global histogram weights all `scans`, or all `sites`, equally."
    )
    fine_tune_epochs: int = Field(4, ge=0, le=1000, description="Passes at each site after the last round.")
    fine_tune_rate: float = Field(1e-3, gt=0, le=1, description="Peak learning rate of fine-tuning.")

    structures: tuple[StructureName, ...] = Field(
        ("lv", "myocardium"), description="What to segment. A site trains those that it has labels for."
    )
    crop_size: int = Field(96, ge=32, le=256, multiple_of=16, description="Side of the crop, in pixels.")
    spacing_mm: float | None = Field(
        1.6, ge=0.5, le=4, description="Pixel size of the crop. `none`: each scan's own pixels."
    )
    channels: tuple[Width, ...] = Field(
        (16, 32, 64, 128), min_length=3, max_length=5, description="Width of each level of the network."
    )
    batch_size: int = Field(8, ge=2, le=256, description="Slices in a batch.")
    optimiser: Literal["muon", "adam"] = Field(
        "muon", description="`muon` for the hidden convolutions and Adam for the rest, or `adam` for all."
    )
    learning_rate: float = Field(
        1e-2, gt=0, le=1, description="Adam's peak learning rate; Muon's is five times that."
    )
    betas: tuple[Fraction, Fraction] = Field((0.9, 0.99), description="Adam's betas.")
    schedule: Literal["decay", "constant"] = Field(
        "decay", description="The learning rate warms up and then follows a `decay`, or is `constant`."
    )
    augment: bool = Field(True, description="Rotate, flip, zoom and vary the contrast of training slices.")
    test_time_flips: bool = Field(True, description="Average each prediction over mirrored views.")

    @field_validator("sites", "structures", "channels", "betas", mode="before")
    @classmethod
    def _split_list(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
        return value

    @field_validator("sites")
    @classmethod
    def _in_name_order(cls, sites: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(sites)))

    @field_validator("quorum", "patience", "spacing_mm", mode="before")
    @classmethod
    def _read_none(cls, value: Any) -> Any:
        return None if str(value).lower() in ("none", "null") else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.local_layers != "none" and self.workflow != "fedavg":
            raise ValueError("local_layers needs workflow=fedavg.")
        if self.crop_size % 2 ** len(self.channels):
            raise ValueError(
                f"with {len(self.channels)} levels, "
                f"crop_size must be a multiple of {2 ** len(self.channels)}."
            )
        if self.quorum and self.workflow == "centralised":
            raise ValueError("centralised training needs every site, so it takes no quorum.")
        if self.quorum and self.sites and self.quorum > len(self.sites):
            raise ValueError(f"quorum is {self.quorum}, but there are only {len(self.sites)} sites.")
        if self.patience and self.workflow == "incremental":
            raise ValueError("patience would stop the incremental model before it has visited every site.")
        return self

    def changed(self, **values: Any) -> "Settings":
        return Settings.parse({**self.model_dump(), **values}, source="Settings")

    def identity(self) -> dict[str, Any]:
        """The settings that must stay the same for a study to resume."""
        return self.model_dump(mode="json", exclude=_OPERATIONAL)

    def differences(self, identity: dict[str, Any]) -> list[str]:
        """How these settings depart from a stored `identity`, in words."""
        stored = Settings.from_stored(identity).identity()
        return [
            f"{key} was {stored[key]} and is now {value}"
            for key, value in self.identity().items()
            if stored[key] != value
        ]

    @classmethod
    def from_stored(cls, identity: dict[str, Any]) -> "Settings":
        """The settings that a study or a model package recorded, in whichever release."""
        return cls.parse({"structures": ["lv", "myocardium"], **identity}, source="The stored settings")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn KEY=VALUE strings into a mapping for `Settings.changed`."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set expects KEY=VALUE, such as rounds=20, not '{assignment}'.")
        values[key.strip().lower().replace("-", "_")] = value.strip()
    return values
