"""Whether papillary muscles count as cavity: a site's way of contouring, which its models learn."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

SiteConvention = Literal["cavity", "myocardium"]
Convention = Literal[SiteConvention, "mixed"]  # a model's

# Reading a label and tidying a prediction both fill the holes in a cavity, whatever the convention.
_MEANINGS = {
    "cavity": "papillary muscles count as cavity, and not towards the mass",
    "myocardium": "papillary muscles count as myocardium where they touch the wall, and as cavity where they "
    "lie free in a slice",
    "mixed": "papillary muscles follow no one convention, because the sites that trained it differ",
}


def convention_in(record: Mapping[str, Any], key: str = "papillary_muscles") -> Convention:
    """That of a model's provenance, or of a site in results.json. Before sites could say, it was `cavity`."""
    return common_convention([str(record.get(key, "cavity"))])


def common_convention(conventions: Iterable[str]) -> Convention:
    """What a model learns from these sites and earlier models together."""
    distinct = set(conventions)
    return "cavity" if distinct <= {"cavity"} else "myocardium" if distinct == {"myocardium"} else "mixed"


def papillary_note(model: Convention, labels: Convention | None = None) -> str:
    """What is true of a model's volumes, and of the `labels` that it is scored against.

    >>> papillary_note("cavity", "cavity")
    'Papillary muscles count as cavity, and not towards the mass.'
    """
    if model != "mixed" and labels in (None, model):
        return f"{_MEANINGS[model].capitalize()}."
    note = f"For the model, {_MEANINGS[model]}."
    return f"{note} In the labels, {_MEANINGS[labels]}. That adds to the errors." if labels else note


def papillary_note_for_sites(sites: Mapping[str, Convention]) -> str:
    """What is true of each site's labels."""
    common = common_convention(sites.values())
    if common != "mixed":
        return papillary_note(common)
    named = ", ".join(name for name, each in sites.items() if each == "myocardium")
    return (
        f"In the labels of {named}, {_MEANINGS['myocardium']}. In the others, {_MEANINGS['cavity']}. "
        "A model that the sites share learns from both."
    )
