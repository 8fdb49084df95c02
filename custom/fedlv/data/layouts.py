"""The four ways in which a site's folder can list its scans."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fedlv.data.config import SiteConfig
from fedlv.data.folder import NiftiIndex, find_path, walk_files
from fedlv.data.images.nifti import nifti_stem
from fedlv.data.labels.legend import IGNORE, Legend, legend_of, overridden, structure_spelt
from fedlv.data.scan import Scan
from fedlv.data.text import plain_key, read_json_object, read_table, read_text, unique_keys, whole_number
from fedlv.errors import UserError, suggest

_PHASES = {"ED": r"ed|(end ?)?diastol(e|ic)", "ES": r"es|(end ?)?systol(e|ic)"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "val", "valid"), "validation"
)


@dataclass
class Listing:
    layout: str
    labels: Legend
    scans: list[Scan] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unlabelled: int = 0

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """One bad entry must not hide the next."""
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))


def list_scans(root: Path, config: SiteConfig) -> Listing:
    listing = _list_by_layout(root, config)
    if config.centre is not None and listing.layout != "M&Ms":
        raise UserError(
            f"{root}: site.yaml names a centre, but this is {listing.layout} layout. Remove 'centre'."
        )
    return listing


def _list_by_layout(root: Path, config: SiteConfig) -> Listing:
    if table := find_path(root, "cases.csv"):
        return _list_cases(table, config)
    paths = list(walk_files(root))
    files = NiftiIndex(paths)
    if description := find_path(root, "dataset.json"):
        return _list_nnunet(description, files, config)
    if infos := [path for path in paths if path.name.lower() == "info.cfg"]:
        return _list_acdc(infos, files, config)
    if cines := [path for path in files.paths if nifti_stem(path).lower().endswith("_sa")]:
        return _list_mnms(_mnms_table(root, paths), cines, files, config)
    raise UserError(
        f"{root}: no known layout. Expected cases.csv, dataset.json (nnU-Net), folders with Info.cfg (ACDC) "
        "or *_sa.nii.gz files with their CSV (M&Ms)."
    )


def _list_cases(table: Path, config: SiteConfig) -> Listing:
    listing = Listing("cases.csv", overridden(legend_of(lv=1, myocardium=2), config.labels))
    required = ("subject", "phase", "image", "label")
    for place, row in read_table(table, required, ("split", "frame")):
        with listing.noting_problems():
            if blank := [name for name in required if not row[name]]:
                raise UserError(f"{place}: no {' or '.join(blank)}. Fill it in, or delete the row.")
            split = plain_key(row["split"])
            if split and split not in _SPLITS:
                raise UserError(f"{place}: unknown split '{split}'. {suggest(split, set(_SPLITS.values()))}")
            image, label = (find_path(table.parent, row[name]) for name in ("image", "label"))
            if not (image and label):
                missing = row["label" if image else "image"]
                raise UserError(f"{place}: no such file: {missing}. Give its path from the table's folder.")
            frame = whole_number(row["frame"], f"{place}: frame") if row["frame"] else None
            listing.scans.append(
                Scan(row["subject"], _phase(row["phase"]), image, label, frame, _SPLITS.get(split))
            )
    return listing


def _phase(written: str) -> str:
    named = (phase for phase, spellings in _PHASES.items() if re.fullmatch(spellings, plain_key(written)))
    return next(named, written.lower())


def _list_nnunet(description: Path, files: NiftiIndex, config: SiteConfig) -> Listing:
    listing = Listing("nnU-Net", config.labels or _nnunet_labels(description))
    images, labels = (find_path(description.parent, name) for name in ("imagesTr", "labelsTr"))
    if not (images and labels):
        raise UserError(f"{description.parent}: nnU-Net layout needs the folders imagesTr and labelsTr.")
    cases = {}
    for path in files.paths:
        if path.parent in (images, labels):
            case = re.sub(r"_0000$", "", nifti_stem(path)) if path.parent == images else nifti_stem(path)
            cases[case.casefold()] = case
    for case in cases.values():
        with listing.noting_problems():
            named = re.fullmatch(r"(.+)_(ED|ES|frame\d+)", case, re.IGNORECASE)
            subject, phase = (named[1], _phase(named[2])) if named else (case, "single")
            listing.scans.append(
                Scan(subject, phase, files.find(images, f"{case}_0000"), files.find(labels, case))
            )
    return listing


def _nnunet_labels(description: Path) -> Legend:
    labels = read_json_object(description).get("labels")
    if not isinstance(labels, dict):
        raise UserError(
            f'{description}: no "labels". Add them, as in "labels": {{"background": 0, "LV": 1}}.'
        )
    if all(key.isdigit() for key in labels):  # nnU-Net v1 maps values to names
        labels = unique_keys(((name, value) for value, name in labels.items()), description)
    found: dict[str, list[int]] = {}
    for name, value in labels.items():
        if meaning := IGNORE if name == IGNORE else structure_spelt(name):
            found.setdefault(meaning, []).append(whole_number(value, f"{description}: label '{name}'"))
    unknown = [
        n for n in labels if not (structure_spelt(n) or re.fullmatch("background|ignore|rv.*|right.*", n))
    ]
    if (
        "lv" not in found
        or any(len(v) > 1 for v in found.values())
        or (unknown and "myocardium" not in found)
    ):
        raise UserError(
            f"{description}: cannot tell the cavity and the myocardium "
            f"from the label names {', '.join(labels)}. "
            "Name them LV and MYO, or give 'labels' in site.yaml."
        )
    return {name: tuple(values) for name, values in found.items()}


def _list_acdc(infos: list[Path], files: NiftiIndex, config: SiteConfig) -> Listing:
    listing = Listing("ACDC", overridden(legend_of(lv=3, myocardium=2, rv=1), config.labels))
    prefixes = {
        path.parent: named[1]
        for path in files.paths
        if (named := re.fullmatch(r"(.+)_frame\d+", nifti_stem(path), re.IGNORECASE))
    }
    for folder in sorted(prefixes.keys() - {info.parent for info in infos}):
        listing.problems.append(f"{folder}: no Info.cfg. Add one with the lines 'ED: n' and 'ES: n'.")
    for info in infos:
        with listing.noting_problems():
            entries = re.findall(
                r"^[ \t]*(E[DS])[ \t]*[:=]([^#;\n]*)", read_text(info), re.IGNORECASE | re.MULTILINE
            )
            frames = unique_keys(
                ((key, whole_number(value.strip(" \t'\""), f"{info}: {key}")) for key, value in entries), info
            )
            if len(frames) < 2:
                raise UserError(f"{info}: needs the lines 'ED: n' and 'ES: n', with frames counted from 1.")
            for phase in ("ED", "ES"):
                stem = f"{prefixes.get(info.parent, info.parent.name)}_frame{frames[phase.lower()]:02d}"
                image, label = files.find(info.parent, stem), files.find(info.parent, f"{stem}_gt")
                listing.scans.append(Scan(info.parent.name, phase, image, label))
    return listing


def _mnms_table(root: Path, paths: list[Path]) -> Path:
    tables = [path for path in paths if path.suffix.lower() == ".csv"]
    named = [path for path in tables if "information" in path.name.lower()] or tables
    if len(named) != 1:
        raise UserError(f"{root}: M&Ms layout needs one dataset information CSV, but has {len(named)}.")
    return named[0]


def _list_mnms(table: Path, cines: list[Path], files: NiftiIndex, config: SiteConfig) -> Listing:
    listing = Listing("M&Ms", overridden(legend_of(lv=1, myocardium=2, rv=3), config.labels))
    columns = ["external code", "ed", "es", *(["centre"] if config.centre is not None else [])]
    rows: dict[str, list[tuple[str, dict[str, str]]]] = {}
    for place, row in read_table(table, columns):
        rows.setdefault(row["external code"].casefold(), []).append((place, row))
    for cine in cines:
        with listing.noting_problems():
            subject = nifti_stem(cine)[: -len("_sa")]
            entries = rows.get(subject.casefold(), [])
            if len({tuple(row[name] for name in columns[1:]) for _, row in entries}) != 1:
                raise UserError(f"{table}: needs one row for {subject}, but has {len(entries)}.")
            place, row = entries[0]
            if config.centre is not None and whole_number(row["centre"], f"{place}: Centre") != config.centre:
                continue
            if re.fullmatch("unlabell?ed", cine.parent.parent.name, re.IGNORECASE):
                listing.unlabelled += 1
                continue
            label = files.find(cine.parent, f"{subject}_sa_gt")
            for phase in ("ED", "ES"):
                frame = whole_number(row[phase.lower()], f"{place}: {phase}")
                listing.scans.append(Scan(subject, phase, cine, label, frame))
    return listing
