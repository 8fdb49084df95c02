"""A trained model as a folder: model.safetensors and model.json. No pickle is ever loaded."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedlv import __version__
from fedlv.anatomy import BACKGROUND, CAVITY, MYOCARDIUM, STRUCTURES, Structure, structures_named
from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes, write_json
from fedlv.histogram import coarse
from fedlv.learning.architectures import NETWORKS
from fedlv.learning.crops import Preprocessing
from fedlv.learning.rules import Rules
from fedlv.migrations.study_settings import RETIRED_WEIGHTS, stored_description
from fedlv.schema import Record
from fedlv.settings import Settings, Structures, Width
from fedlv.weights import Weights

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 3


class NetworkDescription(Record):
    """`outputs` names the structure of each output after the background's."""

    architecture: Annotated[str, AfterValidator(NETWORKS.require)]
    channels: tuple[Width, ...] = Field(min_length=3, max_length=5)
    outputs: Structures = (CAVITY.name, MYOCARDIUM.name)  # as in every package of format 1
    test_time_flips: bool

    def build(self) -> "nn.Module":
        """The network, not yet holding the package's weights."""
        from fedlv.learning.network import build_network  # the server writes packages, and has no torch

        return build_network(self.architecture, self.channels, len(self.outputs))


class Description(Record):
    """The content of model.json. What format 1 did not state takes the value that it implied."""

    format_version: int = FORMAT_VERSION
    network: NetworkDescription
    preprocessing: Preprocessing
    rules: Rules = Rules()
    labels: dict[str, int]
    provenance: dict[str, Any]

    @model_validator(mode="after")
    def _labels_are_outputs(self) -> Self:
        if not self.labels.items() <= _labels_of(self.network.outputs).items() or "lv" not in self.labels:
            raise ValueError(
                "the labels do not fit the network's outputs and this installation's structures."
            )
        return self

    @property
    def outputs(self) -> tuple[Structure, ...]:
        """The structure of each of the network's outputs, whether or not any site labelled it."""
        return structures_named(self.network.outputs)

    @property
    def learnt(self) -> tuple[Structure, ...]:
        """The outputs that some site labelled."""
        return structures_named(self.labels.keys() & STRUCTURES.keys())

    @property
    def left_ventricle(self) -> tuple[Structure, ...]:
        """The cavity and its wall, as far as they were learnt."""
        return tuple(each for each in self.learnt if each is CAVITY or each.clean_up == "wall")


@dataclass(frozen=True)
class Model:
    """A model package in memory. `retired` are stored weights that nothing uses, but its checksum counts."""

    description: Description
    weights: Weights
    retired: Weights = field(default_factory=dict)

    @classmethod
    def trained_with(
        cls,
        settings: Settings,
        weights: Weights,
        preprocessing: Preprocessing,
        *,
        learnt: Iterable[str],
        **origin: Any,
    ) -> "Model":
        """`learnt` names the structures that some training label held; any other output means nothing."""
        description = Description(
            network=NetworkDescription(
                architecture=settings.network,
                channels=settings.channels,
                outputs=settings.structures,
                test_time_flips=settings.test_time_flips,
            ),
            preprocessing=preprocessing,
            labels=_labels_of(learnt),
            provenance={"fedlv": __version__, **origin, "settings": settings.identity()},
        )
        return cls(description, weights)

    @property
    def structures(self) -> tuple[Structure, ...]:
        """Those that it learnt. No other appears in its masks."""
        return self.description.learnt

    def checksum(self) -> str:
        """The SHA-256 of model.safetensors."""
        return hashlib.sha256(self._stored()).hexdigest()

    def _stored(self) -> bytes:
        return save(self.weights | self.retired)

    def save(self, folder: Path) -> None:
        """Write the two files. Fine histograms and sites' marks, which earlier packages hold, stay out."""
        write_bytes(folder / "model.safetensors", self._stored())
        described: dict[str, Any] = self.description.model_dump(mode="json")
        for key in ("histogram", "site_histogram"):
            if described["preprocessing"][key]:
                described["preprocessing"][key] = coarse(described["preprocessing"][key])
        described["provenance"].pop("cohorts", None)
        described |= {"format_version": FORMAT_VERSION, "weights_sha256": self.checksum()}
        write_json(folder / "model.json", described)

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """Open a package of any format so far. Raises `UserError` unless it is whole and consistent."""
        from fedlv.learning.network import get_weights

        described, stored = folder / "model.json", folder / "model.safetensors"
        if not (described.is_file() and stored.is_file()):
            raise UserError(
                f"{folder}: not a model package. Give a folder with model.json and model.safetensors, "
                "such as RUN/global or RUN/sites/SITE/model."
            )
        fields = read_json(described)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{described}: format version {version}, "
                f"but this fedlv reads versions up to {FORMAT_VERSION}. Upgrade fedlv."
            )
        content = stored.read_bytes()
        if fields.pop("weights_sha256", None) != hashlib.sha256(content).hexdigest():
            raise UserError(
                f"{stored}: damaged, or from another package than model.json. Copy the package again."
            )
        description = Description.parse(stored_description(fields), source=described)
        try:
            weights = load(content)
        except SafetensorError as error:
            raise UserError(f"{stored}: not a safetensors file ({error}). Copy the package again.") from None
        retired = {name: weights.pop(name) for name in [*weights] if name.startswith(RETIRED_WEIGHTS)}
        if _shapes(weights) != _shapes(get_weights(description.network.build())):
            raise UserError(f"{stored}: does not fit the network in model.json. Copy the package again.")
        return cls(description, weights, retired)


def _labels_of(structures: Iterable[str]) -> dict[str, int]:
    return {"background": BACKGROUND} | {each.name: each.value for each in structures_named(structures)}


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(values) for name, values in weights.items()}


def preprocessing_for(
    settings: Settings,
    histogram: list[float] | None,
    site_histogram: list[float] | None = None,
    amplitude: list[list[float]] | None = None,
) -> Preprocessing:
    """A site's own preprocessing or, with no site histogram, the rule for a scan from an unknown scanner."""
    rules = {
        "scan": "match_scan",
        "site": "match_site" if site_histogram else "percentile",
        "none": "percentile",
    }
    rule = rules[settings.matching]
    return Preprocessing.model_validate(
        {
            "crop_size": settings.crop_size,
            "crop_margin": settings.crop_margin,
            "spacing_mm": settings.spacing_mm,
            "rule": rule,
            "histogram": histogram,
            "site_histogram": site_histogram if rule == "match_site" else None,
            "amplitude": amplitude,
        }
    )
