"""Adding fedlv's settings to a startup kit from `nvflare provision`."""

from pathlib import Path
from typing import Any

import yaml

from fedlv.data.config import KIT_FILE, KitConfig
from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes, write_json

ALLOWED_CLASSES = "fedlv.federation."
_ADMIN_RIGHTS = ("submit_job", "clone_job", "manage_job", "download_job", "view", "operate")


def configure_kit(kit: Path, *, state: Path, data: Path | None, allow_code: bool) -> Path:
    """Write local/fedlv.yaml and adjust NVFlare's own settings, keeping whatever else they hold."""
    is_server = (kit / "startup" / "fed_server.json").is_file()
    if not (is_server or (kit / "startup" / "fed_client.json").is_file()):
        raise UserError(
            f"{kit}: not a site's or a server's kit. Give the folder that holds startup/ and local/."
        )
    if " " in str(kit.resolve()):
        raise UserError(f"{kit.resolve()}: NVFlare cannot run jobs from a path with a space. Move the kit.")
    if is_server == (data is not None):
        raise UserError(
            "A server has no data: leave out --data." if is_server else "A site's kit needs --data."
        )
    if data and not data.is_dir():
        raise UserError(f"{data}: no such folder. Give the folder that holds the site's scans.")
    state = state.resolve()
    for folder in filter(None, (kit, data)):
        if state.is_relative_to(folder.resolve()):
            raise UserError(f"The state folder must lie outside {folder}. Choose another --state.")

    path = kit / "local" / KIT_FILE
    config = KitConfig.read(path).model_dump(mode="json", exclude_none=True) if path.exists() else {}
    config |= {"state": str(state)} | ({"data": str(data.resolve())} if data else {})
    state.mkdir(parents=True, exist_ok=True, mode=0o700)
    complete = KitConfig.parse(config, source=path).model_dump(mode="json", exclude_none=True)
    write_bytes(path, yaml.safe_dump(config if is_server else complete).encode())

    resources = _local_settings(kit, "resources.json")
    resources["class_allow_list"] = list(
        dict.fromkeys([*resources.get("class_allow_list", []), ALLOWED_CLASSES])
    )
    if is_server:
        _keep_jobs_in(job_store(state), resources)
    else:
        resources["allow_log_streaming"] = False
    write_json(kit / "local" / "resources.json", resources)
    _restrict_admins(kit, allow_code)
    return path


def _local_settings(kit: Path, name: str) -> Any:
    """NVFlare reads local/NAME if there is one, and otherwise NAME.default."""
    own = kit / "local" / name
    return read_json(own if own.exists() else own.with_name(f"{name}.default"))


def job_store(state: Path) -> Path:
    return state / ".nvflare" / "jobs"


def _keep_jobs_in(store: Path, resources: dict[str, Any]) -> None:
    """A stock server stores jobs under /tmp/nvflare, where other deployments on the host would see them."""
    snapshots = resources["snapshot_persistor"]["args"]["storage"]["args"]
    (jobs,) = (part["args"] for part in resources["components"] if part["id"] == "job_manager")
    if jobs["uri_root"].startswith("/tmp/nvflare/"):
        jobs["uri_root"], snapshots["root_dir"] = str(store), str(store.with_name("snapshots"))


def _restrict_admins(kit: Path, allow_code: bool) -> None:
    """Code in a job could bypass the outbox, and so could the console's `cat` and `ls`."""
    policy = _local_settings(kit, "authorization.json")
    for role, rights in policy["permissions"].items():
        # NVFlare lets a blanket "any" override every single right, so it is spelt out.
        by_right = rights if isinstance(rights, dict) else dict.fromkeys(_ADMIN_RIGHTS, rights)
        code = by_right.get("submit_job", "none") if allow_code else "none"
        policy["permissions"][role] = by_right | {"byoc": code, "shell_commands": "none"}
    write_json(kit / "local" / "authorization.json", policy)
