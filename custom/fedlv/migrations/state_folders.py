"""State folders of version 0.1.0: their splits, and parting the parties that shared one."""

import shutil
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile, is_zipfile

from fedlv.data.checks import inspect_site
from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.errors import UserError
from fedlv.files import atomic_writer, read_json, write_bytes
from fedlv.hospital.ownership import JOB_STORE, OWNER_FILE, SERVER, owner_of, sites_of
from fedlv.hospital.state import SiteState
from fedlv.protocol.reports import Fault, SiteError

# All that version 0.1.0's server wrote in a study's folder. Anything else may be the hospital's.
_SERVER_NAMES = {"server", "global", "results.json"}


def stored_splits(state: SiteState, site: Site) -> Splits:
    """A study's splits under today's names. fedlv 0.1.0 took nnU-Net's P-ED and P-ES for two subjects."""
    today = {name.casefold(): name for name in site.subjects}
    today |= {row.stored_as[0].casefold(): row.subject for row in site.rows if row.stored_as}
    stored = read_json(state.splits)["subjects"]
    return {
        subset: sorted({today.get(each.casefold(), each) for each in stored[subset]}) for subset in stored
    }


def first_splits(site: Site, state: SiteState, *, checked: bool) -> Splits | None:
    """The splits that fedlv 0.1.0 stored, under today's names. It could take one patient for two.

    If it did, the study is refused or, if it has not begun, None asks for new splits.
    """
    splits = stored_splits(state, site)
    twice = [name for name in site.subjects if sum(name in names for names in splits.values()) > 1]
    causes = [f"{name} is in two of its subsets." for name in twice]
    verified = state.cache / "one-name-a-heart"
    if not (causes or checked or verified.exists()):
        causes = inspect_site(site).shared_hearts
        if not causes:
            write_bytes(verified, b"")
    if causes and state.histograms.exists():
        raise SiteError(
            Fault.MIS_SPLIT,
            f"{state.root}: this study took one patient for two subjects when it split them, so its scores "
            f"cannot be trusted. {causes[0]} Start a new study in another folder.",
        )
    return None if causes else splits


def holdings(state: Path, party: str) -> list[Path]:
    """The files and folders in `state` that are this party's."""
    if owner := owner_of(state):
        return sorted(set(state.iterdir()) - {state / OWNER_FILE}) if owner == party else []
    if party == SERVER:
        studies = [progress.parent.parent for progress in state.glob("*/server/progress.json")]
        found = [state / JOB_STORE.parent, *(study / name for study in studies for name in _SERVER_NAMES)]
        return sorted(path for path in found if path.exists())
    studies = [path.parent for path in state.glob("*/study.json") if party in sites_of(path.parent)]
    return sorted(path for study in studies for path in study.iterdir() if path.name not in _SERVER_NAMES)


def move_holdings(paths: list[Path], earlier: Path, state: Path) -> None:
    """Move `paths` to the same places in `state`. Nothing is overwritten, and a second call finishes it."""
    targets = {path: state / path.relative_to(earlier) for path in paths}
    for path, target in targets.items():
        if target.exists():
            raise UserError(f"{path} must move, but {target} exists. Remove one, or choose a new --state.")
    state.mkdir(parents=True, exist_ok=True, mode=0o700)
    # Last go the files by which `holdings` knows a study.
    for path in sorted(paths, key=lambda path: path.name in {"server", "study.json"}):
        targets[path].parent.mkdir(exist_ok=True)
        shutil.move(path, targets[path])


def clean_downloads(job_store: Path, kit: Path) -> list[str]:
    """Remove the copies of a hospital's files from the server's jobs. Returns the jobs that had any."""
    cleaned = {packed.parent.name for packed in job_store.glob("*/workspace") if _clean_archive(packed)}
    # A job that was interrupted is not packed yet.
    for job in (meta.parent for meta in kit.glob("*/app_server")):
        for path in job.glob("fedlv/*"):
            if path.name not in _SERVER_NAMES:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                cleaned.add(job.name)
    return sorted(cleaned)


def _clean_archive(packed: Path) -> bool:
    if not is_zipfile(packed):
        return False
    with ZipFile(packed) as archive:
        kept = [name for name in archive.namelist() if not _is_foreign(PurePosixPath(name).parts)]
        if len(kept) == len(archive.namelist()):
            return False
        with atomic_writer(packed) as file, ZipFile(file, "w", ZIP_DEFLATED) as cleaned:
            for name in kept:
                cleaned.writestr(name, archive.read(name))
    return True


def _is_foreign(parts: tuple[str, ...]) -> bool:
    return len(parts) > 1 and parts[0] == "fedlv" and parts[1] not in _SERVER_NAMES
