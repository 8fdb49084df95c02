"""The commands of a real deployment: a hospital's, and the coordinator's."""

from pathlib import Path
from typing import Annotated

import typer

from fedlv.cli import AdminKit, Assignments, Code, Out, StartFrom

app = typer.Typer()
BuiltJob = Annotated[Path, typer.Argument(metavar="JOB", help="A built job's folder.")]


@app.command()
def build(
    job: Annotated[str, typer.Argument(metavar="JOB", help="personalized, accurate, paper or a baseline.")],
    out: Out,
    assignments: Assignments = None,
    start_from: StartFrom = None,
    code: Code = True,
    certificates: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the sites' NAME.signed.zip are, for each to pin its peers."),
    ] = None,
) -> None:
    """Stage a self-contained job for the stock NVFlare tools."""
    from fedlv.files import claim_folder
    from fedlv.launch.bundle import JobRequest, stage_job
    from fedlv.launch.certificates import find_certificates, stage_certificates

    asked = JobRequest.of(job, assignments or [], start_from)
    found = find_certificates(certificates, asked.settings.sites) if certificates else {}
    claim_folder(out, "build")
    stage_job(job, asked.settings, out, with_code=code, start=asked.start)
    stage_certificates(found, out)
    print(f"Staged the job '{job}' in {out}.")


@app.command()
def kit(
    folder: Annotated[Path, typer.Argument(metavar="KIT", help="A site's or the server's startup kit.")],
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="This party's own folder, apart from the kit and the data.")
    ],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The site's data folder. A server has none.")
    ] = None,
    allow_code: Annotated[bool, typer.Option("--allow-code", help="Accept jobs that carry code.")] = False,
) -> None:
    """Add fedlv's settings to a provisioned kit. Run again, it upgrades one."""
    from fedlv.launch.kit import configure_kit

    print(*configure_kit(folder, state=state, data=data, allow_code=allow_code), sep="\n")


@app.command()
def approve(
    folder: Annotated[Path, typer.Argument(metavar="KIT", help="This site's kit.")],
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="A built job's folder, or a study that has asked.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Approve without being asked.")] = False,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take an approval back.")] = False,
    new_key: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE", help="Accept that this site has a new key; repeatable."),
    ] = None,
) -> None:
    """Show what a study would have this hospital send, and approve it."""
    from fedlv.cli.approving import approve_study

    approve_study(folder, study, yes=yes, withdrawing=withdraw, new_keys=new_key or [])


@app.command()
def submit(folder: AdminKit, job: BuiltJob, out: Out) -> None:
    """Wait for a job's sites, run it, and write its results and report. The same command again resumes."""
    from fedlv.cli.overseeing import submit_study

    submit_study(folder, job, out)


@app.command()
def ready(folder: AdminKit, job: BuiltJob) -> None:
    """Say whether each of a job's sites is connected, up to date, approved and has sound data."""
    from fedlv.cli.overseeing import show_readiness

    show_readiness(folder, job)


@app.command()
def status(
    folder: AdminKit,
    job_id: Annotated[str | None, typer.Argument(metavar="[JOB_ID]", help="Default: the newest.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends.")] = False,
) -> None:
    """Show a deployed job's phase, round, Dice and time left, or why it waits or failed."""
    from fedlv.cli.overseeing import show_status

    show_status(folder, job_id, follow=follow)
