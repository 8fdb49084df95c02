"""Components that `fedlv kit` adds to a kit, for what NVFlare's class allow-list does not cover.

Before it looks at any class, NVFlare parses a job's configuration. In HOCON that can include any file or
address, and in any format it can quote the environment; the errors then go to whoever submitted the job.
"""

import json
from io import BytesIO
from pathlib import PurePosixPath
from typing import Annotated, Any
from zipfile import ZipFile

from nvflare.apis.fl_context import FLContext
from nvflare.apis.workspace import Workspace
from nvflare.fuel.utils.config import ConfigFormat
from nvflare.fuel.utils.config_factory import ConfigFactory
from nvflare.private.defs import InfoCollectorTopic, SysCommandTopic, TrainingTopic
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors
from nvflare.private.fed.utils.app_deployer import AppDeployer
from pydantic import BaseModel, ConfigDict, Field, StrictFloat

from fedlv.launch.bundle import CLIENT_CONFIG, SERVER_CONFIG, site_classes
from fedlv.study.warm_start import START_FOLDER

_APP_FOLDERS = {".", "config", START_FOLDER}
_APP_FILES = {
    *(f"config/{name}" for name in (CLIENT_CONFIG, SERVER_CONFIG)),
    *(f"{START_FOLDER}/{name}" for name in ("model.json", "model.safetensors")),
}
# These answer with a site's files, paths or error messages, or change what it logs.
_REVEALING_REQUESTS = {
    SysCommandTopic.SHELL,
    SysCommandTopic.REPORT_ENV,
    SysCommandTopic.CONFIGURE_SITE_LOG,
    TrainingTopic.CONFIGURE_JOB_LOG,
    InfoCollectorTopic.SHOW_ERRORS,
}


class _Executor(BaseModel, extra="forbid"):
    path: str
    args: dict[str, Any] = Field({}, max_length=0)


class _Assignment(BaseModel, extra="forbid"):
    tasks: list[Annotated[str, Field(pattern=r"^[\w*]+$")]]
    executor: _Executor


class _ClientConfig(BaseModel):
    """Executors without arguments, and NVFlare's numeric options. Its own export adds empty lists."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, StrictFloat | Annotated[list[Any], Field(max_length=0)]]

    executors: list[_Assignment]


def refusal(app: bytes, *, allow_code: bool) -> str | None:
    """Why a site will not take this zipped app, in words that say nothing of the site."""
    with ZipFile(BytesIO(app)) as archive:
        entries = [PurePosixPath(name) for name in archive.namelist()]
        if any(entry.parts[:1] == ("custom",) for entry in entries):
            return None if allow_code else "it carries code; build it with --no-code"
        if len(set(entries)) < len(entries):  # the one that is checked might not be the one that is unpacked
            return "it holds one file twice"
        for entry in entries:
            # The console's signatures, and what a file manager leaves.
            hidden = entry.name.startswith(".") and entry.name != ".." and str(entry.parent) in _APP_FOLDERS
            if str(entry) not in _APP_FILES | _APP_FOLDERS and not hidden:
                return f"it holds {entry}, which is no part of a fedlv job"
        try:
            config = _ClientConfig.model_validate(json.loads(archive.read(f"config/{CLIENT_CONFIG}")))
        except (KeyError, ValueError):
            return f"its {CLIENT_CONFIG} must name fedlv's executor and nothing else"
    foreign = {each.executor.path for each in config.executors} - set(site_classes())
    return f"it names {min(foreign)}, which is not fedlv's executor" if foreign else None


class SiteGate(AppDeployer):
    """Takes fedlv's jobs and no others, and leaves the site unable to answer requests that reveal it."""

    def __init__(self, allow_code: bool = False) -> None:
        self._allow_code = allow_code
        # A site checks authorization.json only where the server's request asks it to.
        processors = ClientRequestProcessors.request_processors
        processors[:] = [each for each in processors if _REVEALING_REQUESTS.isdisjoint(each.get_topics())]

    def deploy(
        self,
        workspace: Workspace,
        job_id: str,
        job_meta: dict[str, Any],
        app_name: str,
        app_data: bytes,
        fl_ctx: FLContext,
    ) -> str:
        """Unpack the app as NVFlare would, or return the reason for refusing it."""
        if reason := refusal(app_data, allow_code=self._allow_code):
            return f"this site refuses the job: {reason}"
        return super().deploy(workspace, job_id, job_meta, app_name, app_data, fl_ctx)


class ServerGate:
    """Reads every job as JSON, so that none can include a file of a hospital that hosts the server."""

    def __init__(self) -> None:
        # NVFlare parses a job's meta before any hook sees it, and has no setting for the formats.
        json_loader = ConfigFactory.get_config_loader(ConfigFormat.JSON)
        ConfigFactory._fmt2Loader.update(dict.fromkeys(ConfigFormat, json_loader))
