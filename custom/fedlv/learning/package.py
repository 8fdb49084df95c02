"""A trained model as a folder: model.safetensors and model.json. No pickle is ever loaded."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedlv import __version__
from fedlv.anatomy import Structure, structures_named
from fedlv.checkpoint import Weights
from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes, write_json
from fedlv.learning.crops import Preprocessing
from fedlv.learning.network import ARCHITECTURE, build_network, get_weights
from fedlv.schema import Record
from fedlv.settings import Settings, Width

FORMAT_VERSION = 1


class NetworkDescription(Record):
    architecture: str = Field(ARCHITECTURE, pattern=f"^{ARCHITECTURE}$")
    channels: tuple[Width, ...] = Field(min_length=3, max_length=5)
    test_time_flips: bool


class Description(Record):
    """The content of model.json."""

    format_version: int = FORMAT_VERSION
    network: NetworkDescription
    preprocessing: Preprocessing
    labels: dict[str, int]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Model:
    description: Description
    weights: Weights

    @classmethod
    def trained_with(
        cls,
        settings: Settings,
        weights: Weights,
        preprocessing: Preprocessing,
        *,
        myocardium: bool,
        **origin: Any,
    ) -> "Model":
        """`myocardium` says whether any training label held it; without one, that output means nothing."""
        description = Description(
            network=NetworkDescription(channels=settings.channels, test_time_flips=settings.test_time_flips),
            preprocessing=preprocessing,
            labels={"background": 0, "lv": 1} | ({"myocardium": 2} if myocardium else {}),
            provenance={"fedlv": __version__, **origin, "settings": settings.identity()},
        )
        return cls(description, weights)

    @property
    def knows_myocardium(self) -> bool:
        return "myocardium" in self.description.labels

    @property
    def structures(self) -> tuple[Structure, ...]:
        """Those that it learnt. No other appears in its masks."""
        return structures_named(self.description.labels.keys() - {"background"})

    def checksum(self) -> str:
        return hashlib.sha256(save(self.weights)).hexdigest()

    def save(self, folder: Path) -> None:
        write_bytes(folder / "model.safetensors", save(self.weights))
        write_json(
            folder / "model.json",
            self.description.model_dump(mode="json") | {"weights_sha256": self.checksum()},
        )

    @classmethod
    def load(cls, folder: Path) -> "Model":
        described, stored = folder / "model.json", folder / "model.safetensors"
        if not (described.is_file() and stored.is_file()):
            raise UserError(
                f"{folder}: not a model package. Give a folder with model.json and model.safetensors, "
                "such as RUN/global or RUN/sites/SITE/model."
            )
        fields = read_json(described)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if version != FORMAT_VERSION:
            raise UserError(
                f"{described}: format version {version}, "
                f"but this fedlv reads version {FORMAT_VERSION}. Upgrade fedlv."
            )
        content = stored.read_bytes()
        if fields.pop("weights_sha256", None) != hashlib.sha256(content).hexdigest():
            raise UserError(
                f"{stored}: damaged, or from another package than model.json. Copy the package again."
            )
        description = Description.parse(fields, source=described)
        try:
            weights = load(content)
        except SafetensorError as error:
            raise UserError(f"{stored}: not a safetensors file ({error}). Copy the package again.") from None
        if _shapes(weights) != _shapes(get_weights(build_network(description.network.channels))):
            raise UserError(f"{stored}: does not fit the network in model.json. Copy the package again.")
        return cls(description, weights)


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(values) for name, values in weights.items()}


def preprocessing_for(
    settings: Settings, histogram: list[float] | None, site_histogram: list[float] | None = None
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
            "spacing_mm": settings.spacing_mm,
            "rule": rule,
            "histogram": histogram,
            "site_histogram": site_histogram if rule == "match_site" else None,
        }
    )
