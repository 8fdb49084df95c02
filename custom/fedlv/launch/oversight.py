"""What the coordinator can learn from the admin machine: whether sites are ready, and how a job stands."""

import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from fedlv.errors import UserError
from fedlv.federation.readiness import ANSWERS_FILE
from fedlv.files import read_json
from fedlv.hospital.approval import Terms
from fedlv.launch.admin import AdminSession, ServerSilent
from fedlv.launch.bundle import stage_readiness_check
from fedlv.protocol.reports import ReadinessReport
from fedlv.study.record import POLL_SECONDS

COMPLETED, ABANDONED = "FINISHED:COMPLETED", "FINISHED:ABANDONED"
_SCHEDULING_SECONDS = 60
_CONTROLLERS_LINE = re.compile(r" - PersonalizedFedAvg - INFO - (?:\[.*?\]:? (?:- )?)?(.*)")
_PANIC = re.compile(r"FATAL_SYSTEM_ERROR received: (.*)")
_SITE_DROPPED = re.compile(r"[\w-]+ (reported|is not|gave no|was given up|failed with|sent|speaks) ")


@dataclass(frozen=True)
class JobState:
    """NVFlare's `status` of a job, and in `lines` how far it has come, or why it waits or failed."""

    name: str
    status: str
    lines: tuple[str, ...]

    @property
    def ended(self) -> bool:
        """Whether well or badly."""
        return self.status.startswith("FINISHED")


def job_state(admin: AdminSession, job_id: str) -> JobState:
    """From the job's meta and the server's log of it."""
    with admin.api() as session:
        meta = session.get_job_meta(job_id)
        log = session.get_job_logs(job_id)["logs"].get("server", "")
    status, said = meta["status"], _CONTROLLERS_LINE.findall(log)
    lines = [line for line in meta.get("job_deploy_detail", []) if not line.endswith(": OK")]
    if status in ("SUBMITTED", "FINISHED:CAN_NOT_SCHEDULE"):
        lines += meta.get("schedule_history", [])[-2:]
    lines += [line for line in said[:-1] if _SITE_DROPPED.match(line)] + said[-1:]
    lines += [reason for reason in _PANIC.findall(log)[:1] if not any(reason in line for line in lines)]
    lines += ["The server restarted while it ran."] * (status == ABANDONED)
    return JobState(meta["name"], status, tuple(lines))


def ask_readiness(admin: AdminSession, terms: Terms) -> dict[str, ReadinessReport | str]:
    """Each site's report, or words for why there is none. The question is a short job of its own."""
    connected = sorted(admin.connected().intersection(terms.settings.sites))
    if not connected:
        return dict.fromkeys(terms.settings.sites, "is not connected")
    with TemporaryDirectory(prefix="fedlv-") as scratch, admin.api() as session:
        stage_readiness_check(terms, connected, Path(scratch, "readiness"))
        job_id = session.submit_job(str(Path(scratch, "readiness")))
    if (status := _wait_for_end(admin, job_id)) == ABANDONED:
        raise ServerSilent("The server restarted during the check. Try again.")
    if status != COMPLETED:
        raise UserError("\n".join([f"The check ended as {status}.", *job_state(admin, job_id).lines]))
    download = admin.download(job_id)
    answers = read_json(download / ANSWERS_FILE)
    shutil.rmtree(download.parent)
    with admin.api() as session:
        session.delete_job(job_id)
    return {
        site: answer if isinstance(answer, str) else ReadinessReport.parse(answer, source=site)
        for site, answer in sorted(answers.items())
    }


def _wait_for_end(admin: AdminSession, job_id: str) -> str:
    status, submitted = "SUBMITTED", time.monotonic()
    while not status.startswith("FINISHED"):
        time.sleep(POLL_SECONDS)
        try:
            status = admin.statuses()[job_id]
        except ServerSilent:
            time.sleep(POLL_SECONDS)
            status = admin.statuses()[job_id]
        if status == "SUBMITTED" and time.monotonic() - submitted > _SCHEDULING_SECONDS:
            with suppress(UserError), admin.api() as session:
                session.abort_job(job_id)
            raise ServerSilent(
                "The server could not start the check: it is busy, or no site answers. Try again."
            )
    return status
