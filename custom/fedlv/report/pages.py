"""The federation's page, from what the server received, and each site's own page, from what it kept."""

from collections.abc import Mapping
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np

from fedlv.anatomy import convention_in, papillary_note, structures_named
from fedlv.errors import UserError
from fedlv.files import read_json, write_keeping_earlier
from fedlv.hospital.state import SiteState
from fedlv.measures.scores import ScanScore, indices_of, learnt_structures
from fedlv.measures.summaries import summarise_models
from fedlv.migrations.study_results import labelled_structures
from fedlv.report import figures
from fedlv.report.agreement_tables import agreement_tables, scans_table
from fedlv.report.evaluation_folder import EVALUATION, Evaluation
from fedlv.report.methods_text import aggregation_note, draft_methods, exposure_note, papillary_note_of
from fedlv.report.overlays import overlay_sheet
from fedlv.report.paper import (
    agreement_gaps,
    agreements,
    cohort_table,
    overall_tables,
    paired_tables,
    write_paper,
)
from fedlv.report.presentation import PAGE, TextTable, write_page
from fedlv.report.score_tables import ScoreSheet
from fedlv.settings import Settings
from fedlv.workers import in_order, workers_for

_OUTCOMES = {
    True: "keeps its personalised model",
    False: "keeps the model from before personalising",
    None: "withheld",
}


def write_reports(folder: Path) -> list[Path]:
    """Write every page that `folder` has the data for. Its own comes first."""
    if (folder / EVALUATION).is_file():
        return [Evaluation.read(folder).write_page(folder)]
    if SiteState(folder).scores.is_file():
        return [write_site_page(SiteState(folder))]
    if not (folder / "results.json").is_file():
        raise UserError(
            f"{folder}: no results.json or scores.json. Give the folder of a finished run or site."
        )
    sites = [SiteState(path.parent) for path in sorted(folder.glob("sites/*/scores.json"))]
    pages = [partial(write_federation_page, folder), *(partial(write_site_page, site) for site in sites)]
    return list(in_order(call, pages, workers_for(len(pages))))


def write_federation_page(folder: Path) -> Path:
    """The study's page and its paper/ folder, from results.json alone."""
    results = read_json(folder / "results.json")
    if not isinstance(results, dict) or results.get("format_version") not in (1, 2):
        raise UserError(f"{folder / 'results.json'}: not results that this fedlv can read. Upgrade fedlv.")
    histograms, settings = results["histograms"], results["settings"]
    sheet, methods = ScoreSheet.from_results(results), draft_methods(results)
    drawn = {
        "agreement": figures.agreement_by_site(
            {name: agreements(models["personalized"]) for name, models in sheet.rows.items()}
        ),
        "histograms": figures.histograms(
            histograms["before"], histograms["after"] if _was_matched(settings) else {}, histograms["global"]
        ),
        "learning-curves": figures.learning_curves(results["rounds"], settings["sites"]),
    }
    files = {f"{name}.svg": svg for name, svg in drawn.items() if svg}
    captions = dict(figures.CAPTIONS)
    if gaps := agreement_gaps(sheet):
        captions["agreement"] += f" The row of all scans leaves out {gaps}."
    listed = "".join(f"{name}: {captions[Path(name).stem]}\n" for name in files)
    files |= {"captions.txt": listed.encode(), "methods.txt": methods.encode()}
    write_keeping_earlier(folder / "paper", lambda staged: write_paper(staged, results, files))
    return write_page(
        folder / PAGE,
        "federation.html",
        results=results,
        phantom=results["phantom"],
        centralised=Settings.from_stored(settings).method == "centralised",
        aggregation=aggregation_note(results),
        papillary_note=papillary_note_of(results),
        captions=captions,
        exposure=exposure_note(results),
        sheet=sheet,
        overall=overall_tables(sheet),
        cohorts=cohort_table(results),
        attendance=_attendance(results),
        void=_ranges([each["number"] for each in results["rounds"] if not each["sites"]]),
        drawn=drawn,
        methods=methods,
    )


def _was_matched(settings: Mapping[str, Any]) -> bool:
    return bool(settings["matching"] != "none")


def _attendance(results: Mapping[str, Any]) -> TextTable:
    rows = []
    for name in results["settings"]["sites"]:
        rounds = _ranges([each["number"] for each in results["rounds"] if name in each["sites"]])
        if site := results["sites"].get(name):
            labels = ", ".join(each.title for each in structures_named(labelled_structures(site)))
            outcome = _OUTCOMES[site["fine_tuning"]["kept_fine_tuned"]]
            rows.append([name, str(site["training_subjects"]), labels, rounds, outcome])
        else:
            rows.append([name, "-", "-", rounds, results["dropped"][name]])
    return TextTable(
        "Who took part", "", ["Site", "Training subjects", "Labels", "Rounds trained", "Outcome"], rows
    )


def _ranges(numbers: list[int]) -> str:
    """
    >>> _ranges([1, 2, 3, 7])
    '1-3, 7'
    """
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return (
        ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run))
        or "none"
    )


def write_site_page(state: SiteState) -> Path:
    """A site's own page, with its patients' scores and slices."""
    stored, histograms = read_json(state.scores), read_json(state.histograms)
    scores = [ScanScore.from_row(row) for row in stored["scans"]]
    own = [score for score in scores if score.model == "personalized"]
    structures = learnt_structures(own)
    origin = read_json(state.model / "model.json")["provenance"]
    site, matched = origin["site"], _was_matched(origin["settings"])
    path = state.root / "results.json"  # `personalize` writes one
    results = read_json(path) if path.is_file() else {}
    sheet = ScoreSheet({site: summarise_models(scores, 1)}, results.get("started_from"))
    return write_page(
        state.root / PAGE,
        "site.html",
        site=site,
        phantom=stored["phantom"],
        exposure=results.get("exposure"),
        papillary_note=papillary_note(convention_in(origin), convention_in(origin, "site_papillary_muscles")),
        captions=figures.CAPTIONS,
        sheet=sheet,
        paired=paired_tables(sheet),
        limits=agreement_tables(own)[-1],
        structures=structures,
        scans=scans_table("Every test scan, worst first", own),
        agreement=figures.bland_altman({index: index.readings(own) for index in indices_of(*structures)}),
        histograms=figures.histograms(
            {"this site": histograms["before"]},
            {"this site": histograms["after"]} if matched else {},
            histograms["global"],
        ),
        cases=_cases(state, [ScanScore.from_row(row) for row in stored["reviewed"]]),
    )


def _cases(state: SiteState, reviewed: list[ScanScore]) -> list[tuple[ScanScore, bytes]]:
    cases = []
    with np.load(state.slices, allow_pickle=False) as slices:
        for score, (source, matched, reference, predicted) in zip(reviewed, slices.values(), strict=True):
            strips = {
                "source": (source, None),
                "matched": (matched, None),
                "label": (matched, reference),
                "model": (matched, predicted),
            }
            cases.append((score, overlay_sheet(f"Dice {score.lv_dice:.3f}", strips, per_row=12)))
    return cases
