"""The structures that fedlv segments, and whether papillary muscles count as cavity.

Labels, loss, scores, reports and SEG all follow the table of structures.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from fedlv.schema import Registry

BACKGROUND = 0

SiteConvention = Literal["cavity", "myocardium"]
Convention = Literal[SiteConvention, "mixed"]  # a model's

# Reading a label and tidying a prediction both fill the holes in a cavity, whatever the convention.
_MEANINGS = {
    "cavity": "papillary muscles count as cavity, and not towards the mass",
    "myocardium": "papillary muscles count as myocardium where they touch the wall, and as cavity where they "
    "lie free in a slice",
    "mixed": "papillary muscles follow no one convention, because the sites that trained it differ",
}


@dataclass(frozen=True, kw_only=True)
class Structure:
    """One part of the heart.

    `name` is its key in settings, site.yaml and results, `title` its name in a sentence, and `value` its
    value in masks. `code` is its SNOMED CT concept, as identifier and meaning. `spellings` is a regular
    expression for the names that label files give it, in lower case with spaces between words.

    `clean_up` is what becomes of a prediction. A `chamber` is one piece with no holes, and has an EDV, ESV
    and ejection fraction. A `wall` is kept where it touches the cavity, and has a mass. `none` is left alone.
    """

    name: str
    title: str
    value: int
    colour: str
    code: tuple[str, str]
    spellings: str
    clean_up: Literal["chamber", "wall", "none"]


CAVITY = Structure(
    name="lv",
    title="cavity",
    value=1,
    colour="#ff4d4d",
    code=("87878005", "Left ventricle"),
    spellings=r"lvc?|lvbp|(lv ?|left ventric(le|ular) ?)?(cavity|blood ?pool|endo(cardium)?)|left ventricle",
    clean_up="chamber",
)
MYOCARDIUM = Structure(
    name="myocardium",
    title="myocardium",
    value=2,
    colour="#35d07f",
    code=("74281007", "Myocardium"),
    spellings=r"mlv|lvm|(lv ?|left ventric(le|ular) )?myo(cardium)?",
    clean_up="wall",
)
RIGHT_VENTRICLE = Structure(
    name="rv",
    title="right ventricle",
    value=3,
    colour="#4da3ff",
    code=("53085002", "Right ventricle"),
    spellings=r"rvc|rvbp|(rv|right ventric(le|ular))( ?(cavity|blood ?pool|endo(cardium)?))?",
    clean_up="chamber",
)

STRUCTURES: Registry[Structure] = Registry(
    "structure", [(each.name, each) for each in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE)]
)
StructureName = Annotated[str, AfterValidator(STRUCTURES.require)]


def structures_named(names: Iterable[str]) -> tuple[Structure, ...]:
    """The structures with these names, in the order of their mask values."""
    return tuple(sorted((STRUCTURES[name] for name in names), key=lambda structure: structure.value))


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
