"""A job as the user asked for it: with their settings, and perhaps an earlier model to start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedlv.errors import UserError
from fedlv.launch.bundle import job_overrides, job_settings
from fedlv.learning.package import Model
from fedlv.settings import Settings, parse_assignments


@dataclass(frozen=True)
class JobRequest:
    """`inherit` names the settings that only the job chose. A study under way keeps its own for those."""

    settings: Settings
    start: Model | None
    inherit: frozenset[str]

    @classmethod
    def of(cls, job: str, assignments: list[str], start_from: Path | None = None) -> "JobRequest":
        """From the command line's --job, --set and --start-from."""
        overrides = parse_assignments(assignments)
        start = Model.load(start_from) if start_from else None
        if start:
            overrides = _starting_from(start, job, overrides)
        settings = job_settings(job, overrides)
        if settings.start_from and not start:
            raise UserError("start_from is not set by hand. Give the model's folder with --start-from.")
        # The job's name is how a stored study is known to be this job's, whatever the job has become.
        inherit = job_overrides(job).keys() - overrides.keys() if settings.study == job else set()
        return cls(settings, start, frozenset(inherit))


def _starting_from(model: Model, job: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """The user's `overrides`, with what the model's weights depend on. Structures can be added to its own."""
    network, preprocessing = model.description.network, model.description.preprocessing
    fixed = {
        "start_from": model.checksum(),
        "split_seed": Settings.from_stored(model.description.provenance.get("settings")).split_seed,
        "network": network.architecture,
        "channels": network.channels,
        **preprocessing.model_dump(include={"crop_size", "crop_margin", "spacing_mm"}),
    }
    asked = job_settings(job, fixed | overrides)
    if conflicts := [key for key, value in fixed.items() if getattr(asked, key) != value]:
        needed = ", ".join(f"{key}={fixed[key]}" for key in conflicts)
        raise UserError(f"The model that the study starts from needs {needed}. Leave that out of --set.")
    if "structures" in overrides and not set(network.outputs) <= set(asked.structures):
        raise UserError(f"The model has the structures {', '.join(network.outputs)}. Keep them.")
    return overrides | fixed | {"structures": sorted({*asked.structures, *network.outputs})}
