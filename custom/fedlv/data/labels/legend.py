"""What the values and names in a site's label files mean."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fedlv.anatomy import CAVITY, MYOCARDIUM, STRUCTURES
from fedlv.data.text import plain_key, whole_number
from fedlv.errors import UserError, suggest

IGNORE = "ignore"  # voxels that teach nothing and are not scored
EPICARDIUM = "epicardium"  # the wall's outer outline, so the wall together with the cavity

# For each structure, IGNORE or EPICARDIUM, the label values or the segment names that stand for it.
Legend = Mapping[str, tuple[int | str, ...]]

_LEFT = r"(lv ?|left ventric(le|ular) )?"
_PAPILLARY = _LEFT + r"(pap(illary)?( muscles?)?|trabecula(e|tions?))( ?\d)?"
_SYNONYMS = {
    r"^(lv|rv|(left|right) ventric(le|ular)) (blood|lumen)$": r"\1 cavity",
    r"^(lv|left ventric(le|ular)) wall$|^myocardium of (the )?left ventricle$": "myocardium",
    r"^sa(rv)?(endo|epi)\w*( open)?$": r"\1 \2",  # cvi42's, which its exports keep
}
_OTHER_SPELLINGS = {EPICARDIUM: _LEFT + r"epi(cardium|cardial)?", IGNORE: r"ignored?|unlabell?ed"}
# Words that say nothing of the structure, as in 'LV Endo contour (ED)'.
_FILLER = re.compile(
    r"\b(e[ds]|sax?|contours?|border|mask|roi|seg(ment(ation)?)?|heart)\b|[()]|(?<=endo)cardial"
)


def legend_of(**values: int) -> Legend:
    """A legend with one value for each structure."""
    return {name: (value,) for name, value in values.items()}


def parse_legend(written: Any) -> Legend:
    """`labels` of site.yaml. A structure that is given as null keeps its key, and has no values."""
    if not isinstance(written, dict):
        raise ValueError("expected 'key: value' entries, with a space after each colon.")
    known = [*STRUCTURES, IGNORE, EPICARDIUM]
    legend: dict[str, tuple[int | str, ...]] = {}
    for key, given in written.items():
        name = plain_key(key).replace(" ", "_")
        if name not in known:
            raise ValueError(f"unknown key '{key}'. {suggest(name, known)}")
        if name in legend:
            raise ValueError(f"'{name}' is given twice. Keep one.")
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        legend[name] = tuple(dict.fromkeys(_value_or_name(each, name) for each in listed))
    if not legend.get(CAVITY.name) and (CAVITY.name in legend or not legend or _has_values(legend)):
        raise ValueError(f"{CAVITY.name}: this key is required.")
    owners: dict[int | str, str] = {}
    for name, values in legend.items():
        for value in values:
            if owners.setdefault(value, name) != name:
                raise ValueError(f"{owners[value]} and {name} need different values.")
    return legend


def _has_values(legend: Legend) -> bool:
    return any(isinstance(value, int) for values in legend.values() for value in values)


def _value_or_name(written: Any, structure: str) -> int | str:
    if isinstance(written, str) and re.search(r"[^\W\d]", written):
        return plain_key(written)
    try:
        value = whole_number(written, structure)
    except UserError as error:
        raise ValueError(str(error)) from None
    if value == 0:
        raise ValueError(f"{structure}: 0 is the background. Give a value of 1 or more.")
    return value


def overridden(usual: Legend, own: Legend | None) -> Legend:
    """The values in a site's mask files: the layout's, unless site.yaml gives others.

    If site.yaml repeats the layout's cavity and myocardium, the files follow the layout, which then
    supplies the structures that site.yaml does not mention.
    """
    own = own or {}
    given = {name: tuple(each for each in values if isinstance(each, int)) for name, values in own.items()}
    agrees = all(given.get(each.name, ()) == usual.get(each.name, ()) for each in (CAVITY, MYOCARDIUM))
    taken = {value for values in given.values() for value in values}
    inherited = {
        name: values
        for name, values in usual.items()
        if (agrees or name == IGNORE or not taken) and taken.isdisjoint(values) and own.get(name) != ()
    }
    return inherited | {name: values for name, values in given.items() if values}


def meaning_of(name: str) -> str | None:
    """The structure, IGNORE or EPICARDIUM that a label's name stands for, if it is a usual spelling."""
    words = " ".join(_FILLER.sub(" ", plain_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).split())
    for pattern, usual in _SYNONYMS.items():
        words = re.sub(pattern, usual, words).strip()
    spellings = {each.name: each.spellings for each in STRUCTURES.values()} | _OTHER_SPELLINGS
    if re.fullmatch(_PAPILLARY, words):
        return CAVITY.name
    found = (
        key
        for key, pattern in spellings.items()
        for each in (plain_key(name), words)
        if re.fullmatch(pattern, each)
    )
    return next(found, None)


def is_papillary(name: str) -> bool:
    """Whether a label's name is that of the papillary muscles, which count as cavity."""
    return bool(re.search(_PAPILLARY, plain_key(name))) and meaning_of(name) == CAVITY.name


def describe(legend: Legend, names: Iterable[str] | None = None) -> str:
    """As in 'lv 1, myocardium 2'."""
    return ", ".join(f"{name} {' + '.join(map(str, legend.get(name, ['none'])))}" for name in names or legend)
