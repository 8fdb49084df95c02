"""Whose study it is: the one rule for subjects, in `predict`, `check` and accepted/."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain, count
from typing import NamedTuple, TypeVar

from fedlv.data.text import plain_key

_Key = TypeVar("_Key", bound=Hashable)
_STANDS_FOR_NOBODY = re.compile(
    r"(anon[a-z]*+|unknown|unk|default|none|null|na|no|not|available|given|removed|redacted|deidentified|deid|dummy|empty|"
    r"test|patient|subject|research|name|id|first|last|johndoe|doejohn|janedoe|doejane|x|0|9{3,}+)*"
    r"|12345(6|67|678|6789|67890)?|(?P<digit>\d)(?P=digit){4,}"
)
_MAX_VISITS = 12  # more studies under one ID, and no birthday, are more people
_LAST_BLANK_YEAR = 1901  # anonymisers and databases fill a date with one from long ago


@dataclass(frozen=True)
class Identity:
    """What is said of a study's patient and sitting. What is not said, or is a placeholder, is empty.

    `subject` is the user's own word, from a table, and outranks the headers. `name` is a digest.
    """

    subject: str = ""
    patient_id: str = ""
    name: str = ""
    born: str = ""
    sex: str = ""
    date: str = ""  # as in 2024-01-31
    time: str = ""  # as in 0830
    study_uid: str = ""
    images: str = ""  # the scan's fingerprint

    @classmethod
    def of(cls, text: Callable[[str], str]) -> "Identity":
        """From a DICOM header, whose `text` gives the value for a keyword."""
        patient_id, sex = _meant(text("PatientID")), text("PatientSex").strip().upper()
        return cls(
            patient_id=patient_id,
            name=_name_digest(_meant(text("PatientName")), patient_id),
            born=true_date(text("PatientBirthDate")),
            sex=sex if sex in ("F", "M") else "",
            date=true_date(text("StudyDate")),
            time=text("StudyTime").replace(":", "")[:4] if re.search("[1-9]", text("StudyTime")) else "",
            study_uid=text("StudyInstanceUID"),
        )


class Visit(NamedTuple):
    """A study's `subject`, and the `name` that tells it from any other study of that subject."""

    subject: str
    name: str

    def phase(self, phase: str) -> str:
        """The phase as cases.csv gives it, such as 'ED' or 'ED 2024-01-31'."""
        return f"{phase} {self.name}".strip()


def name_subjects(studies: Mapping[str, Identity]) -> dict[str, Visit]:
    """The visit of each study, by the study's name.

    A patient's studies are one subject, or one could be trained on and another tested. That subject is named
    by the user, or else by the patient's ID. A patient's only study gives the subject its own name.
    """
    visits: dict[str, Visit] = {}
    people = same_people(studies)
    wanted = [_subject_name(names, studies) for names in people]
    taken: set[str] = set()
    for names, subject in sorted(
        zip(people, wanted, strict=True), key=lambda each: not studies[each[0][0]].subject
    ):
        choices = chain((subject, names[0]), (f"{names[0]} {number}" for number in count(2)))
        subject = next(each for each in choices if each.casefold() not in taken)
        taken.add(subject.casefold())
        dates = [studies[name].date for name in names]
        for name, day in zip(names, dates, strict=True):
            visits[name] = Visit(
                subject, "" if len(names) == 1 else day if day and dates.count(day) == 1 else name
            )
    return {name: visits[name] for name in studies}


def same_people(studies: Mapping[_Key, Identity]) -> list[list[_Key]]:
    """The studies of each person. An ID under which the headers contradict each other is a placeholder."""
    by_id = defaultdict(list)
    for key, each in studies.items():
        by_id[each.subject.casefold(), "" if each.subject else each.patient_id.casefold()].append(key)
    people: list[list[_Key]] = []
    for (subject, patient_id), keys in by_id.items():
        if subject or (patient_id and _agree([studies[key] for key in keys])):
            people.append(keys)
            continue
        by_name = defaultdict(list)
        for key in keys:
            by_name[studies[key].name, studies[key].born].append(key)
        for (name, born), alike in by_name.items():
            is_one = name and (born or not patient_id) and _agree([studies[key] for key in alike])
            people += [alike] if is_one else [[key] for key in alike]
    return people


def is_placeholder(text: str) -> bool:
    """Whether an ID or a name is one that anonymisers give to everyone."""
    return bool(_STANDS_FOR_NOBODY.fullmatch(re.sub(r"[\W_]", "", plain_key(text))[:64]))


def _subject_name(names: Sequence[str], studies: Mapping[str, Identity]) -> str:
    first = studies[names[0]]
    return first.subject or (first.patient_id if len(names) > 1 else "") or names[0]


def _agree(studies: Sequence[Identity]) -> bool:
    """Whether they can be one person's. A true birthday vouches for a name that changed, as on marriage."""
    names, births, sexes = (
        {getattr(each, field) for each in studies} - {""} for field in ("name", "born", "sex")
    )
    if len(births) > 1 or len(sexes) > 1:
        return False
    if any(not born.endswith("-01-01") for born in births):  # an anonymiser keeps the year at most
        return True
    sittings = {(each.date, each.time, each.study_uid) for each in studies}
    are_at_once = not births and len({each.images for each in studies}) > len(sittings)
    return len(names) <= 1 and len(sittings) <= _MAX_VISITS and not are_at_once


def _name_digest(name: str, patient_id: str) -> str:
    """The same however the name is typed. One that is made of the ID, as S01_baseline is, tells nothing."""
    if not name or (patient_id and patient_id.casefold() in name.casefold()):
        return ""
    letters = (
        each for each in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(each)
    )
    family_and_given = re.sub("(?<=[aou])e", "", " ".join("".join(letters).split("^")[:2]))  # as in Mueller
    return hashlib.sha256(ascii(sorted(re.findall(r"\w+", family_and_given))).encode()).hexdigest()[:16]


def _meant(text: str) -> str:
    return "" if is_placeholder(text) else text.strip()


def true_date(text: str) -> str:
    """A DICOM date as in 2024-01-31, or nothing if it is impossible or blanked."""
    with suppress(ValueError):
        day = date.fromisoformat(text.strip().replace(".", ""))
        return "" if day.year <= _LAST_BLANK_YEAR else str(day)
    return ""
