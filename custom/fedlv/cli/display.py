"""Progress and scores in the terminal."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedlv.report.wording import PHANTOM_NOTE, figure
from fedlv.study.progress import Progress

console = Console(markup=False, highlight=False, emoji=False)


@contextmanager
def live_progress(prefix: str = "") -> Iterator[Callable[[Progress], None]]:
    """One line that updates in a terminal; in a log, a line for each change."""
    shown = ""
    with console.status(Text(f"{prefix}starting"), refresh_per_second=4) as status:

        def watch(progress: Progress) -> None:
            nonlocal shown
            line = f"{prefix}{progress}"
            status.update(Text(line))
            if line != shown and not console.is_terminal:
                print(line, flush=True)
            shown = line

        yield watch


def show_scores(results: Mapping[str, Any]) -> None:
    table = Table("", "cavity Dice", "myocardium Dice", "HD95 mm", "EF error", box=None)
    table.title = "Test scans, label-free: global > personalised"
    columns = (("lv", "dice", 3), ("myocardium", "dice", 3), ("lv", "hd95_mm", 1), ("ef", "error_points", 1))

    def pair(scores: Mapping[str, Any], *path: str, digits: int) -> str:
        return " > ".join(figure(scores, model, *path, digits=digits) for model in ("global", "personalized"))

    for name, scores in {**results.get("sites", {}), "all scans": results["overall"]}.items():
        table.add_row(Text(name), *(pair(scores, *path, digits=digits) for *path, digits in columns))
    console.print(table)
    overall = results["overall"]
    print(f"Missed scans: {pair(overall, 'lv', 'failures', digits=0)}.")
    print(
        "Oracle crop, which needs the label: "
        f"cavity Dice {pair(overall, 'oracle_crop', 'lv', 'dice', digits=3)}."
    )
    for reason in results.get("dropped", {}).values():
        print(f"Finished under the quorum: {reason}.")
    if results["phantom"]:
        print(PHANTOM_NOTE)
