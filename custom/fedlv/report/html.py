"""Self-contained pages. Every value is escaped, so a name that looks like HTML stays text."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedlv.files import write_bytes
from fedlv.report.wording import PAPILLARY_NOTE, PHANTOM_NOTE, RESEARCH_NOTE

PAGE = "report.html"


def write_page(path: Path, template: str, **values: Any) -> Path:
    """Fill in a template from report/templates, and write it to `path`."""
    environment = Environment(
        loader=PackageLoader("fedlv.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["png"] = lambda content: f"data:image/png;base64,{b64encode(content).decode()}"
    page = environment.get_template(template).render(
        papillary_note=PAPILLARY_NOTE, phantom_note=PHANTOM_NOTE, research_note=RESEARCH_NOTE, **values
    )
    write_bytes(path, page.encode(errors="backslashreplace"))
    return path
