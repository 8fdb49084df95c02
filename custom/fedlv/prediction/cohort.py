"""The studies that an argument of `predict` stands for: itself, or those in a folder or table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedlv.data.archives import archive_problem, is_file, is_folder
from fedlv.data.folder import Folder, find_path, is_dicomdir, volume_stem, walk_folders
from fedlv.data.images.dicom_files import input_files
from fedlv.data.images.image import listed
from fedlv.data.labels.marking import phase_and_visit
from fedlv.data.layouts.nnunet import subject_and_phase
from fedlv.data.scan import phase_named
from fedlv.data.text import plain_name, read_table
from fedlv.errors import UserError
from fedlv.prediction.dicom_cohort import dicom_studies
from fedlv.prediction.dicom_index import DicomIndex
from fedlv.prediction.studies import ImagingStudy, in_metres

_LABEL_NAME = re.compile(r"[-_.](gt|seg|labels?|masks?|edited)$|^(gt|seg|label|mask)([-_.]|$)", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"labels?(Tr|Ts)?|masks?|segmentations?|gt", re.IGNORECASE)


def list_studies(
    paths: Sequence[Path], index: Path, on_note: Callable[[str], None]
) -> Iterator[tuple[ImagingStudy, UserError | None]]:
    """The studies of all these arguments. One that cannot be listed is a single study, with its error.

    The file `index` remembers what DICOM headers said, so that unchanged folders are not read again.
    """
    dicom = DicomIndex(index)
    wholes = [ImagingStudy.of(path) for path in paths]
    walks = [_walked(whole) for whole in wholes]
    parts = dicom.parts([folder for walk in walks if isinstance(walk, list) for folder in walk])
    found: list[tuple[ImagingStudy, UserError | None]] = []
    for whole, walk in zip(wholes, walks, strict=True):
        try:
            if isinstance(walk, UserError):
                raise walk
            if isinstance(walk, Path):
                studies = _in_table(walk)
            else:
                studies = _in_folders(whole, walk, *dicom_studies(_top(whole), walk, parts, dicom), on_note)
            found += [(study, None) for study in studies]
        except UserError as error:
            found.append((whole, error))
    dicom.save()
    yield from found


def _top(whole: ImagingStudy) -> str:
    return str(Path(whole.path).parent) if is_dicomdir(whole.path) else whole.path


def _walked(whole: ImagingStudy) -> list[Folder] | Path | UserError:
    """An argument's folders, of which a file has none; or its table; or why it cannot be listed."""
    root = Path(whole.path)
    try:
        if is_folder(root):
            return find_path(root, "cases.csv") or list(walk_folders(root, into_archives=True))
        if is_dicomdir(root):
            names = defaultdict(list)
            for file in sorted(input_files(root)):
                names[str(file.parent)].append(file.name)
            return [Folder(*each) for each in names.items()]
    except UserError as error:
        return error
    return root if root.suffix.lower() in (".csv", ".tsv") and is_file(root) else []


def _in_folders(
    whole: ImagingStudy,
    folders: list[Folder],
    studies: list[ImagingStudy],
    loose: list[str],
    on_note: Callable[[str], None],
) -> list[ImagingStudy]:
    """A folder that holds one DICOM study, or no study, is one scan under the folder's name."""
    root = Path(_top(whole))
    volumes = [Path(folder.path, name) for folder in folders for name in folder.names if volume_stem(name)]
    labels = {file for file in volumes if _is_label(file.relative_to(root))}
    # An archive that is not read gets a row, which says why.
    packed = [ImagingStudy.of(Path(file)) for file in loose if archive_problem(Path(file))]
    if len(studies) <= 1 and len(volumes) == len(labels) and not packed:
        return [whole]
    if others := [Path(file).relative_to(root) for file in loose if not archive_problem(Path(file))]:
        on_note(f"{whole.path}: passed over what is no scan and lies with none: {listed(others)}.")
    if labels:
        example = min(labels).name
        on_note(f"{whole.path}: passed over {len(labels)} files that are named as labels, such as {example}.")
    subjects: dict[tuple[Path, str], list[tuple[str, Path]]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for file in volumes:
        if file not in labels:
            subject, phase = subject_and_phase(plain_name(volume_stem(file) or "").removesuffix("_0000"))
            if phase_named(subject) in ("ED", "ES"):  # patient1/ED.nii.gz
                subject, phase = file.parent.name, phase_named(subject)
            subject = spellings.setdefault(subject.casefold(), subject)
            subjects[file.parent, subject].append((phase, file))
    for (_, subject), phases in subjects.items():
        studies += _studies_of(subject, phases)
    return _named_apart(studies + packed, root)


def _is_label(relative: Path) -> bool:
    in_label_folder = any(_LABEL_FOLDER.fullmatch(part) for part in relative.parent.parts)
    return in_label_folder or bool(_LABEL_NAME.search(volume_stem(relative) or ""))


def _studies_of(subject: str, phases: list[tuple[str, Path]]) -> Iterator[ImagingStudy]:
    """ED and ES by name or, as in ACDC, a subject's only two numbered frames are a pair."""
    files = list(dict.fromkeys(file for _, file in sorted(phases)))
    named = [file for phase, file in sorted(phases) if phase in ("ED", "ES")]
    numbered = [file for phase, file in sorted(phases) if phase.startswith("frame")]
    is_named = sorted(phase for phase, _ in phases if phase in ("ED", "ES")) == ["ED", "ES"]
    pair = named if is_named else numbered
    if len(set(pair)) == len(pair) == 2 and all(map(volume_stem, pair)):
        yield ImagingStudy(subject, str(pair[0]), "pair", [str(file) for file in pair], is_ed_and_es=is_named)
        files = [file for file in files if file not in pair]
    yield from map(ImagingStudy.of, files)


def _named_apart(studies: list[ImagingStudy], root: Path) -> list[ImagingStudy]:
    """Where names repeat, as cine.nii.gz does, the folders above tell them apart."""
    counts = Counter(study.name for study in studies)
    return [
        replace(study, name=str(Path(study.path).parent.relative_to(root) / study.name))
        if counts[study.name] > 1 and root in Path(study.path).parents
        else study
        for study in studies
    ]


def _in_table(table: Path) -> list[ImagingStudy]:
    visits: dict[tuple[str, str], list[tuple[str, Path]]] = defaultdict(list)
    bodies: dict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for place, row in read_table(table, ("subject", "image"), ("phase", "height", "weight")):
        if not (row["subject"] and row["image"]):
            raise UserError(f"{place}: no subject or no image. Fill it in, or delete the row.")
        subject = spellings.setdefault(plain_name(row["subject"]).casefold(), plain_name(row["subject"]))
        image = find_path(table.parent, row["image"]) or table.parent / row["image"]
        phase, visit = phase_and_visit(phase_named(row["phase"]))
        visits[subject, visit].append((phase, image))
        bodies[subject, ImagingStudy.of(image).path] += _numbers(row, ("height", "weight"), place)
    if not visits:
        raise UserError(f"{table}: lists no scans. Add a row for each.")
    found = [
        (subject, visit, study)
        for (subject, visit), phases in visits.items()
        for study in _studies_of(subject, phases)
    ]
    counts = Counter(subject for subject, *_ in found)
    studies = []
    owners: dict[str, str] = {}
    for subject, visit, study in found:
        if (owner := owners.setdefault(study.input_path, subject)) != subject:
            raise UserError(
                f"{table}: '{owner}' and '{subject}' have the same scan, {study.input_path}. "
                "Correct one, or delete its row."
            )
        # People grow and gain weight between visits, so a study has only what its own rows say.
        said = {
            each
            for file in study.files or [study.path]
            for each in bodies[subject, ImagingStudy.of(Path(file)).path]
        }
        if len(body := dict(said)) < len(said):
            raise UserError(
                f"{table}: the rows of one scan of '{subject}' differ in height or weight. Correct one."
            )
        own = visit if study.kind == "pair" else study.name
        name = f"{subject}/{own}" if own and counts[subject] > 1 else subject
        studies.append(
            replace(
                study, name=name, subject=subject, height_m=body.get("height"), weight_kg=body.get("weight")
            )
        )
    return studies


def _numbers(row: dict[str, str], columns: Iterable[str], place: str) -> Iterator[tuple[str, float]]:
    for column in filter(row.get, columns):
        if not re.fullmatch(r"\d{1,3}([.,]\d*)?", row[column]):
            raise UserError(
                f"{place}: the {column} must be a plain number, not '{row[column]}'. Correct it there."
            )
        number = float(row[column].replace(",", "."))
        yield column, round(in_metres(number) or 0, 4) if column == "height" else number
