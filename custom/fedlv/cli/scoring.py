"""`evaluate` and `personalize`."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import track

from fedlv.anatomy import convention_in
from fedlv.cli.display import console, show_scores, show_table
from fedlv.data.checks import require_sound
from fedlv.data.labels.corrected import reference_note
from fedlv.data.scan import Scan
from fedlv.data.site import Site, open_site
from fedlv.errors import UserError
from fedlv.files import claim_folder, exclusive
from fedlv.hospital.evaluation import score_beat
from fedlv.hospital.latecomer import personalize
from fedlv.hospital.tracing import find_exposure
from fedlv.learning.package import Model
from fedlv.measures.scores import ScanScore
from fedlv.report.agreement_tables import agreement_tables
from fedlv.report.evaluation_folder import EVALUATION, GROUP_TITLES, Evaluation
from fedlv.report.pages import write_reports
from fedlv.report.presentation import PAGE, PHANTOM_NOTE
from fedlv.segmentation.probabilities import Hardware, choose_hardware
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import parse_assignments
from fedlv.workers import in_order, workers_for


def evaluate_model(package: Path, folder: Path, out: Path, device: str = "auto") -> None:
    """Score the model on every labelled scan of the site, and write the results to `out`."""
    model, site = Model.load(package), open_site(folder)
    chosen = choose_hardware((site.config.device or device) if device == "auto" else device)
    claim_folder(out, "evaluate", outside=[site.folder, site.source])
    with exclusive(out):
        if (out / EVALUATION).exists() and Evaluation.read(out).weights_sha256 != model.checksum():
            raise UserError(f"{out} holds the evaluation of another model. Choose a new folder.")
        with TemporaryDirectory(prefix=".scans-", dir=out) as store:  # so that each scan is decoded once
            evaluation = _evaluate(package, model, replace(site, store=Path(store)), chosen)
        earlier = evaluation.save(out)
    for group, own in evaluation.groups().items():
        print(f"{GROUP_TITLES[group]}\n")
        for table in agreement_tables(own, intervals=False):
            show_table(table)
    print(evaluation.exposure, evaluation.papillary_note, *[PHANTOM_NOTE] * site.config.phantom, sep="\n")
    for note in evaluation.notes:
        print(f"Note: {note}")
    if earlier:
        print(f"The files that were here differ from these, and are kept in {earlier}.")
    print(f"Scores: {out / 'scores.csv'}\nReport, with intervals: {out / PAGE}")


def _evaluate(package: Path, model: Model, site: Site, hardware: Hardware) -> Evaluation:
    print(f"Checking the data in {site.folder}", flush=True)
    require_sound(site)
    print(f"Scoring {len(site.scans)} scans on {hardware.device}", flush=True)
    segmenter, reader, scores = Segmenter(model, hardware.device), site.reader(), []
    notes = [f"Left out, because they have no labels: {site.unlabelled}."] if site.unlabelled else []
    notes += filter(None, [reference_note(site.scans)])

    def scored(scans: list[Scan]) -> tuple[list[ScanScore], list[str]]:
        own, left_out = list[ScanScore](), list[str]()
        for beat in reader.beats(scans):
            own += score_beat("evaluated", segmenter, beat, oracle_crop=False)[0]
            left_out += [note for _, scan in beat.scans for note in scan.notes]
        return own, left_out

    subjects = [list(scans) for _, scans in groupby(site.scans, lambda scan: scan.subject)]
    outcomes = in_order(scored, subjects, workers_for(min(len(subjects), hardware.most_workers)))
    for own, left_out in track(outcomes, "", len(subjects), console=console, transient=True):
        scores += own
        notes += left_out
    return Evaluation(
        model=str(package.resolve()),
        weights_sha256=model.checksum(),
        site=site.folder.resolve().name,
        phantom=site.config.phantom,
        notes=list(dict.fromkeys(notes)),
        roles=dict(find_exposure(package, model.description, site).roles),
        scans=[score.row() for score in scores],
        papillary_muscles=convention_in(model.description.provenance),
        site_papillary_muscles=site.config.papillary_muscles,
    )


def personalize_site(model: Path, site: Path, out: Path, assignments: list[str]) -> None:
    """Fine-tune a model at the site, and show its scores before and after."""
    results = personalize(model, site, out, parse_assignments(assignments))
    (page,) = write_reports(out)
    show_scores(results)
    print(results["exposure"])
    if not results["fine_tuning"]["kept_fine_tuned"]:
        print("Fine-tuning did not help, so the site's model keeps the weights that it was given.")
    print(f"Model: {out / 'model'}\nReport: {page}")
