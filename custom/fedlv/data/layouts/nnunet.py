"""nnU-Net's raw data sets: dataset.json, imagesTr and labelsTr."""

import re
from contextlib import suppress
from pathlib import Path

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.config import SiteConfig
from fedlv.data.folder import VolumeIndex, find_path
from fedlv.data.labels.legend import EPICARDIUM, Legend, is_papillary, meaning_of, overridden
from fedlv.data.scan import HOW_TO_LABEL, UNKNOWN_PHASE, Listing, Scan, phase_named
from fedlv.data.text import read_json_object, unique_keys, whole_number
from fedlv.errors import UserError

_GAP = r"[-_. ]"
_PHASE = (
    rf"(?P<ED>edv?|(end{_GAP}?)?dia(st(ole|olic)?)?)|(?P<ES>esv?|(end{_GAP}?)?sys(t(ole|olic)?)?)"
    rf"|frame{_GAP}?(?P<frame>\d+)"
)
# A phase is a word of its own: P-ED, P.es, P01ED, ED_P01 and P_diastole_sax, but not FRED.
_CASE = re.compile(
    rf"(?P<before>.*)(?<![a-z])(?<!end{_GAP})(?:{_PHASE})(?![a-z])(?P<after>.*)", re.IGNORECASE
)


def list_nnunet(description: Path, files: VolumeIndex, config: SiteConfig) -> Listing:
    """A scan for each case, whose name gives its subject and phase."""
    listing = Listing("nnU-Net", _legend(description, config.labels))
    images, labels = (find_path(description.parent, name) for name in ("imagesTr", "labelsTr"))
    if not (images and labels):
        raise UserError(
            f"{description.parent}: nnU-Net layout needs the folders imagesTr and labelsTr. {HOW_TO_LABEL}"
        )
    cases = {}
    for path, stem in files.stems.items():
        if path.parent in (images, labels):
            case = stem.removesuffix("_0000") if path.parent == images else stem
            cases[case.casefold()] = case
    if not cases:
        listing.problems.append(
            f"{images}: holds no NIfTI, NRRD or MetaImage files. Convert the scans to one."
        )
    for case in cases.values():
        with listing.noting_problems():
            image, label = files.find(images, f"{case}_0000"), files.find(labels, case)
            if named := re.fullmatch(r"(.+)_(ED|ES|frame\d+)", case, re.IGNORECASE):
                listing.scans.append(Scan(named[1], phase_named(named[2]), image, label))
            else:
                listing.scans.append(
                    Scan(*subject_and_phase(case), image, label, stored_as=(case, UNKNOWN_PHASE))
                )
    return listing


def subject_and_phase(case: str) -> tuple[str, str]:
    """The subject and the phase, if any, that a file name without its ending spells."""
    named = _CASE.fullmatch(case)
    parts = [part.strip("-_. ") for part in named.group("before", "after")] if named else []
    if not (named and any(parts)):
        return case, UNKNOWN_PHASE
    phase = "ED" if named["ED"] else "ES" if named["ES"] else f"frame{named['frame']}"
    return "_".join(filter(None, parts)), phase


def _legend(description: Path, own: Legend | None) -> Legend:
    if own and any(isinstance(value, int) for value in own.get(CAVITY.name, ())):
        usual: Legend = {}
        with suppress(UserError):  # site.yaml is the remedy for names that cannot be understood
            usual = _resolve(_regions(description), {})[0]
        return overridden(usual, own)
    regions = _regions(description)
    legend, unclear = _resolve(regions, own or {})
    if unclear:
        raise UserError(
            f"{description}: cannot tell the cavity and the myocardium "
            f"from the label names {', '.join(regions)}. "
            "Name them LV and MYO, or give 'labels' in site.yaml."
        )
    return overridden(legend, own)


def _regions(description: Path) -> dict[str, set[int]]:
    """The values of each label. One with several is a region, such as the ventricle with its wall."""
    labels = read_json_object(description).get("labels")
    if not isinstance(labels, dict):
        raise UserError(
            f'{description}: no "labels". Add them, as in "labels": {{"background": 0, "LV": 1}}.'
        )
    if all(key.isdigit() for key in labels):  # nnU-Net v1 maps values to names
        labels = unique_keys(((name, value) for value, name in labels.items()), description)
    return {
        name: {
            whole_number(value, f"{description}: label '{name}'")
            for value in (values if isinstance(values, list) else [values])
        }
        for name, values in labels.items()
    }


def _resolve(regions: dict[str, set[int]], own: Legend) -> tuple[Legend, bool]:
    """Give each value to the smallest named region that holds it, and say if any doubt remains."""
    listed = {value: name for name, values in own.items() for value in values}
    legend: dict[str, list[int]] = {}
    named_twice, unknown = False, set()
    parts = {
        name for name in regions if name in listed or is_papillary(name) or meaning_of(name) == EPICARDIUM
    }
    for name, values in sorted(regions.items(), key=lambda item: (len(item[1]), item[0] in parts)):
        meaning = listed.get(name) or meaning_of(name)
        cavity = set(legend.get(CAVITY.name, ()))
        if meaning == EPICARDIUM or (meaning == CAVITY.name and cavity and cavity < values):
            meaning = MYOCARDIUM.name
        rest = values.difference([0], *legend.values())
        if meaning and rest:
            named_twice |= meaning in legend and len(values) == 1 and name not in parts
            legend.setdefault(meaning, []).extend(sorted(rest))
        elif not re.match("rv|right", name):
            unknown |= rest
    doubt = unknown.difference(*legend.values()) and MYOCARDIUM.name not in legend
    unclear = bool(named_twice or doubt or CAVITY.name not in legend)
    return {name: tuple(values) for name, values in legend.items()}, unclear
