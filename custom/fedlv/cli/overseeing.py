"""`submit`, `ready` and `status`, on the coordinator's machine."""

import shutil
import time
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

from fedlv import __version__
from fedlv.cli.running import conclude
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive, read_json
from fedlv.hospital.approval import Terms
from fedlv.launch.admin import AdminSession, ServerSilent
from fedlv.launch.bundle import job_meta, staged_terms
from fedlv.launch.oversight import ABANDONED, COMPLETED, JobState, ask_readiness, job_state
from fedlv.protocol.reports import Fault, ReadinessReport
from fedlv.protocol.secure_aggregation import is_masked, threshold_for
from fedlv.study.record import StudyFolder

_FOLLOW_SECONDS = 2
_ASK_AGAIN_SECONDS, _ASK_AT_LEAST_EVERY_SECONDS = 10, 300  # each time, every site checks its data
_NOTICE_DAYS = 30
_FAILED = "The job failed. Once the cause is put right, submitting it again continues the study."


def submit_study(kit: Path, job: Path, out: Path) -> None:
    """Take a built job from waiting for its sites to the report in `out`. Run again, it carries on."""
    terms, admin = staged_terms(job), AdminSession(kit)
    folder = StudyFolder(out)
    claim_folder(out, "submit", outside=[job])
    with exclusive(out), closing(admin):
        if folder.results.exists():
            _require_same_study(folder, terms)
        print(f"Study '{terms.settings.study}'. Ctrl-C stops this command, and not the study.", flush=True)
        while not (job_id := _attempt(admin, job, terms)):
            time.sleep(_FOLLOW_SECONDS)
        download = admin.download(job_id)
        finished = StudyFolder(download / "fedlv")
        if not finished.results.exists():
            raise UserError(f"The job's download has no results; see {download / 'log.txt'}.")
        if folder.results.exists() and folder.results.read_bytes() != finished.results.read_bytes():
            folder.reopen()
        finished.copy_outputs(out)
        shutil.rmtree(download.parent)
        conclude(out)


def show_readiness(kit: Path, job: Path) -> None:
    """A line for each of the job's sites. Raises `UserError` unless all are ready."""
    terms = staged_terms(job)
    with closing(AdminSession(kit)) as admin:
        root_expires = admin.certificate("rootCA.pem").not_valid_after_utc.date()
        print(f"The consortium's root certificate {_expiry(root_expires)}; none outlasts it.", flush=True)
        answers = ask_readiness(admin, terms)
    for site, answer in answers.items():
        print(f"{site}: {_describe(answer)}")
    if (job / "app" / "custom").exists():
        print("This job carries code, which a kit refuses by default. 'build --no-code' leaves it out.")
    if unready := [site for site, answer in answers.items() if not _is_ready(answer)]:
        raise UserError(f"Not ready for '{terms.settings.study}': {', '.join(unready)}.")
    print(f"Every site is ready for '{terms.settings.study}'.")


def show_status(kit: Path, job_id: str | None, *, follow: bool) -> None:
    """How a job stands; by default the newest. Raises `UserError` if it failed."""
    with closing(AdminSession(kit)) as admin:
        if not (job_id := job_id or next(reversed(admin.statuses()), None)):
            raise UserError("The server has no jobs. Start one with 'fedlv submit'.")
        state = _show_job(admin, job_id, follow=follow)
    if state.ended and state.status != COMPLETED:
        raise UserError(_FAILED)


def _require_same_study(folder: StudyFolder, terms: Terms) -> None:
    if (held := read_json(folder.results)["settings"]["study"]) != terms.settings.study:
        raise UserError(f"{folder.root} holds the results of the study '{held}'. Choose a new folder.")


def _attempt(admin: AdminSession, job: Path, terms: Terms) -> str | None:
    """The id of a job that completed the study, or None if the server went away meanwhile.

    The server knows how far the study has come, so nothing need be remembered here.
    """
    try:
        for job_id in admin.live_jobs(job_meta(terms.settings)["name"]):
            # It may have other settings, so ours is submitted all the same, and ends at once if it is done.
            _show_job(admin, job_id, follow=True)
        _wait_until_ready(admin, terms)
        with admin.api() as session:
            job_id = session.submit_job(str(job.resolve()))
        status = _show_job(admin, job_id, follow=True).status
    except ServerSilent:
        print("The server is away or busy. Waiting for it.", flush=True)
        admin.close()
        return None
    if status not in (COMPLETED, ABANDONED):
        raise UserError(_FAILED)
    return job_id if status == COMPLETED else None


def _wait_until_ready(admin: AdminSession, terms: Terms) -> None:
    settings, shown, pause = terms.settings, dict[str, str](), _ASK_AGAIN_SECONDS
    needed = max(settings.quorum or len(settings.sites), threshold_for(settings, []) * is_masked(settings))
    while True:
        connected, answers = admin.connected(), ask_readiness(admin, terms)
        for site, answer in answers.items():
            if shown.get(site) != (line := _describe(answer)):
                print(f"{site}: {line}", flush=True)
                shown[site] = line
        if sum(map(_is_ready, answers.values())) >= needed:
            return
        if pause == _ASK_AGAIN_SECONDS:
            print(f"Waiting until {needed} sites are ready.", flush=True)
        again, pause = time.monotonic() + pause, min(pause + _ASK_AGAIN_SECONDS, _ASK_AT_LEAST_EVERY_SECONDS)
        while time.monotonic() < again and admin.connected() == connected:
            time.sleep(_FOLLOW_SECONDS)


def _show_job(admin: AdminSession, job_id: str, *, follow: bool) -> JobState:
    shown = None
    while True:
        if (state := job_state(admin, job_id)) != shown:
            print(f"{state.name} {job_id}: {state.status}", *state.lines, sep="\n  ", flush=True)
        if (shown := state).ended or not follow:
            return state
        time.sleep(_FOLLOW_SECONDS)


def _is_ready(answer: ReadinessReport | str) -> bool:
    return not isinstance(answer, str) and answer.release == __version__ and not answer.data_fault


def _describe(answer: ReadinessReport | str) -> str:
    if answer == f"reported {Fault.NOT_APPROVED}":
        return "connected, on this protocol, NOT APPROVED; it tells nothing more until it is"
    if isinstance(answer, str):
        return answer
    release = answer.release if answer.release == __version__ else f"{answer.release}, NOT {__version__}"
    data = f"WOULD REPORT {answer.data_fault}" if answer.data_fault else "data sound"
    certificate = f", certificate {_expiry(answer.certificate_expires)}" if answer.certificate_expires else ""
    return f"connected, release {release}, approved, {data}{certificate}"


def _expiry(day: date) -> str:
    days = (day - datetime.now(UTC).date()).days
    return f"expires on {day}" + (f", IN {days} DAYS" if days < _NOTICE_DAYS else "")
