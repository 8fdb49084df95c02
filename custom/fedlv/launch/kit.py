"""Adding fedlv's settings to a startup kit from `nvflare package` or `nvflare provision`.

Of NVFlare's own settings in the kit's local/ folder, those that fedlv does not restrict are kept.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from fedlv.data.config import KIT_FILE, KitConfig, Limits
from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes, write_json
from fedlv.hospital.credentials import Credentials, fingerprint
from fedlv.hospital.ownership import (
    JOB_STORE,
    SERVER,
    claim_state,
    overlap,
    owner_of,
    require_own_folders,
    scan_folders,
)
from fedlv.launch.bundle import server_classes, site_classes
from fedlv.migrations.state_folders import clean_downloads, holdings, move_holdings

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


@dataclass(frozen=True)
class Kit:
    """A site's or the server's startup kit."""

    root: Path

    @property
    def party(self) -> str:
        """The site's name, or SERVER."""
        if (self.root / "startup" / "fed_server.json").is_file():
            return SERVER
        if (client := self.root / "startup" / "fed_client.json").is_file():
            return read_json(client)["client"]["fqsn"].rpartition(".")[2]
        raise UserError(
            f"{self.root}: not a site's or a server's kit. Give the folder that holds startup/ and local/."
        )

    @property
    def config_file(self) -> Path:
        """fedlv's own settings."""
        return self.root / "local" / KIT_FILE

    @property
    def config(self) -> KitConfig | None:
        """What an earlier `fedlv kit` and the party's own edits left in that file."""
        return KitConfig.read(self.config_file) if self.config_file.exists() else None

    @property
    def allows_code(self) -> bool:
        """Whether anyone may submit a job with code to it."""
        roles = read_json(self.root / "local" / "authorization.json")["permissions"].values()
        return any(
            (rights if isinstance(rights, str) else rights.get("byoc", "none")) != "none" for rights in roles
        )

    @property
    def running(self) -> bool:
        """Whether start.sh has the party's process up."""
        with suppress(OSError, ValueError, psutil.Error):
            return "nvflare" in " ".join(psutil.Process(int((self.root / "pid.fl").read_text())).cmdline())
        return False

    def credentials(self, state: Path) -> Credentials:
        """A site's, with the pins in its `state` folder."""
        return Credentials(self.root / "startup", state)

    def write(self, *, state: Path, data: Path | None, allow_code: bool, repeatable: bool = False) -> None:
        """Write the settings and open neither folder. The party checks both when a job starts."""
        values = self.config.model_dump(mode="json", exclude_unset=True) if self.config else {}
        values |= {"state": str(state)} | ({"data": str(data.resolve())} if data else {})
        values |= {"repeatable": True} if repeatable else {}
        if self.party == SERVER:
            restrict_server(self.root, state, allow_code=allow_code)
        else:
            restrict_site(self.root, allow_code=allow_code)
            # Spelt out for the hospital to raise. A default for the others would override its site.yaml.
            shown = Limits().model_dump(include={"min_training_subjects", "min_scored_subjects"})
            values["privacy"] = shown | values.get("privacy", {})
        write_bytes(self.config_file, yaml.safe_dump(values).encode())


def configure_kit(folder: Path, *, state: Path, data: Path | None, allow_code: bool) -> list[str]:
    """Check a party's folders, bring its kit and state up to date, and say what was done."""
    kit, state = Kit(folder.resolve()), state.resolve()
    _require_usable(kit, state, data)
    require_own_folders(state, kit.party, scan_folders(data))
    done = _follow_state(kit, kit.config, state) if kit.config else []
    claim_state(state, kit.party, data)
    kit.write(state=state, data=data, allow_code=allow_code)
    if kit.party == SERVER and (jobs := clean_downloads(job_store_of(kit.root), kit.root)):
        done.append(
            f"Removed a hospital's files from the download of {', '.join(jobs)}. "
            "Whoever downloaded these jobs earlier holds patient data, and must delete it."
        )
    if kit.party != SERVER:
        done += _about_a_site(kit, state)
    return [*done, f"Wrote {kit.config_file}. If the kit is running, stop it and start it again."]


def _about_a_site(kit: Kit, state: Path) -> list[str]:
    own = fingerprint(kit.credentials(state).certificate)
    said = [
        f"The key of {kit.party} is {own}. Tell the other hospitals directly, not through the coordinator."
    ]
    scheme = read_json(kit.root / "startup" / "fed_client.json")["servers"][0]["service"]["scheme"]
    if scheme != "grpc" and {"HTTPS_PROXY", "https_proxy"} & os.environ.keys():
        said.append(
            f"This kit's scheme is {scheme}, which ignores HTTPS_PROXY. Behind a proxy, ask for grpc."
        )
    return said


def _require_usable(kit: Kit, state: Path, data: Path | None) -> None:
    if (kit.party == SERVER) == (data is not None):
        raise UserError("A server has no data: leave out --data." if data else "A site's kit needs --data.")
    if " " in str(kit.root):
        raise UserError(f"{kit.root}: NVFlare cannot run jobs from a path with a space. Move the kit.")
    if data and not data.is_dir():
        raise UserError(f"{data}: no such folder. Give the folder that holds the site's scans.")
    if state.is_relative_to(kit.root):
        raise UserError(f"The state folder must lie outside {kit.root}. Choose another --state.")


def _follow_state(kit: Kit, config: KitConfig, state: Path) -> list[str]:
    """A party takes its own files along, or its studies would be lost and its subjects split afresh."""
    earlier = config.state.resolve()
    if earlier == state or not (own := holdings(earlier, kit.party)):
        return []
    if owner_of(state):  # copied by hand
        return [f"{state} is already this party's, so nothing was moved from {earlier}."]
    if state.is_relative_to(earlier):
        raise UserError(f"{state} lies in the earlier state folder {earlier}. Choose one outside it.")
    if kit.running:
        raise UserError(f"Its studies must move, but the kit is running. Run {kit.root}/startup/stop_fl.sh.")
    # Version 0.1.0 let a study's folder be the data folder, and scans are never moved.
    data = scan_folders(config.data)
    studies = {path.parent for path in own} - {earlier}
    mixed = {study for study in studies if any(overlap(study, folder) for folder in data)}
    move_holdings([path for path in own if path.parent not in mixed], earlier, state)
    return [
        f"Moved the studies of {kit.party} from {earlier} to {state}.",
        *(f"{study} was left, as it holds scans too. Run 'fedlv check' on them." for study in sorted(mixed)),
    ]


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
