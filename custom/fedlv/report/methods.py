"""How a study was made, in words."""

from collections.abc import Mapping
from typing import Any

from fedlv.anatomy import structures_named
from fedlv.methods import METHODS
from fedlv.report.html import render
from fedlv.settings import Settings


def aggregation_note(results: Mapping[str, Any]) -> str:
    """Whether the server could see each site's update and, if so, why."""
    if results.get("aggregation") == "masked":
        return "Updates were masked: the server saw only their sum."
    settings = Settings.from_stored(results["settings"])
    method = METHODS.get(settings.method)
    if method and not method.sends_weights:
        return "No update was sent: each site trained alone."
    if "aggregation" not in results:
        reason = "this version of fedlv had no masking"
    elif method and not method.simultaneous:
        reason = f"in the method '{settings.method}' one site trains at a time"
    elif len(settings.sites) == 1:
        reason = "a single site has no others to hide among"
    else:
        reason = "the study's setting is aggregation=plain"
    return f"Updates were not masked, because {reason}: the server saw each of them."


def draft_methods(results: Mapping[str, Any]) -> str:
    """A paragraph for a paper's methods, with what to cite."""
    settings = Settings.from_stored(results["settings"])
    method = METHODS.get(settings.method)
    text = render(
        "methods.txt",
        results=results,
        settings=settings,
        # A method's docstring begins with what it does, and names its paper.
        summary=(method.__doc__ or "").partition("\n")[0] if method else "",
        structures=[each.title for each in structures_named(settings.structures)],
        aggregation=aggregation_note(results),
    )
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("¶")) + "\n"
