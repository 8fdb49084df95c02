"""The commands. Each imports what it needs when it runs, so that help is instant and `check` skips torch."""

import atexit
import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedlv import __version__
from fedlv.allocator import keep_freed_memory
from fedlv.errors import UserError, is_out_of_memory

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)

Out = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Where to write: a new, empty or earlier output folder.")
]
Sites = Annotated[Path, typer.Argument(metavar="SITES", help="A folder with one folder for each site.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="A site's data folder.")]
Package = Annotated[Path, typer.Argument(metavar="MODEL", help="A model package, such as RUN/global.")]
Job = Annotated[str, typer.Option("--job", help="personalized, accurate, paper or a baseline.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
]
Code = Annotated[
    bool, typer.Option(help="Ship fedlv's code in the job's custom/ folder, or rely on each party's install.")
]
StartFrom = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="Start from this model package, such as RUN/global.")
]
AdminKit = Annotated[Path, typer.Argument(metavar="ADMIN_KIT", help="The coordinator's kit.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fedlv {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train left-ventricle segmentation across hospitals that share no scans. For research use only."""


@app.command()
def demo(out: Out, assignments: Assignments = None) -> None:
    """Make phantom sites and run the main job on them."""
    from fedlv.cli.training import run_demo

    run_demo(out, assignments or [])


@app.command()
def phantoms(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    sites: Annotated[int, typer.Option(min=1, max=100, help="How many sites.")] = 3,
    subjects: Annotated[int, typer.Option(min=1, max=9999, help="Subjects at each site.")] = 12,
) -> None:
    """Write a synthetic federation, one folder a site."""
    from fedlv.data.phantoms import write_federation

    write_federation(folder, sites=sites, subjects=subjects)
    print(f"Wrote {sites} phantom sites of {subjects} subjects to {folder}.")


@app.command()
def check(
    site: SiteFolder,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Draw each scan's overlay here.")
    ] = None,
) -> None:
    """List every problem in a site's data."""
    from fedlv.cli.checking import check_folder

    check_folder(site, out)


@app.command()
def build(
    job: Annotated[str, typer.Argument(metavar="JOB", help="personalized, accurate, paper or a baseline.")],
    out: Out,
    assignments: Assignments = None,
    start_from: StartFrom = None,
    code: Code = True,
) -> None:
    """Stage a self-contained job for the stock NVFlare tools."""
    from fedlv.files import claim_folder
    from fedlv.launch.bundle import stage_job
    from fedlv.launch.request import JobRequest

    asked = JobRequest.of(job, assignments or [], start_from)
    claim_folder(out, "build")
    stage_job(job, asked.settings, out, with_code=code, start=asked.start)
    print(f"Staged the job '{job}' in {out}.")


@app.command()
def run(
    sites: Sites,
    out: Out,
    job: Job = "personalized",
    assignments: Assignments = None,
    start_from: StartFrom = None,
) -> None:
    """Run a job in NVFlare's simulator. The same command again resumes."""
    from fedlv.cli.training import run_job

    run_job(sites, out, job, assignments or [], start_from)


@app.command()
def poc(
    sites: Sites,
    out: Out,
    job: Job = "personalized",
    assignments: Assignments = None,
    start_from: StartFrom = None,
    code: Code = True,
    stay_up: Annotated[
        bool, typer.Option("--stay-up", help="Submit nothing; stay up for the admin console.")
    ] = False,
) -> None:
    """Run a job in a provisioned NVFlare deployment on this machine."""
    from fedlv.cli.training import run_poc

    run_poc(sites, out, job, assignments or [], start_from, with_code=code, stay_up=stay_up)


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


@app.command()
def predict(
    model: Package,
    scans: Annotated[
        list[Path],
        typer.Argument(metavar="SCAN...", help="Image files, DICOM exports, or folders or tables of many."),
    ],
    out: Out,
    device: Device = "auto",
) -> None:
    """Segment scans, and measure volumes and ejection fraction."""
    from fedlv.cli.predicting import predict_scans

    predict_scans(model, scans, out, device)


@app.command()
def measure(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A folder that 'predict' wrote.")],
    review: Annotated[Path | None, typer.Option(help="The decisions that review.html saved.")] = None,
) -> None:
    """Measure corrected masks again, and make a site of the accepted studies."""
    from fedlv.cli.predicting import measure_again

    measure_again(out, review)


@app.command()
def evaluate(model: Package, site: SiteFolder, out: Out, device: Device = "auto") -> None:
    """Score a model on all of a labelled site."""
    from fedlv.cli.scoring import evaluate_model

    evaluate_model(model, site, out, device)


@app.command()
def export(model: Package, out: Out) -> None:
    """Write a model as a MONAI bundle."""
    from fedlv.cli.exporting import export_model

    export_model(model, out)


@app.command()
def personalize(model: Package, site: SiteFolder, out: Out, assignments: Assignments = None) -> None:
    """Fine-tune a finished global model at a site that came late."""
    from fedlv.cli.scoring import personalize_site

    personalize_site(model, site, out, assignments or [])


@app.command()
def compare(
    sites: Sites,
    out: Out,
    methods: Annotated[
        str, typer.Option(help="Jobs, separated by commas. NAME:N runs one with N seeds.")
    ] = "all",
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Seeds for each method.")] = 1,
    base: Annotated[
        str, typer.Option(help="The job whose network and training every method shares.")
    ] = "personalized",
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Also score each site as a newcomer.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Run the methods on the same splits and tabulate them. Simulation only.

    The setting 'rounds' (here 20 by default) is each method's passes over the data, fine-tuning included.
    """
    from fedlv.cli.comparing import compare_methods

    compare_methods(sites, out, methods, seeds, base, leave_one_out, assignments or [])


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, or a site's own.")],
) -> None:
    """Write DIR/report.html, and a local page for each site in DIR."""
    from fedlv.report.pages import write_reports

    for page in write_reports(folder):
        print(f"Wrote {page}")


def main() -> None:
    """Run the command line. A mistake, or a machine out of room, ends in one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no reason to stop
        sys.stdout.reconfigure(errors="backslashreplace")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # clean up, as on Ctrl-C
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    # Imports make a million objects that are no garbage, and Python would walk them again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    keep_freed_memory()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and starve the workers
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, OSError, RuntimeError) as error:
        if is_out_of_memory(error):
            sys.exit("Error: out of memory. Close other programs, or use a machine with more memory.")
        if not isinstance(error, OSError):
            raise
        sys.exit(
            f"Error: {error.filename or 'cannot write'}: {error.strerror}. "
            "Check the path, its permissions and the free space."
        )
