"""The commands of a real deployment: a hospital's, and the coordinator's."""

from pathlib import Path
from typing import Annotated

import typer

from fedlv.cli.arguments import AdminKit

app = typer.Typer()


@app.command()
def kit(
    folder: Annotated[
        Path, typer.Argument(metavar="KIT", help="A site's or the server's kit from 'nvflare provision'.")
    ],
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
) -> None:
    """Show what a study would have this hospital send, and approve it."""
    from fedlv.cli.approving import approve_study

    approve_study(folder, study, yes=yes, withdrawing=withdraw)


@app.command()
def ready(
    folder: AdminKit, job: Annotated[Path, typer.Argument(metavar="JOB", help="A built job's folder.")]
) -> None:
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
