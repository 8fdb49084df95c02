"""`compare`."""

from pathlib import Path

from fedlv.cli.display import live_progress
from fedlv.comparison.plan import OURS, note_on_ours, plan_runs, seeds_by_method
from fedlv.comparison.runner import leave_one_site_out, run_methods
from fedlv.comparison.tables import write_tables
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive
from fedlv.launch.simulation import data_folders, open_federation
from fedlv.papillary import papillary_note_for_sites
from fedlv.report.wording import PHANTOM_NOTE
from fedlv.settings import parse_assignments


def compare_methods(
    folder: Path, out: Path, methods: str, seeds: int, base: str, leave_one_out: bool, assignments: list[str]
) -> None:
    """Run the chosen methods on the sites in `folder`, and write their tables to `out`."""
    overrides = parse_assignments(assignments)
    runs = plan_runs(seeds_by_method(methods, seeds), base, overrides)
    print(f"Checking the data in {folder}", flush=True)
    sites, settings = open_federation(folder, runs[0].settings)
    if leave_one_out and len(sites) < 2:
        raise UserError("--leave-one-out needs at least two sites.")
    claim_folder(out, "compare", outside=data_folders(sites))
    phantom = any(site.config.phantom for site in sites.values())
    ours = next((run for run in runs if run.method == OURS), None)
    notes = [note_on_ours(base, ours.settings)] if ours else []
    notes.append(
        papillary_note_for_sites({name: site.config.papillary_muscles for name, site in sites.items()})
    )
    with exclusive(out):
        scores = run_methods(sites, runs, out, live_progress)
        if leave_one_out:
            scores |= leave_one_site_out(sites, plan_runs({OURS: 1}, base, overrides)[0], out, live_progress)
        headline = write_tables(
            scores, out, passes=settings.rounds + settings.fine_tune_epochs, phantom=phantom, notes=notes
        )
    print(headline.markdown(), *([PHANTOM_NOTE] if phantom else []), sep="\n\n")
    print(f"\nEvery table is in {out / 'comparison.html'}, with .md and .csv beside it.")
