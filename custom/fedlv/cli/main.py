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
from fedlv.cli import (
    Assignments,
    Code,
    Device,
    Job,
    Out,
    Package,
    SiteFolder,
    Sites,
    StartFrom,
    deploying,
    predicting,
)
from fedlv.errors import UserError, is_out_of_memory
from fedlv.workers import keep_freed_memory

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
app.add_typer(predicting.app)
app.add_typer(deploying.app)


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
    from fedlv.cli.running import run_demo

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
def run(
    sites: Sites,
    out: Out,
    job: Job = "personalized",
    assignments: Assignments = None,
    start_from: StartFrom = None,
    device: Device = "auto",
) -> None:
    """Run a job in NVFlare's simulator. The same command again resumes."""
    from fedlv.cli.running import run_job

    run_job(sites, out, job, assignments or [], start_from, device)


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
    from fedlv.cli.running import run_poc

    run_poc(sites, out, job, assignments or [], start_from, with_code=code, stay_up=stay_up)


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
    predicting.predict_scans(model, scans, out, device)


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
    from fedlv.cli.running import compare_methods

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
