"""The rules for a party's folders: its state folder is its own, and lies apart from the data."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fedlv.data.site import scan_source
from fedlv.errors import UserError
from fedlv.files import read_json, write_bytes
from fedlv.hospital.state import SiteState

SERVER = "server"  # the server's name as a party; NVFlare lets no site have it
OWNER_FILE = ".fedlv-owner"
JOB_STORE = Path(".nvflare", "jobs")
# Version 0.1.0 named no owner, so its state folders are known by what a site writes first in a study.
SITE_FILES = frozenset({"splits.json", "ledger.csv", "errors.log"})
_REMEDY = (
    "A state folder belongs to one party. Run 'fedlv kit' with a new --state outside it; "
    "a kit takes its own studies along."
)


def claim_state(state: Path, party: str, data: Path | None = None) -> None:
    """Make `state` the folder of `party`, a site's name or SERVER, or refuse before anything is written."""
    require_own_folders(state, party, scan_folders(data))
    state.mkdir(parents=True, exist_ok=True, mode=0o700)
    state.chmod(0o700)  # also one that was there already
    if owner_of(state) is None:
        write_bytes(state / OWNER_FILE, f"{party}\n".encode())


def require_own_folders(state: Path, party: str, data: Iterable[Path]) -> None:
    """Refuse a state folder that overlaps the data or another party's state."""
    state = state.resolve()
    for folder in data:
        require_apart(state, folder)
        for outer, owner in (*_owners_above(folder.resolve()), *_owners_within(folder.resolve())):
            raise UserError(
                f"The data folder {folder} overlaps {outer}, the state folder of {owner}. Move one of them."
            )
    for folder, owner in (*_owners_above(state), *_owners_within(state)):
        if owner != party:
            raise UserError(f"{folder} holds the state of {owner}, so {party} cannot use {state}. {_REMEDY}")
    if party == SERVER or owner_of(state) is None:
        for folder in _unclaimed_studies_of_others(state, party):
            raise UserError(f"{folder} holds another party's files, so {party} cannot use {state}. {_REMEDY}")


def require_apart(state: Path, data: Path) -> None:
    """A job names its study, whose folder in `state` is then written to and cleared."""
    if overlap(state, data):
        raise UserError(
            f"The state folder {state} and the data folder {data} must each lie outside the other. "
            "Choose another folder for the state."
        )


def overlap(one: Path, other: Path) -> bool:
    """Whether either folder lies in the other, by whatever links."""
    return one.resolve().is_relative_to(other.resolve()) or other.resolve().is_relative_to(one.resolve())


def scan_folders(data: Path | None) -> list[Path]:
    """A site's folder, and the one to which its site.yaml points. A server has none."""
    if data is None:
        return []
    with suppress(UserError):  # opening the site says what is wrong with it
        return [data, scan_source(data)]
    return [data]


def owner_of(state: Path) -> str | None:
    """The party that has claimed this very folder."""
    marker = state / OWNER_FILE
    # A folder that cannot be searched raises no error here.
    return marker.read_text().strip() if os.path.isfile(marker) else None  # noqa: PTH113


def sites_of(study: Path) -> list[str]:
    """The sites of the study whose folder this is at one of them. Empty if it never enrolled."""
    enrolment = SiteState(study).enrolment
    return read_json(enrolment)["settings"]["sites"] if enrolment.is_file() else []


def _user_of(folder: Path) -> str | None:
    return owner_of(folder) or (SERVER if os.path.isdir(folder / JOB_STORE) else None)  # noqa: PTH112


def _owners_above(folder: Path) -> Iterator[tuple[Path, str]]:
    return ((outer, owner) for outer in folder.parents if (owner := _user_of(outer)))


def _owners_within(state: Path) -> Iterator[tuple[Path, str]]:
    return ((Path(inner), owner) for inner, _, _ in os.walk(state) if (owner := _user_of(Path(inner))))


def _unclaimed_studies_of_others(state: Path, party: str) -> Iterator[Path]:
    for name, _, files in os.walk(state):
        folder = Path(name)
        of_a_site = bool(SITE_FILES.intersection(files))
        of_a_server = folder.name == "server" and "progress.json" in files
        if party == SERVER:
            foreign = of_a_site
        else:
            foreign = of_a_server or (
                of_a_site and (folder.parent != state or party not in (sites_of(folder) or [party]))
            )
        if foreign:
            yield folder
