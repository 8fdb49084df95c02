"""Starting a study from an earlier model package."""

import hashlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from fedlv.errors import UserError
from fedlv.files import read_json
from fedlv.learning.package import Description, Model
from fedlv.settings import Settings
from fedlv.weights import Weights

START_FOLDER = "config/start"  # in an app: the model package that a study starts from


def read_start(folder: Path | None, settings: Settings) -> Model:
    """The package that `start_from` names. `Model.load` would need torch to check it against its network."""
    stored = folder / "model.safetensors" if folder else None
    if not (folder and stored and stored.is_file()):
        raise UserError("The job lacks the model that it starts from. Build it again with --start-from.")
    content, fields = stored.read_bytes(), read_json(folder / "model.json")
    if not hashlib.sha256(content).hexdigest() == fields.pop("weights_sha256", None) == settings.start_from:
        raise UserError("The model in the job is not the one that start_from names. Build the job again.")
    return Model(Description.parse(fields, source="The model that the study starts from"), load(content))


def continued(start: Model, first: Weights, settings: Settings) -> Weights:
    """The `first` weights of a new network, replaced by the `start` model's wherever it has them.

    An axis that has grown gives each class an equal stretch, and those of added structures stay new.
    """
    then, now = ["background", *start.description.network.outputs], ["background", *settings.structures]
    if not set(then) <= set(now):
        raise UserError(
            f"The model that the study starts from has the structures {', '.join(then[1:])}. Keep them."
        )
    weights = {}
    for name, fresh in first.items():
        earlier = start.weights.get(name, np.empty(0))
        if earlier.ndim != fresh.ndim:
            raise UserError("The model that the study starts from has another network.")
        places = []
        for old, new in zip(earlier.shape, fresh.shape, strict=True):
            if old != new and old * len(now) != new * len(then):
                raise UserError("The model that the study starts from has other channels.")
            by_class = np.arange(new).reshape(len(now), -1) if old != new else None
            places.append(
                np.arange(new) if by_class is None else by_class[[now.index(each) for each in then]].ravel()
            )
        weights[name] = fresh.copy()
        weights[name][np.ix_(*places)] = earlier
    return weights
