"""A comparison as CSV, Markdown and HTML."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedlv.comparison.plan import METHODS, OURS, POOLED
from fedlv.comparison.statistics import METRICS, RunScores, at_site, mean_of, paired_difference, values_of
from fedlv.files import write_bytes, write_csv
from fedlv.report.html import write_page
from fedlv.report.wording import PHANTOM_NOTE, figure

ALL, WORST = "all sites", "worst site"
_HEADINGS = dict(
    zip(METRICS, ("Cavity Dice", "Myocardium Dice", "Cavity HD95, mm", "EF error, points"), strict=True)
)
_Rows = dict[tuple[str, str], dict[str, Any]]  # by method and scope


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [
            f"| {' | '.join(cells)} |" for cells in (self.header, ["---"] * len(self.header), *self.rows)
        ]
        return "\n\n".join(filter(None, [f"### {self.title}", self.note, "\n".join(lines)]))


def write_tables(scores: dict[str, list[RunScores]], out: Path, *, passes: int, phantom: bool) -> Table:
    """Write comparison.csv, .md and .html, and return the headline table."""
    sites = list(next(iter(scores.values()))[0])
    rows = {(row["method"], row["scope"]): row for row in _rows(scores, sites)}
    flat = [{"passes": passes, "phantom": phantom} | row for row in rows.values()]
    write_csv(out / "comparison.csv", list(dict.fromkeys(key for row in flat for key in row)), flat)
    methods = list(scores)
    tables = [
        _headline(rows, methods, passes),
        *_against_ours(rows, methods),
        *_by_site(rows, methods, sites),
    ]
    parts = [*([PHANTOM_NOTE] if phantom else []), *(table.markdown() for table in tables)]
    write_bytes(out / "comparison.md", ("\n\n".join(parts) + "\n").encode())
    write_page(out / "comparison.html", "comparison.html", tables=tables, phantom=phantom)
    return tables[0]


def _rows(scores: dict[str, list[RunScores]], sites: list[str]) -> Iterator[dict[str, Any]]:
    values = {
        method: {metric: values_of(runs, metric) for metric in METRICS} for method, runs in scores.items()
    }
    for method, runs in scores.items():
        by_scope = {}
        for scope in (ALL, *sites):
            own, ours, pooled = (
                {
                    metric: each if scope == ALL else at_site(each, scope)
                    for metric, each in values.get(name, {}).items()
                }
                for name in (method, METHODS[OURS], METHODS[POOLED])
            )
            scans = [score for run in runs for site in run if scope in (ALL, site) for score in run[site]]
            row: dict[str, Any] = {"method": method, "scope": scope, "seeds": len(runs)}
            row |= {metric: mean_of(own[metric]) for metric in METRICS}
            row["missed_scans"] = sum(score.lv_hd95_mm is None for score in scans)
            reference = mean_of(pooled.get("lv_dice", {}))
            row["percent_of_centralised"] = 100 * row["lv_dice"] / reference if reference else None
            for metric in METRICS:
                difference = (
                    paired_difference(ours[metric], own[metric]) if ours and method != METHODS[OURS] else None
                )
                row |= {
                    f"ours_minus_{metric}_{part}": getattr(difference, part, None)
                    for part in ("mean", "low", "high")
                }
            by_scope[scope] = row
        yield from by_scope.values()
        worst = {
            metric: (min if metric.endswith("dice") else max)(
                (by_scope[site][metric] for site in sites if by_scope[site][metric] is not None), default=None
            )
            for metric in METRICS
        }
        yield {"method": method, "scope": WORST, "seeds": len(runs)} | worst


def _shown(row: dict[str, Any], metric: str) -> str:
    return figure(row[metric], digits=3 if metric.endswith("dice") else 1)


def _headline(rows: _Rows, methods: list[str], passes: int) -> Table:
    body = []
    for method in methods:
        row = rows[method, ALL]
        means = [_shown(row, metric) for metric in METRICS]
        share = figure(row["percent_of_centralised"], digits=2)
        body.append(
            [
                method,
                str(row["seeds"]),
                *means,
                _shown(rows[method, WORST], "lv_dice"),
                share,
                str(row["missed_scans"]),
            ]
        )
    header = [
        "Method",
        "Seeds",
        *_HEADINGS.values(),
        "Worst site's cavity Dice",
        "% of centralised",
        "Missed scans",
    ]
    return Table(
        f"All sites, {passes} passes", "Label-free means over the test scans and the seeds.", header, body
    )


def _against_ours(rows: _Rows, methods: list[str]) -> Iterator[Table]:
    def interval(row: dict[str, Any], metric: str) -> str:
        parts = [row[f"ours_minus_{metric}_{part}"] for part in ("mean", "low", "high")]
        scale = 100 if metric.endswith("dice") else 1
        return (
            "-" if None in parts else "{:+.2f} ({:+.2f} to {:+.2f})".format(*(scale * part for part in parts))
        )

    def dice(method: str) -> float | None:
        return rows.get((METHODS[method], ALL), {}).get("lv_dice")

    ours = dice(OURS)
    if ours is None or len(methods) == 1:
        return
    yield Table(
        "Ours minus each method",
        "Paired differences, Dice in points, with 95 % intervals from a bootstrap over subjects. "
        "The intervals leave out the variation between seeds.",
        ["Method", *_HEADINGS.values()],
        [
            [method, *(interval(rows[method, ALL], metric) for metric in METRICS)]
            for method in methods
            if method != METHODS[OURS]
        ],
    )
    fedavg, incremental, pooled = dice("fedavg"), dice("incremental"), dice(POOLED)
    claims = (
        ("Above FedAvg, Dice points", 1.12, None if fedavg is None else 100 * (ours - fedavg)),
        ("Above incremental, Dice points", 4.79, None if incremental is None else 100 * (ours - incremental)),
        ("Share of centralised, %", 99.63, 100 * ours / pooled if pooled else None),
    )
    yield Table(
        "Beside the paper",
        "The data differ, so this is no replication: the paper had 380 subjects from M&Ms and ACDC, "
        "and cropped around the label.",
        ["Cavity Dice of ours", "Paper", "Here"],
        [[claim, figure(paper, digits=2), figure(here, digits=2)] for claim, paper, here in claims],
    )


def _by_site(rows: _Rows, methods: list[str], sites: list[str]) -> Iterator[Table]:
    for metric, heading in _HEADINGS.items():
        body = [
            [method, *(_shown(rows[method, scope], metric) for scope in (*sites, WORST))]
            for method in methods
        ]
        yield Table(f"{heading}, by site", "", ["Method", *sites, "Worst"], body)
