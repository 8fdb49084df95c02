"""The studies that an argument of `predict` stands for: itself, or those in a folder or table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedlv.data.folder import find_path, volume_stem, walk_files
from fedlv.data.layouts.listing import phase_named
from fedlv.data.layouts.nnunet import subject_and_phase
from fedlv.data.text import read_table
from fedlv.errors import UserError
from fedlv.prediction.acquisition import in_metres
from fedlv.prediction.dicom_cohort import DicomIndex
from fedlv.prediction.studies import Study

_LABEL_NAME = re.compile(r"[-_.](gt|seg|labels?|masks?|edited)$|^(gt|seg|label|mask)([-_.]|$)", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"labels?(Tr|Ts)?|masks?|segmentations?|gt", re.IGNORECASE)


def list_studies(
    paths: Sequence[Path], index: Path, on_note: Callable[[str], None]
) -> Iterator[tuple[Study, UserError | None]]:
    """The studies of all these arguments. One that cannot be listed is a single study, with its error.

    The file `index` remembers what DICOM headers said, so that unchanged folders are not read again.
    """
    dicom = DicomIndex(index)
    read_ahead(paths, dicom)
    for path in paths:
        try:
            yield from [(study, None) for study in find_studies(path, dicom, on_note)]
        except UserError as error:
            yield Study.of(path), error


def read_ahead(paths: Iterable[Path], dicom: DicomIndex) -> None:
    """Index all these arguments' folders at once, which is sooner than `find_studies` does one by one."""
    files = []
    for root in (Path(Study.of(path).path) for path in paths):
        with suppress(UserError):  # `find_studies` will say so
            if root.is_dir() and not find_path(root, "cases.csv"):
                files += [file for file in walk_files(root) if not volume_stem(file)]
    dicom.read(dict.fromkeys(files))


def find_studies(path: Path, dicom: DicomIndex, on_note: Callable[[str], None]) -> list[Study]:
    """A folder that holds one study, or none, is one scan under the folder's name."""
    whole = Study.of(path)
    root = Path(whole.path)
    if root.is_file() and root.suffix.lower() in (".csv", ".tsv"):
        return _in_table(root)
    if not root.is_dir():
        return [whole]
    if table := find_path(root, "cases.csv"):
        return _in_table(table)
    files = list(walk_files(root))
    volumes = [file for file in files if volume_stem(file)]
    labels = {file for file in volumes if _is_label(file.relative_to(root))}
    studies = dicom.studies(root, [file for file in files if not volume_stem(file)])
    if len(studies) <= 1 and len(volumes) == len(labels):
        return [whole]
    if labels:
        on_note(
            f"{path}: passed over {len(labels)} files that are named as labels, such as {min(labels).name}."
        )
    subjects: dict[tuple[Path, str], list[tuple[str, Path]]] = defaultdict(list)
    for file in volumes:
        if file not in labels:
            subject, phase = subject_and_phase((volume_stem(file) or "").removesuffix("_0000"))
            if phase_named(subject) in ("ED", "ES"):  # patient1/ED.nii.gz
                subject, phase = file.parent.name, phase_named(subject)
            subjects[file.parent, subject].append((phase, file))
    for (_, subject), phases in subjects.items():
        studies += _studies_of(subject, phases)
    return _named_apart(studies, root)


def _is_label(relative: Path) -> bool:
    in_label_folder = any(_LABEL_FOLDER.fullmatch(part) for part in relative.parent.parts)
    return in_label_folder or bool(_LABEL_NAME.search(volume_stem(relative) or ""))


def _studies_of(subject: str, phases: list[tuple[str, Path]]) -> Iterator[Study]:
    """ED and ES by name or, as in ACDC, a subject's only two numbered frames are a pair."""
    files = list(dict.fromkeys(file for _, file in sorted(phases)))
    named = [file for phase, file in sorted(phases) if phase in ("ED", "ES")]
    numbered = [file for phase, file in sorted(phases) if phase.startswith("frame")]
    is_named = sorted(phase for phase, _ in phases if phase in ("ED", "ES")) == ["ED", "ES"]
    pair = named if is_named else numbered
    if len(set(pair)) == len(pair) == 2 and all(map(volume_stem, pair)):
        yield Study(subject, str(pair[0]), "pair", [str(file) for file in pair])
        files = [file for file in files if file not in pair]
    yield from map(Study.of, files)


def _named_apart(studies: list[Study], root: Path) -> list[Study]:
    """Where names repeat, as cine.nii.gz does, the folders above tell them apart."""
    counts = Counter(study.name for study in studies)
    return [
        replace(study, name=str(Path(study.path).parent.relative_to(root) / study.name))
        if counts[study.name] > 1 and root in Path(study.path).parents
        else study
        for study in studies
    ]


def _in_table(table: Path) -> list[Study]:
    subjects: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    bodies: dict[str, dict[str, float]] = defaultdict(dict)
    for place, row in read_table(table, ("subject", "image"), ("phase", "height", "weight")):
        if not (row["subject"] and row["image"]):
            raise UserError(f"{place}: no subject or no image. Fill it in, or delete the row.")
        image = find_path(table.parent, row["image"]) or table.parent / row["image"]
        subjects[row["subject"]].append((phase_named(row["phase"]), image))
        bodies[row["subject"]] |= dict(_numbers(row, ("height", "weight"), place))
    if not subjects:
        raise UserError(f"{table}: lists no scans. Add a row for each.")
    studies = []
    owners: dict[str, str] = {}
    for subject, phases in subjects.items():
        found, body = list(_studies_of(subject, phases)), bodies[subject]
        for study in found:
            if (owner := owners.setdefault(study.input_path, subject)) != subject:
                raise UserError(
                    f"{table}: '{owner}' and '{subject}' have the same scan, {study.input_path}. "
                    "Correct one, or delete its row."
                )
            name = subject if len(found) == 1 or study.kind == "pair" else f"{subject}/{study.name}"
            studies.append(
                replace(
                    study,
                    name=name,
                    subject=subject,
                    height_m=in_metres(body.get("height")),
                    weight_kg=body.get("weight"),
                )
            )
    return studies


def _numbers(row: dict[str, str], columns: Iterable[str], place: str) -> Iterator[tuple[str, float]]:
    for column in filter(row.get, columns):
        if not re.fullmatch(r"\d{1,3}([.,]\d*)?", row[column]):
            raise UserError(
                f"{place}: the {column} must be a plain number, not '{row[column]}'. Correct it there."
            )
        yield column, float(row[column].replace(",", "."))
