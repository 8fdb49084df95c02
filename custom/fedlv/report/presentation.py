"""Words, number formats and tables that the terminal and the pages share, and writing those pages.

A page is self-contained, and every value in it is escaped, so a name that looks like HTML stays text.
"""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedlv.files import write_bytes
from fedlv.measures.intervals import Estimate

PHANTOM_NOTE = "These are synthetic phantoms. Their scores say nothing about accuracy on real scans."
RESEARCH_NOTE = (
    "For research use only. This is not a medical device, and no clinical decision may rest on it."
)
FLOOR_NOTE = (
    "A site's privacy floor is the fewest subjects that it lets a figure rest on: by default 3 for a mean, "
    "and two more for a standard deviation or a bias."
)

PAGE = "report.html"

_TEMPLATES = Environment(loader=PackageLoader("fedlv.report"), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["png"] = lambda content: f"data:image/png;base64,{b64encode(content).decode()}"
_TEMPLATES.filters["svg"] = lambda content: f"data:image/svg+xml;base64,{b64encode(content).decode()}"


@dataclass(frozen=True)
class TextTable:
    """The first cell of each row names it."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        """With its title as a heading."""
        lines = [
            f"| {' | '.join(cells)} |" for cells in (self.header, ["---"] * len(self.header), *self.rows)
        ]
        return "\n\n".join(filter(None, [f"### {self.title}", self.note, "\n".join(lines)]))


def figure(value: float | None, *, digits: int = 3) -> str:
    """The number, or a dash where there is none."""
    return "-" if value is None else f"{value:.{digits}f}"


def heading(words: str) -> str:
    """`words` with a capital. Unlike `str.capitalize`, it leaves "EF" as it is."""
    return words[:1].upper() + words[1:]


def with_interval(estimate: Estimate | None, form: str, *, scale: float = 1) -> str:
    """As in "0.91 (0.88 to 0.93)", each number in the format `form`."""
    if estimate is None:
        return "-"
    value = format(scale * estimate.value, form)
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value} ({scale * estimate.low:{form}} to {scale * estimate.high:{form}})"


_TEMPLATES.globals.update(phantom_note=PHANTOM_NOTE, research_note=RESEARCH_NOTE)


def render(template: str, **values: Any) -> str:
    """Fill in a template from report/templates."""
    return _TEMPLATES.get_template(template).render(**values)


def write_page(path: Path, template: str, **values: Any) -> Path:
    """Write what `render` gives to `path`."""
    write_bytes(path, render(template, **values).encode(errors="backslashreplace"))
    return path
