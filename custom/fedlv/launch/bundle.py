"""The bundle's job definitions, a job as the user asked for it, and staging one for NVFlare's own tools."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import fedlv
from fedlv.errors import UserError, suggest
from fedlv.files import read_json, write_json
from fedlv.hospital.approval import Terms
from fedlv.learning.package import Model
from fedlv.methods import method_for
from fedlv.migrations.study_settings import stored_job
from fedlv.settings import Settings, parse_assignments
from fedlv.study.warm_start import START_FOLDER

_PACKAGE = Path(fedlv.__file__).parent
# A wheel carries the bundle's files inside the package; a checkout has them at its top.
BUNDLE = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parent.parent
SERVER_CONFIG, CLIENT_CONFIG = "config_fed_server.json", "config_fed_client.json"
_READINESS_CHECK = "fedlv.federation.readiness.ReadinessCheck"
_GRACE_MARGIN_SECONDS = 300  # more than the time that the server allows a site for starting up


def job_names() -> list[str]:
    """The jobs in the bundle."""
    return sorted(path.parent.name for path in (BUNDLE / "jobs").glob(f"*/{SERVER_CONFIG}"))


def _definition(job: str) -> Path:
    if job not in job_names():
        raise UserError(f"There is no job '{job}'. {suggest(job, job_names())}")
    return BUNDLE / "jobs" / job


def job_overrides(job: str) -> dict[str, Any]:
    """The settings in which a job departs from the defaults."""
    (workflow,) = read_json(_definition(job) / SERVER_CONFIG)["workflows"]
    return workflow["args"]["settings"]


def job_settings(job: str, overrides: dict[str, Any] | None = None) -> Settings:
    """A job's settings with the user's changes. By default the study has the job's name."""
    settings = Settings.parse({"study": job, **job_overrides(job), **(overrides or {})}, source="Settings")
    return method_for(settings).settings


def site_classes() -> list[str]:
    """The import path of every class that the bundle's jobs load at a site."""
    configs = (client_config(job) for job in job_names())
    return sorted({entry["executor"]["path"] for config in configs for entry in config["executors"]})


def server_classes() -> list[str]:
    """The import path of every class that the bundle's jobs, and `fedlv ready`, load on the server."""
    configs = (read_json(_definition(job) / SERVER_CONFIG) for job in job_names())
    parts = (part for config in configs for part in config["components"] + config["workflows"])
    return sorted({_READINESS_CHECK, *(part["path"] for part in parts)})


def client_config(job: str) -> dict[str, Any]:
    """The content of a job's config_fed_client.json."""
    return read_json(_definition(job) / CLIENT_CONFIG)


def server_config(job: str, settings: Settings) -> dict[str, Any]:
    """The content of a job's config_fed_server.json, with the settings that the job and the user chose."""
    config = read_json(_definition(job) / SERVER_CONFIG)
    config["workflows"][0]["args"]["settings"] = settings.chosen()
    # NVFlare gives a site up this long after it has missed it, which must never be before we do.
    return config | {"dead_client_grace_period": settings.site_timeout + _GRACE_MARGIN_SECONDS}


def job_meta(settings: Settings) -> dict[str, Any]:
    """The content of meta.json: a job goes to the named sites alone, and waits for all or for the quorum."""
    meta = read_json(BUNDLE / "meta.json")
    meta |= {"name": f"fedlv-{settings.study}", "min_clients": settings.quorum or len(settings.sites) or 1}
    if settings.sites:
        meta["deploy_map"] = {"app": ["server", *settings.sites]}
        if not settings.quorum:  # NVFlare ends a job that loses a mandatory site
            meta["mandatory_clients"] = list(settings.sites)
    return meta


def source_files() -> dict[Path, Path]:
    """Each file of fedlv's code, by its place in a job's custom/ folder."""
    return {path.relative_to(_PACKAGE.parent): path for path in sorted(_PACKAGE.rglob("*.py"))}


def stage_job(
    job: str, settings: Settings, folder: Path, *, with_code: bool = True, start: Model | None = None
) -> None:
    """Write meta.json and one app into `folder`, replacing any earlier app. `start` goes with it."""
    app = folder / "app"
    shutil.rmtree(app, ignore_errors=True)
    write_json(app / "config" / SERVER_CONFIG, server_config(job, settings))
    write_json(app / "config" / CLIENT_CONFIG, client_config(job))
    if start:
        _weights_alone(start).save(app / START_FOLDER)
    if with_code:
        for place, source in source_files().items():
            (app / "custom" / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, app / "custom" / place)
    write_json(folder / "meta.json", job_meta(settings))


def _weights_alone(model: Model) -> Model:
    """A study makes its own preprocessing, so nothing that describes earlier scans travels with the job."""
    bare = {"rule": "percentile", "histogram": None, "site_histogram": None, "amplitude": None}
    preprocessing = model.description.preprocessing.model_copy(update=bare)
    return replace(model, description=model.description.model_copy(update={"preprocessing": preprocessing}))


def stage_readiness_check(terms: Terms, connected: list[str], folder: Path) -> None:
    """Write a job that only asks the `connected` sites whether they are ready for the study."""
    settings = terms.settings
    stage_job("personalized", settings, folder, with_code=False)
    workflow = {"id": "fedlv", "path": _READINESS_CHECK, "args": {"settings": settings.chosen()}}
    server = server_config("personalized", settings) | {"components": [], "workflows": [workflow]}
    write_json(folder / "app" / "config" / SERVER_CONFIG, server)
    meta = job_meta(Settings(study="readiness", sites=tuple(connected), quorum=1))
    write_json(folder / "meta.json", meta | ({"scope": terms.scope} if terms.scope else {}))


def staged_terms(folder: Path) -> Terms:
    """The terms of a job that `fedlv build` staged, which must name its sites."""
    config = folder / "app" / "config" / SERVER_CONFIG
    try:
        values = read_json(config)["workflows"][0]["args"]["settings"]
        scope = str(read_json(folder / "meta.json").get("scope") or "")
    except (AttributeError, FileNotFoundError, NotADirectoryError, LookupError, TypeError):
        raise UserError(f"{folder}: not a fedlv job. Give a folder from 'fedlv build'.") from None
    settings = method_for(Settings.parse(stored_job(values), source=config)).settings
    if not settings.sites:
        raise UserError(f"{folder}: the job names no sites. Build it again with --set sites=A,B.")
    return Terms(settings, scope)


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
