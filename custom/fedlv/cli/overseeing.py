"""`ready` and `status`, on the coordinator's machine."""

import time
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

from fedlv import __version__
from fedlv.errors import UserError
from fedlv.launch.bundle import staged_settings
from fedlv.launch.oversight import COMPLETED, ask_readiness, job_state
from fedlv.launch.session import AdminSession
from fedlv.protocol.faults import Fault
from fedlv.protocol.reports import ReadinessReport

_FOLLOW_SECONDS = 5
_NOTICE_DAYS = 30


def show_readiness(kit: Path, job: Path) -> None:
    """A line for each of the job's sites. Raises `UserError` unless all are ready."""
    settings = staged_settings(job)
    with closing(AdminSession(kit)) as admin:
        root_expires = admin.certificate("rootCA.pem").not_valid_after_utc.date()
        print(f"The consortium's root certificate {_expiry(root_expires)}; none outlasts it.", flush=True)
        answers = ask_readiness(admin, settings)
    for site, answer in answers.items():
        print(f"{site}: {_describe(answer)}")
    if (job / "app" / "custom").exists():
        print("This job carries code, which a kit refuses by default. 'build --no-code' leaves it out.")
    if unready := [site for site, answer in answers.items() if not _is_ready(answer)]:
        raise UserError(f"Not ready for '{settings.study}': {', '.join(unready)}.")
    print(f"Every site is ready for '{settings.study}'.")


def show_status(kit: Path, job_id: str | None, *, follow: bool) -> None:
    """How a job stands; by default the newest. Raises `UserError` if it failed."""
    with closing(AdminSession(kit)) as admin:
        if not (job_id := job_id or next(reversed(admin.statuses()), None)):
            raise UserError("The server has no jobs. Submit one in the console.")
        shown = None
        while True:
            if (state := job_state(admin, job_id)) != shown:
                print(f"{state.name} {job_id}: {state.status}", *state.lines, sep="\n  ", flush=True)
            if (shown := state).ended or not follow:
                break
            time.sleep(_FOLLOW_SECONDS)
    if state.ended and state.status != COMPLETED:
        raise UserError(
            "The job failed. Once the cause is put right, submitting it again continues the study."
        )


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
