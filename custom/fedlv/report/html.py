"""Self-contained pages. Every value is escaped, so a name that looks like HTML stays text."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedlv.files import write_bytes
from fedlv.report.wording import PHANTOM_NOTE, RESEARCH_NOTE

PAGE = "report.html"

_TEMPLATES = Environment(loader=PackageLoader("fedlv.report"), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["png"] = lambda content: f"data:image/png;base64,{b64encode(content).decode()}"
_TEMPLATES.filters["svg"] = lambda content: f"data:image/svg+xml;base64,{b64encode(content).decode()}"
_TEMPLATES.globals.update(phantom_note=PHANTOM_NOTE, research_note=RESEARCH_NOTE)


def render(template: str, **values: Any) -> str:
    """Fill in a template from report/templates."""
    return _TEMPLATES.get_template(template).render(**values)


def write_page(path: Path, template: str, **values: Any) -> Path:
    """Write what `render` gives to `path`."""
    write_bytes(path, render(template, **values).encode(errors="backslashreplace"))
    return path
