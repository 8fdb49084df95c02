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
    if not legend.get(CAVITY.name):
        raise ValueError(f"{CAVITY.name}: this key is required.")
    owners: dict[int | str, str] = {}
    for name, values in legend.items():
        for value in values:
            if owners.setdefault(value, name) != name:
                raise ValueError(f"{owners[value]} and {name} need different values.")
    return legend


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
    """The layout's legend, unless site.yaml has one.

    One that repeats the layout's cavity and myocardium shows that the files follow the layout, so the
    layout supplies the structures that it does not mention.
    """
    if own is None:
        return usual
    agrees = all(own.get(each.name) == usual.get(each.name) for each in (CAVITY, MYOCARDIUM))
    taken = {value for values in own.values() for value in values}
    rest = {name: values for name, values in usual.items() if agrees and taken.isdisjoint(values)}
    return {name: values for name, values in {**rest, **own}.items() if values}


def structure_spelt(name: str) -> str | None:
    """The structure that a label's name stands for, if it is one of the usual spellings."""
    return next((each.name for each in STRUCTURES.values() if re.fullmatch(each.spellings, name)), None)


def describe(legend: Legend, names: Iterable[str] | None = None) -> str:
    """As in 'lv 1, myocardium 2'."""
    return ", ".join(f"{name} {' + '.join(map(str, legend.get(name, ['none'])))}" for name in names or legend)
