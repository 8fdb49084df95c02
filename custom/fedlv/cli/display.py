"""Progress and scores in the terminal."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import rich.table
from rich.console import Console
from rich.text import Text

from fedlv.report.methods_text import aggregation_note
from fedlv.report.presentation import PHANTOM_NOTE, TextTable
from fedlv.report.score_tables import ScoreSheet
from fedlv.study.record import Progress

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


def show_table(table: TextTable) -> None:
    """Print a table. In a narrow terminal its cells wrap, and none is cut short."""
    drawn = rich.table.Table(title=table.title, title_justify="left", box=None, pad_edge=False)
    for heading in table.header:
        drawn.add_column(Text(heading), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(Text, row))
    console.print(drawn)
    print(f"{table.note}\n" if table.note else "")


def show_scores(results: Mapping[str, Any]) -> None:
    """Print the test scores in the content of a results.json."""
    sheet = ScoreSheet.from_results(results)
    tables = sheet.in_brief()
    for table in tables:
        show_table(table)
    print(*sheet.notes(tables), "Only the oracle crop needs the label.", sep="\n")
    if "settings" in results:  # a study's, and not those of `personalize`
        print(aggregation_note(results))
    for reason in results.get("dropped", {}).values():
        print(f"Finished under the quorum: {reason}.")
    if results["phantom"]:
        print(PHANTOM_NOTE)
