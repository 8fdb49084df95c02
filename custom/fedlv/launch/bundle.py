"""The bundle's job definitions, and staging one as a job for the stock NVFlare tools."""

import shutil
from pathlib import Path
from typing import Any

import fedlv
from fedlv.errors import UserError, suggest
from fedlv.files import read_json, write_json
from fedlv.settings import Settings

_PACKAGE = Path(fedlv.__file__).parent
# A wheel carries the bundle's files inside the package; a checkout has them at its top.
BUNDLE = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parent.parent
_SERVER_CONFIG, _CLIENT_CONFIG = "config_fed_server.json", "config_fed_client.json"


def job_names() -> list[str]:
    return sorted(path.parent.name for path in (BUNDLE / "jobs").glob(f"*/{_SERVER_CONFIG}"))


def _definition(job: str) -> Path:
    if job not in job_names():
        raise UserError(f"There is no job '{job}'. {suggest(job, job_names())}")
    return BUNDLE / "jobs" / job


def job_overrides(job: str) -> dict[str, Any]:
    """The settings in which a job departs from the defaults."""
    (workflow,) = read_json(_definition(job) / _SERVER_CONFIG)["workflows"]
    return workflow["args"]["settings"]


def job_settings(job: str, overrides: dict[str, Any] | None = None) -> Settings:
    return Settings.parse({"study": job, **job_overrides(job), **(overrides or {})}, source="Settings")


def stage_job(job: str, settings: Settings, folder: Path, *, with_code: bool = True) -> None:
    """Write meta.json and one app into `folder`, replacing any earlier app."""
    app = folder / "app"
    shutil.rmtree(app, ignore_errors=True)
    server = read_json(_definition(job) / _SERVER_CONFIG)
    server["workflows"][0]["args"]["settings"] = settings.model_dump(mode="json")
    write_json(app / "config" / _SERVER_CONFIG, server)
    shutil.copyfile(_definition(job) / _CLIENT_CONFIG, app / "config" / _CLIENT_CONFIG)
    if with_code:
        for source in _PACKAGE.rglob("*.py"):
            target = app / "custom" / "fedlv" / source.relative_to(_PACKAGE)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    meta = read_json(BUNDLE / "meta.json") | {"name": f"fedlv-{settings.study}"}
    write_json(folder / "meta.json", meta | {"min_clients": settings.quorum or len(settings.sites) or 1})
