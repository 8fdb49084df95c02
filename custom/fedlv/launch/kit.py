"""Adding fedlv's settings to a startup kit from `nvflare package` or `nvflare provision`."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from fedlv.data.config import KIT_FILE, KitConfig, Limits
from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes
from fedlv.hospital.credentials import Credentials, fingerprint
from fedlv.hospital.folders import SERVER, claim_state, overlap, owner_of, require_own_folders, scan_folders
from fedlv.launch.policy import job_store_of, restrict_server, restrict_site
from fedlv.launch.upgrade import clean_downloads, holdings, move_holdings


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
