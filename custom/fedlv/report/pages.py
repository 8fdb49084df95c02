"""The federation's page, from what the server received, and each site's own page, from what it kept."""

from pathlib import Path

import numpy as np

from fedlv.errors import UserError
from fedlv.files import read_json
from fedlv.hospital.state import SiteState
from fedlv.measures.scores import ScanScore, heartbeats, summarise
from fedlv.measures.volumes import ejection_fraction
from fedlv.report import figures
from fedlv.report.html import write_page
from fedlv.report.overlays import overlay_sheet

_PAGE = "report.html"


def write_reports(folder: Path) -> list[Path]:
    """Write every page that `folder` has the data for. Its own comes first."""
    if SiteState(folder).scores.is_file():
        return [write_site_page(SiteState(folder))]
    if not (folder / "results.json").is_file():
        raise UserError(
            f"{folder}: no results.json or scores.json. Give the folder of a finished run or site."
        )
    sites = [SiteState(path.parent) for path in sorted(folder.glob("sites/*/scores.json"))]
    return [write_federation_page(folder), *map(write_site_page, sites)]


def write_federation_page(folder: Path) -> Path:
    results = read_json(folder / "results.json")
    if not isinstance(results, dict) or results.get("format_version") != 1:
        raise UserError(f"{folder / 'results.json'}: not the results of a run in format 1. Upgrade fedlv.")
    histograms, sites = results["histograms"], results["settings"]["sites"]
    return write_page(
        folder / _PAGE,
        "federation.html",
        results=results,
        phantom=results["phantom"],
        attendance={
            site: _ranges([each["number"] for each in results["rounds"] if site in each["sites"]])
            for site in sites
        },
        histograms=figures.histograms(histograms["before"], histograms["after"], histograms["global"]),
        curves=figures.learning_curves(results["rounds"], sites),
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
    stored, histograms = read_json(state.scores), read_json(state.histograms)
    scores = [ScanScore(**row) for row in stored["scans"]]
    by_model = {
        model: [score for score in scores if score.model == model] for model in ("global", "personalized")
    }
    beats = [(ed, es) for ed, es in heartbeats(by_model["personalized"]) if ed.lv_ml and es.lv_ml]
    agreement = {
        "EDV, ml": [(ed.lv_ml, ed.reference_ml) for ed, _ in beats],
        "ESV, ml": [(es.lv_ml, es.reference_ml) for _, es in beats],
        "EF, %": [
            (ejection_fraction(ed.lv_ml, es.lv_ml), ejection_fraction(ed.reference_ml, es.reference_ml))
            for ed, es in beats
        ],
    }
    cases = []
    with np.load(state.slices, allow_pickle=False) as slices:
        for row, (source, matched, reference, predicted) in zip(
            stored["reviewed"], slices.values(), strict=True
        ):
            strips = {
                "source": (source, None),
                "matched": (matched, None),
                "label": (matched, reference),
                "model": (matched, predicted),
            }
            cases.append((ScanScore(**row), overlay_sheet(f"cavity Dice {row['lv_dice']:.3f}", strips)))
    return write_page(
        state.root / _PAGE,
        "site.html",
        site=read_json(state.model / "model.json")["provenance"]["site"],
        phantom=stored["phantom"],
        means={model: summarise(own, 1).model_dump() if own else None for model, own in by_model.items()},
        scans=sorted(by_model["personalized"], key=lambda score: score.lv_dice),
        agreement=figures.bland_altman(agreement) if beats else None,
        histograms=figures.histograms(
            {"this site": histograms["before"]}, {"this site": histograms["after"]}, histograms["global"]
        ),
        cases=cases,
    )
