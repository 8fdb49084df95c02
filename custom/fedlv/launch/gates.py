"""Components that `fedlv kit` adds to a kit, for what NVFlare's class allow-list does not cover.

Before it looks at any class, NVFlare parses a job's configuration. In HOCON that can include any file or
address, and in any format it can quote the environment; the errors then go to whoever submitted the job.

They rest on NVFlare's private parts, so a kit starts only with the release that they were made for.
"""

import json
import os
import re
from io import BytesIO
from pathlib import PurePosixPath
from typing import Annotated, Any
from zipfile import ZipFile

import nvflare
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import SystemComponents
from nvflare.apis.fl_context import FLContext
from nvflare.apis.fl_exception import UnsafeComponentError
from nvflare.apis.job_def import RunStatus
from nvflare.apis.workspace import Workspace
from nvflare.fuel.utils.config import ConfigFormat
from nvflare.fuel.utils.config_factory import ConfigFactory
from nvflare.private.defs import InfoCollectorTopic, SysCommandTopic, TrainingTopic
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors
from nvflare.private.fed.utils.app_deployer import AppDeployer
from pydantic import BaseModel, ConfigDict, Field, StrictFloat

from fedlv.launch.bundle import CLIENT_CONFIG, SERVER_CONFIG, site_classes
from fedlv.launch.kit import honour_https_proxy
from fedlv.study.warm_start import START_FOLDER

NVFLARE_RELEASE = "2.9.0"
_REMEDY = f"Install nvflare=={NVFLARE_RELEASE}, and run 'fedlv kit' again."
_JOB_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_APP_FOLDERS = {".", "config", START_FOLDER}
_APP_FILES = {
    *(f"config/{name}" for name in (CLIENT_CONFIG, SERVER_CONFIG)),
    *(f"{START_FOLDER}/{name}" for name in ("model.json", "model.safetensors")),
}
# These answer with a site's files, paths or error messages, change what it logs, or delete a folder.
_REVEALING_REQUESTS = {
    TrainingTopic.DELETE_RUN,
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


class SiteGate(FLComponent, AppDeployer):
    """Takes fedlv's jobs and no others, and leaves the site unable to answer requests that reveal it."""

    def __init__(self, allow_code: bool = False) -> None:
        super().__init__()
        _require_known_release()
        honour_https_proxy()
        self._allow_code = allow_code
        # A site checks authorization.json only where the server's request asks it to.
        processors = ClientRequestProcessors.request_processors
        processors[:] = [each for each in processors if _REVEALING_REQUESTS.isdisjoint(each.get_topics())]

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        """Stop the kit unless jobs do come through this gate, and those requests have no handler."""
        engine = fl_ctx.get_engine()
        if (
            event_type == EventType.SYSTEM_BOOTSTRAP
            and engine.get_component(SystemComponents.APP_DEPLOYER) is not self
        ):
            raise UnsafeComponentError(f"Jobs would bypass fedlv's checks. {_REMEDY}")
        if (
            event_type == EventType.SYSTEM_START
            and _REVEALING_REQUESTS & engine.admin_agent.processors.keys()
        ):
            self.logger.critical(f"The server could read this site's files. {_REMEDY}")
            os._exit(1)  # by now NVFlare would only log an exception, and go on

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
        if not _JOB_ID.fullmatch(str(job_id)):  # NVFlare first deletes the kit's folder of that name
            return "this site refuses the job: its id is no UUID"
        if reason := refusal(app_data, allow_code=self._allow_code):
            return f"this site refuses the job: {reason}"
        try:
            return super().deploy(workspace, job_id, job_meta, app_name, app_data, fl_ctx)
        except Exception:  # its words, with the kit's path, would go to the server
            self.logger.exception("The job could not be unpacked.")
            return "this site could not unpack the job; its log.txt says why"


class ServerGate(FLComponent):
    """Reads every job as JSON, so that none can include a file of a hospital that hosts the server."""

    def __init__(self) -> None:
        super().__init__()
        _require_known_release()
        # Otherwise a finished job waits 15 minutes for word from a site that has vanished.
        os.environ.setdefault("NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT", "30")
        # NVFlare parses a job's meta before any hook sees it, and has no setting for the formats.
        json_loader = ConfigFactory.get_config_loader(ConfigFormat.JSON)
        ConfigFactory._fmt2Loader.update(dict.fromkeys(ConfigFormat, json_loader))

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        """At the start, check that this took hold, and end the jobs that a restart cut off."""
        if event_type != EventType.SYSTEM_BOOTSTRAP:
            return
        if {ConfigFactory.get_config_loader(each).get_format() for each in ConfigFormat} != {
            ConfigFormat.JSON
        }:
            raise UnsafeComponentError(f"A job could include this machine's files. {_REMEDY}")
        # NVFlare would leave them RUNNING for ever, and refuse to abort or delete them.
        jobs = fl_ctx.get_engine().get_component(SystemComponents.JOB_MANAGER)
        for job in jobs.get_jobs_by_status([RunStatus.RUNNING, RunStatus.DISPATCHED], fl_ctx):
            jobs.set_status(job.job_id, RunStatus.ABANDONED, fl_ctx)


def _require_known_release() -> None:
    if nvflare.__version__ != NVFLARE_RELEASE:
        raise UnsafeComponentError(f"fedlv cannot guard NVFlare {nvflare.__version__}. {_REMEDY}")
