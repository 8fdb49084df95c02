"""Words and number formats that the terminal and the pages share."""

from typing import Any

PHANTOM_NOTE = "These are synthetic phantoms. Their scores say nothing about accuracy on real scans."
RESEARCH_NOTE = (
    "For research use only. This is not a medical device, and no clinical decision may rest on it."
)


def figure(scores: Any, *path: str, digits: int = 3) -> str:
    """The number at `path` in nested mappings, or a dash if it is withheld or does not apply."""
    for key in path:
        scores = None if scores is None else scores[key]
    return "-" if scores is None else f"{scores:.{digits}f}"
