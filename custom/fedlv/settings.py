"""Every setting of a job. docs/settings.md is checked against these definitions."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from fedlv.anatomy import CAVITY, StructureName, structures_named
from fedlv.errors import UserError
from fedlv.migrations.study_settings import RETIRED_SETTINGS, stored_settings, with_method
from fedlv.schema import Record

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=4, le=512)]

# These decide who is waited for, not what is learnt, so they may change when a study resumes.
_OPERATIONAL = {"quorum", "site_timeout"}


def _in_mask_order(names: tuple[str, ...]) -> tuple[str, ...]:
    structures = structures_named(set(names))
    if CAVITY not in structures:
        raise ValueError(f"the heart is found by its cavity, so '{CAVITY.name}' must be among them.")
    if len({each.value for each in structures} & set(range(1, 256))) < len(structures):
        raise ValueError("each structure needs a mask value of its own, from 1 to 255.")
    return tuple(each.name for each in structures)


Structures = Annotated[tuple[StructureName, ...], AfterValidator(_in_mask_order)]


class Settings(Record):
    """A study's settings. `model_fields_set` holds those that the job or the user chose."""

    study: Name = Field("study", description="Names the state folder in a deployment.")
    sites: tuple[Name, ...] = Field((), description="The sites expected. Empty: all that are connected.")
    quorum: int | None = Field(
        None, ge=1, description="Go on while this many sites answer. `none`: all must."
    )
    site_timeout: float = Field(
        120, ge=5, le=86_400, description="Seconds without a sign of life before a site counts as dead."
    )

    aggregation: Literal["masked", "plain"] = Field(
        "masked",
        description="`masked`: the server learns only the sum of the sites' updates. `plain`: it sees each.",
    )

    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the first weights, batch order and augmentation.")
    split_seed: int = Field(0, ge=0, lt=2**32, description="Seeds each site's split into subsets.")
    start_from: str | None = Field(
        None,
        pattern="^[0-9a-f]{64}$",
        description="The checksum of the model that the study starts from. `--start-from` sets it.",
    )
    rounds: int = Field(
        150, ge=1, le=10_000, description="Rounds; each is at most one pass over every site's data."
    )
    patience: int | None = Field(
        None, ge=1, description="Stop after this many rounds with no better validation Dice."
    )

    method: Name = Field("own-contours", description="The training method, by [name](#methods).")
    proximal_mu: float = Field(
        0, ge=0, description="FedProx's pull towards the global weights, under any method."
    )
    matching: Literal["site", "scan", "none"] = Field(
        "site", description="One grey-level map for each `site`, for each `scan`, or `none`."
    )
    histogram_weighting: Literal["scans", "sites"] = Field(
        "scans", description="The global histogram weights all `scans`, or all `sites`, equally."
    )
    fine_tune_epochs: int = Field(4, ge=0, le=1000, description="Passes at each site after the last round.")
    fine_tune_rate: float = Field(2e-3, gt=0, le=1, description="Peak learning rate of fine-tuning.")

    structures: Structures = Field(
        ("lv", "myocardium", "rv"), description="What to segment. A site trains those that it has labels for."
    )
    crop_size: int = Field(96, ge=32, le=256, multiple_of=16, description="Side of the crop, in pixels.")
    crop_margin: int = Field(
        16, ge=0, le=64, multiple_of=8, description="How far past the crop, in pixels, a view may widen."
    )
    spacing_mm: float | None = Field(
        1.4, ge=0.5, le=4, description="Pixel size of the crop. `none`: each scan's own pixels."
    )
    network: Name = Field("packed-dynunet", description="`packed-dynunet`, or MONAI's residual `unet`.")
    output_init: Literal["small", "large"] = Field(
        "small", description="The output layer's first weights. A `learning_rate` near 1e-4 needs `large`."
    )
    channels: tuple[Width, ...] = Field(
        (32, 48, 64, 96), min_length=3, max_length=5, description="Width of each level of the network."
    )
    batch_size: int = Field(12, ge=2, le=256, description="Slices in a batch.")
    optimiser: Literal["muon", "adam"] = Field(
        "muon", description="`muon` for the hidden convolutions and Adam for the rest, or `adam` for all."
    )
    learning_rate: float = Field(
        1e-2, gt=0, le=1, description="Adam's peak learning rate; Muon's is five times that."
    )
    muon_momentum: Fraction = Field(0.6, description="The momentum of Muon's steps.")
    weight_decay: float = Field(
        0.02,
        ge=0,
        le=0.2,
        description="Each Muon step shrinks the weights by this share of its rate.",
    )
    betas: tuple[Fraction, Fraction] = Field((0.9, 0.99), description="Adam's betas.")
    schedule: Literal["decay", "linear", "constant"] = Field(
        "decay", description="The rate warms up and has a cosine `decay` or a `linear` one, or is `constant`."
    )
    augment: bool = Field(True, description="Rotate, flip, zoom and vary the contrast of training slices.")
    zoom_out: float = Field(
        1.8,
        ge=1,
        le=2,
        description="With `augment`, some crops show up to this many times more of the chest.",
    )
    pinched_share: float = Field(
        0.15, ge=0, le=1, description="With `augment`, this share of crops shows a smaller, flatter cavity."
    )
    test_time_flips: bool = Field(
        True, description="Average each prediction over mirrored views, near and far."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_retired(cls, given: Any) -> Any:
        if isinstance(given, dict) and (retired := [key for key in RETIRED_SETTINGS if key in given]):
            method = with_method({key: str(given[key]) for key in retired}).get("method", "fedavg")
            raise ValueError(f"'{retired[0]}' is no longer a setting. Set method={method} instead.")
        return given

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

    @field_validator("quorum", "start_from", "patience", "spacing_mm", mode="before")
    @classmethod
    def _read_none(cls, value: Any) -> Any:
        return None if str(value).lower() in ("none", "null") else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        multiple = 2 ** len(self.channels)
        if self.crop_size % multiple or 2 * self.crop_margin % multiple:
            raise ValueError(
                f"with {len(self.channels)} levels, "
                f"crop_size must be a multiple of {multiple}, and crop_margin of {multiple // 2}."
            )
        if self.quorum and self.sites and self.quorum > len(self.sites):
            raise ValueError(f"quorum is {self.quorum}, but there are only {len(self.sites)} sites.")
        return self

    @classmethod
    def from_stored(cls, identity: Any, *, source: object = "The stored settings") -> "Settings":
        """The settings that a study or a model package recorded, in whichever release."""
        if isinstance(identity, dict):
            identity = stored_settings(identity)
        return cls.parse(identity, source=source)

    def chosen(self) -> dict[str, Any]:
        """The settings that were given. The others follow the defaults, or the study that they resume."""
        return self.model_dump(mode="json", exclude_unset=True)

    def changed(self, **values: Any) -> "Settings":
        """A copy in which `values` are chosen too."""
        return Settings.parse({**self.chosen(), **values}, source="Settings")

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

    def resuming(self, identity: dict[str, Any], chosen_then: Iterable[str]) -> "Settings":
        """These settings, with a stored study's own values wherever nobody chose one, then or now."""
        stored, chosen = Settings.from_stored(identity).identity(), {*chosen_then, *self.model_fields_set}
        return self.changed(**{key: value for key, value in stored.items() if key not in chosen})


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn KEY=VALUE strings into a mapping for `Settings.changed`."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set expects KEY=VALUE, such as rounds=20, not '{assignment}'.")
        values[key.strip().lower().replace("-", "_")] = value.strip()
    return values
