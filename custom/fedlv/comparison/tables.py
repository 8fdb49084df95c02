"""A comparison as CSV, Markdown and HTML."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedlv.anatomy import CAVITY, Structure
from fedlv.comparison.metrics import ALL, WORST, Metric, Rows, RunScores, comparison_rows, metrics_of
from fedlv.comparison.plan import BOTH, METHODS, OURS, POOLED
from fedlv.files import write_bytes, write_csv
from fedlv.measures.intervals import Estimate
from fedlv.measures.scores import columns_of, learnt_structures
from fedlv.report.presentation import PHANTOM_NOTE, TextTable, figure, heading, with_interval, write_page
from fedlv.report.score_tables import MISSED, NOT_LABELLED, Cell

_SAME_CASES = (
    "HD95 and errors are over the scans or subjects that no method missed in any seed. "
    "The brackets say how many those are. A method that missed them all is not counted."
)


def write_tables(
    scores: Mapping[str, list[RunScores]], out: Path, *, passes: int, phantom: bool, notes: Sequence[str] = ()
) -> TextTable:
    """Write comparison.csv, .md and .html from each method's runs, and return the headline table.

    `notes` go under that table.
    """
    methods, sites = list(scores), list(next(iter(scores.values()))[0])
    structures = learnt_structures(
        scan for runs in scores.values() for run in runs for scans in run.values() for scan in scans
    )
    rows = comparison_rows(scores, sites, [metric for each in structures for metric in metrics_of(each)])
    flat = [{"passes": passes, "phantom": phantom} | row for row in rows.values()]
    write_csv(out / "comparison.csv", columns_of(flat), flat)
    tables = [_headline(rows, methods, structures, passes, notes)]
    tables += [_errors(rows, methods, each) for each in structures]
    if METHODS[OURS] in methods and len(methods) > 1:
        tables += [_against_ours(rows, methods, each) for each in structures]
    if {METHODS[BOTH], METHODS[OURS]} & {*methods} and len(methods) > 1:
        tables.append(_beside_the_paper(rows))
    tables += [table for each in structures for table in _by_site(rows, methods, sites, each)]
    parts = [*([PHANTOM_NOTE] if phantom else []), *(table.markdown() for table in tables)]
    write_bytes(out / "comparison.md", ("\n\n".join(parts) + "\n").encode())
    write_page(out / "comparison.html", "comparison.html", tables=tables, phantom=phantom)
    return tables[0]


def _shown(row: Mapping[str, Any], metric: Metric) -> str:
    mean = figure(row[metric.key], digits=3 if metric.is_dice else 1)
    if row["scope"] == WORST:
        return mean
    count, total = row[f"{metric.key}_count"], row[f"{metric.key}_of"]
    if not count:
        return MISSED if total else NOT_LABELLED if metric.is_dice else "no reference"
    return str(Cell(mean, "" if metric.is_dice else f"{count} of {total}"))


def _headline(
    rows: Rows, methods: list[str], structures: Sequence[Structure], passes: int, notes: Sequence[str]
) -> TextTable:
    header = ["Method", "Seeds", *(f"{heading(each.title)} Dice" for each in structures)]
    header += ["Worst site's cavity Dice", "% of centralised", "Missed scans"]
    body = [
        [
            method,
            str(rows[method, ALL]["seeds"]),
            *(_shown(rows[method, ALL], metrics_of(each)[0]) for each in structures),
            _shown(rows[method, WORST], metrics_of(CAVITY)[0]),
            figure(rows[method, ALL]["percent_of_centralised"], digits=2),
            str(rows[method, ALL]["missed_scans"]),
        ]
        for method in methods
    ]
    note = "Label-free means over the test scans and the seeds. Missed scans are summed over the seeds."
    return TextTable(f"All sites, {passes} passes", " ".join([note, *notes]), header, body)


def _errors(rows: Rows, methods: list[str], structure: Structure) -> TextTable:
    _, hd95, *errors = metrics_of(structure)
    body = [
        [method, *(_shown(row, metric) for metric in (hd95, *errors)), str(row[f"{hd95.key}_missed"])]
        for method, row in ((method, rows[method, ALL]) for method in methods)
    ]
    header = ["Method", *(heading(metric.title) for metric in (hd95, *errors)), "Scans missed in any seed"]
    return TextTable(f"{heading(structure.title)}: distance and errors", _SAME_CASES, header, body)


def _against_ours(rows: Rows, methods: list[str], structure: Structure) -> TextTable:
    def interval(row: Mapping[str, Any], metric: Metric) -> str:
        *numbers, count = (
            row[f"ours_minus_{metric.key}_{part}"] for part in ("mean", "low", "high", "count")
        )
        shown = with_interval(
            Estimate(*numbers) if count else None, "+.2f", scale=100 if metric.is_dice else 1
        )
        return shown if metric.is_dice or not count else f"{shown}, {count} of {row[f'{metric.key}_of']}"

    metrics = metrics_of(structure)
    return TextTable(
        f"{heading(structure.title)}: ours minus each method",
        "Paired differences over what both methods measured, Dice in points, with 95 % intervals from a "
        "bootstrap over subjects. The intervals leave out the variation between seeds.",
        ["Method", *(heading(metric.title) for metric in metrics)],
        [
            [method, *(interval(rows[method, ALL], metric) for metric in metrics)]
            for method in methods
            if method != METHODS[OURS]
        ],
    )


def _beside_the_paper(rows: Rows) -> TextTable:
    fedavg, incremental, pooled, *compared = (
        rows.get((METHODS[method], ALL), {}).get("lv_dice")
        for method in ("fedavg", "incremental", POOLED, BOTH, OURS)
    )

    def above(baseline: float | None) -> list[float | None]:
        return [None if dice is None or baseline is None else 100 * (dice - baseline) for dice in compared]

    claims = {
        "Above FedAvg, Dice points": [1.12, *above(fedavg)],
        "Above incremental, Dice points": [4.79, *above(incremental)],
        "Share of centralised, %": [
            99.63,
            *(100 * dice / pooled if dice and pooled else None for dice in compared),
        ],
    }
    return TextTable(
        "Beside the paper",
        "The paper's method is FedAvg with matching and fine-tuning. The data differ, so this is no "
        "replication: the paper had 380 subjects from M&Ms and ACDC, and cropped around the label.",
        ["Cavity Dice", "In the paper", "Its method here", "Ours here"],
        [[claim, *(figure(each, digits=2) for each in values)] for claim, values in claims.items()],
    )


def _by_site(rows: Rows, methods: list[str], sites: list[str], structure: Structure) -> Iterator[TextTable]:
    for metric in metrics_of(structure):
        body = [
            [method, *(_shown(rows[method, scope], metric) for scope in (*sites, WORST))]
            for method in methods
        ]
        title = f"{heading(structure.title)} {metric.title}, by site"
        yield TextTable(title, "" if metric.is_dice else _SAME_CASES, ["Method", *sites, "Worst"], body)
