"""What fedlv changes in NVFlare's own settings in a kit's local/ folder. The rest is kept."""

import os
from pathlib import Path
from typing import Any

from fedlv.files import read_json, write_json
from fedlv.hospital.folders import JOB_STORE
from fedlv.launch.bundle import server_classes, site_classes

_ADMIN_RIGHTS = ("submit_job", "clone_job", "manage_job", "download_job", "view", "operate")
# Each is named, since a right of its own overrides its category's.
_DENIED_RIGHTS = (
    *("shell_commands", "cat", "grep", "head", "ls", "pwd", "tail"),
    *("report_env", "configure_site_log", "configure_job_log", "app_command"),
)
# NVFlare's scheduler gives a job up after ten tries, in 43 minutes. This tries every minute for three days.
# Whole numbers, since it doubles the interval at each try, which would overflow a float.
_SCHEDULING = {"min_schedule_interval": 2, "max_schedule_interval": 60, "max_schedule_count": 3 * 24 * 60}
_REQUEST_SECONDS = 120  # before a request that a broken link swallowed is repeated; NVFlare waits 300
_STOCK_STORAGE = "/tmp/nvflare/"  # where other deployments on the host would see the jobs


def restrict_site(kit: Path, *, allow_code: bool) -> None:
    """Let a site run fedlv's executor alone. Its privacy.json is its own, and needs no allow-list."""
    resources = _local_settings(kit, "resources.json") | {"allow_log_streaming": False}
    resources.setdefault("client", {}).setdefault("communication_timeout", _REQUEST_SECONDS)
    gate = {"id": "app_deployer", "path": "fedlv.launch.gates.SiteGate", "args": {"allow_code": allow_code}}
    _restrict(kit, resources, site_classes(), gate, allow_code)


def restrict_server(kit: Path, state: Path, *, allow_code: bool) -> None:
    """Let the server run fedlv's controller alone, wait for absent sites, and keep its jobs in `state`."""
    resources = _local_settings(kit, "resources.json")
    _arguments(resources, "job_scheduler").update(_SCHEDULING)
    jobs, store = _arguments(resources, "job_manager"), state / JOB_STORE
    if jobs["uri_root"].startswith(_STOCK_STORAGE) or jobs["uri_root"].endswith(f"/{JOB_STORE}"):
        snapshots = resources["snapshot_persistor"]["args"]["storage"]["args"]
        jobs["uri_root"], snapshots["root_dir"] = str(store), str(store.with_name("snapshots"))
    gate = {"id": "fedlv_gate", "path": "fedlv.launch.gates.ServerGate"}
    _restrict(kit, resources, server_classes(), gate, allow_code)


def honour_https_proxy() -> None:
    """gRPC reads the proxy's variables in lower case only."""
    for name in ("HTTPS_PROXY", "NO_PROXY"):
        if name in os.environ:
            os.environ.setdefault(name.lower(), os.environ[name])


def job_store_of(kit: Path) -> Path:
    """Where this server keeps its jobs and their downloads."""
    return Path(_arguments(_local_settings(kit, "resources.json"), "job_manager")["uri_root"])


def _local_settings(kit: Path, name: str) -> Any:
    """NVFlare reads local/NAME if there is one, and otherwise NAME.default."""
    own = kit / "local" / name
    return read_json(own if own.exists() else own.with_name(f"{name}.default"))


def _arguments(resources: dict[str, Any], component: str) -> dict[str, Any]:
    (found,) = (part for part in resources["components"] if part["id"] == component)
    return found.setdefault("args", {})


def _restrict(
    kit: Path, resources: dict[str, Any], classes: list[str], gate: dict[str, Any], allow_code: bool
) -> None:
    # NVFlare calls any name under a listed prefix with a job's arguments, so the list is replaced whole.
    resources |= {"class_allow_list": classes, "class_list_enforcement_mode": "enforce"}
    resources["components"] = [*(part for part in resources["components"] if part["id"] != gate["id"]), gate]
    write_json(kit / "local" / "resources.json", resources)
    policy = _local_settings(kit, "authorization.json")
    policy["permissions"] = {
        role: _restricted(rights, allow_code) for role, rights in policy["permissions"].items()
    }
    write_json(kit / "local" / "authorization.json", policy)


def _restricted(rights: Any, allow_code: bool) -> dict[str, Any]:
    """Code in a job could bypass the outbox, and so could the console's `cat` and `ls`."""
    named = dict(rights) if isinstance(rights, dict) else {"*": rights}
    if blanket := named.pop("*", None):  # it would override every single right, so it is spelt out
        named = dict.fromkeys(_ADMIN_RIGHTS, blanket)
    # These two are in no category. One gives NVFlare's version; the other, logs that a download holds too.
    named.setdefault("report_version", named.get("operate", "none"))
    named.setdefault("get_job_log", named.get("download_job", "none"))
    code = named.get("submit_job", "none") if allow_code else "none"
    return named | dict.fromkeys(_DENIED_RIGHTS, "none") | {"byoc": code}
