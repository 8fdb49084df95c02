"""The structures that fedlv segments. Labels, loss, scores, reports and SEG all follow this table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from fedlv.registry import Registry

BACKGROUND = 0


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
