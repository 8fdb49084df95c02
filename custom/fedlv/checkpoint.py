"""Checkpoints: named groups of arrays and a JSON record, in one file that is replaced atomically."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedlv.errors import UserError
from fedlv.files import write_bytes

FORMAT_VERSION = 1
Weights = dict[str, np.ndarray]


def save_checkpoint(path: Path, groups: Mapping[str, Weights], record: Any) -> None:
    """`record` is anything that JSON can hold."""
    arrays = {f"{group}/{name}": values for group, named in groups.items() for name, values in named.items()}
    write_bytes(path, save(arrays, {"format_version": str(FORMAT_VERSION), "record": json.dumps(record)}))


def load_checkpoint(path: Path) -> tuple[dict[str, Weights], Any]:
    """A group that was saved empty reads back as empty."""
    groups: dict[str, Weights] = defaultdict(dict)
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            for key in file.keys():  # noqa: SIM118  (not a dict)
                group, name = key.split("/")
                groups[group][name] = file.get_tensor(key)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or start a new study.") from None
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise UserError(f"{path} has format version {metadata.get('format_version')}. Upgrade fedlv.")
    return groups, json.loads(metadata["record"])
