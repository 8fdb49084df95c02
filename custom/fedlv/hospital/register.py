"""What a site remembers across its studies: each patient's subset, and whose means it has sent."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedlv.data.site import Site
from fedlv.data.splits import SUBSETS, Splits
from fedlv.files import atomic_writer, exclusive, read_json, write_json
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.hospital.subjects import (
    UNKNOWN_VERSION,
    Subject,
    exposes_few,
    kept_hearts,
    matching_hearts,
    read_hearts,
    read_subjects,
    recognise,
)
from fedlv.migrations.state_folders import stored_splits
from fedlv.protocol.reports import Fault, SiteError
from fedlv.settings import Settings

FOLDER = ".subjects"  # no study can have this name
_RECORD = "register.json"
ALL = "all"  # beside the subsets: the means that describe the whole site


@dataclass(frozen=True)
class EarlierStudy:
    """`splits` are under today's names. `histogram` is None if the study never got as far as sending it.

    `unchanged` says that its subjects' files are provably as they were.
    """

    splits: Splits
    seed: int
    histogram: Sequence[float] | None
    unchanged: bool
    withheld: Sequence[str]


def withheld_subsets(state: SiteState) -> Path:
    """The subsets whose means a study did not send. A lost register needs them to be made again."""
    return state.root / "withheld.json"


def read_earlier_study(state: SiteState, site: Site) -> EarlierStudy:
    """The study in `state`, as it bears on the subjects that `site` has now."""
    enrolment, splits = read_json(state.enrolment), stored_splits(state, site)
    settings = Settings.from_stored(enrolment["settings"])
    sent = ((state.histograms, "before"), (state.cache / "histogram.json", "histogram"))
    histogram = next((read_json(path)[key] for path, key in sent if path.exists()), None)
    used = {name for names in splits.values() for name in names}
    if not used <= set(site.subjects) and (hearts := kept_hearts(state)):  # some may have been renamed
        today = {then: now for now, then in matching_hearts(read_hearts(site), hearts)}
        splits = {
            subset: sorted({today.get(name, name) for name in names}) for subset, names in splits.items()
        }
    same_subjects = replace(site, rows=tuple(row for row in site.rows if row.subject in used))
    unchanged = same_subjects.fingerprint() == enrolment["data"]
    withheld = read_json(withheld_subsets(state)) if withheld_subsets(state).exists() else []
    return EarlierStudy(splits, settings.split_seed, histogram, unchanged, withheld)


@dataclass(frozen=True)
class Withheld:
    """The `subsets`, or ALL, whose means must not leave. `histogram` stands in for the training subjects'."""

    subsets: frozenset[str] = frozenset()
    histogram: Sequence[float] | None = None


class Register:
    """The register in the state folder `root`, as it bears on `site`'s subjects of today.

    It outlives the studies, so that deleting one or reusing its name undoes nothing.
    """

    def __init__(self, root: Path, site: Site) -> None:
        self._root, self._site = root, site
        self._record: dict[str, Any] = {}
        self._hearts: dict[str, str] = {}  # by today's names

    @property
    def is_new(self) -> bool:
        """Whether it has yet to split or to find any study."""
        return not ((self._root / FOLDER / _RECORD).exists() or self._studies())

    def splits(self, state: SiteState, seed: int, *, binding: bool = True) -> Splits:
        """The splits of a new study, in which every known patient keeps their subset.

        Unless they are `binding`, nothing is remembered.
        """
        with self._opened(save=binding) as record:
            if not any(row.split for row in self._site.rows):
                if record["seeds"] and seed not in record["seeds"]:
                    raise SiteError(
                        Fault.SETTINGS_CHANGED,
                        f"{self._root}: the subjects were split with split_seed {record['seeds'][0]}, "
                        f"and keep their subsets in every study. Use that seed, not {seed}.",
                    )
                record["seeds"] = record["seeds"] or [seed]
            known = {
                name: each for name, heart in self._hearts.items() if (each := record["subsets"].get(heart))
            }
            splits = self._site.split(seed, state.inherited_subsets() | known)
            record["subsets"] |= {self._hearts[name]: subset for subset in splits for name in splits[subset]}
            record["studies"] = sorted({*record["studies"], state.root.name})
        return splits

    def clear(self, state: SiteState, splits: Splits, histogram: Sequence[float]) -> Withheld:
        """Decide which of a study's means may leave, and count those as sent from now on."""
        limits = self._site.config.privacy
        floors = dict.fromkeys((ALL, "train"), limits.min_training_subjects)
        with self._opened() as record:
            cohorts = self._cohorts(splits, known=True)
            risky = {
                subset
                for subset, cohort in cohorts.items()
                if exposes_few(
                    cohort,
                    [sent["hearts"] for sent in record["sent"][subset]],
                    floors.get(subset, limits.min_scored_subjects),
                    scored=subset not in floors,
                )
            }
            withheld = frozenset(cohorts if ALL in risky else risky)
            write_json(withheld_subsets(state), sorted(withheld))
            for subset in cohorts.keys() - withheld:
                self._note_sent(subset, cohorts[subset], histogram)
            if "train" not in withheld:
                return Withheld(withheld)
            nearest = min(
                record["sent"]["train"], key=lambda sent: len(sent["hearts"].keys() ^ cohorts["train"])
            )
            return Withheld(withheld, nearest["histogram"])

    def clear_misses(self, model: str, missed: Sequence[object]) -> bool:
        """Whether means of the `model` with this checksum may leave, over all but the `missed` cases.

        Beside its earlier means over other cases, they would give the scores of those that differ.
        """
        with self._opened() as record:
            digest = hashlib.sha256(repr(missed).encode()).hexdigest()
            return bool(record.setdefault("missed", {}).setdefault(model, digest) == digest)

    @cached_property
    def _subjects(self) -> dict[str, Subject]:
        return read_subjects(self._site)

    @contextmanager
    def _opened(self, *, save: bool = True) -> Iterator[dict[str, Any]]:
        """The record, brought up to date. It is saved only if the block succeeds."""
        folder, subjects = self._root / FOLDER, self._subjects
        path, pictures = folder / _RECORD, folder / "textures.npz"
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder):
            empty: dict[str, Any] = {"names": {}, "subsets": {}, "seeds": [], "studies": []}
            empty |= {"format_version": FORMAT_VERSION, "sent": {subset: [] for subset in (ALL, *SUBSETS)}}
            record = self._record = read_json(path) if path.exists() else empty
            textures = {}
            if pictures.exists():
                with np.load(pictures) as stored:
                    textures = {heart: stored[heart] for heart in stored if heart in record["names"]}
            self._hearts = recognise(subjects, record["names"], textures)
            for name, subject in subjects.items():
                heart = self._hearts.setdefault(name, str(len(record["names"])))
                record["names"][heart], textures[heart] = name, subject.texture
            for enrolment in self._studies():
                if enrolment.parent.name not in record["studies"]:
                    self._take_in(read_earlier_study(SiteState(enrolment.parent), self._site))
                    record["studies"].append(enrolment.parent.name)
            yield record
            if not save:
                return
            with atomic_writer(pictures) as file:
                np.savez_compressed(file, **textures)
            write_json(path, record)

    def _studies(self) -> list[Path]:
        return sorted(self._root.glob(f"*/{SiteState(Path()).enrolment}"))

    def _take_in(self, study: EarlierStudy) -> None:
        """A study that the register lacks. Of two subsets, a patient keeps the more exposed."""
        record = self._record
        absent = {name: heart for heart, name in record["names"].items() if name not in self._hearts}
        for subset, names in study.splits.items():
            for name in names:
                heart = self._hearts.setdefault(name, absent.get(name, str(len(record["names"]))))
                record["names"][heart] = name
                record["subsets"][heart] = min(
                    subset, record["subsets"].get(heart, subset), key=SUBSETS.index
                )
        if study.seed not in record["seeds"]:
            record["seeds"].append(study.seed)
        for subset, cohort in self._cohorts(study.splits, known=study.unchanged).items():
            if study.histogram and subset not in study.withheld:
                self._note_sent(subset, cohort, study.histogram)
        self._hearts = {name: self._hearts[name] for name in self._subjects}

    def _cohorts(self, splits: Splits, *, known: bool) -> dict[str, dict[str, Any]]:
        def member(name: str) -> list[Any]:
            subject = self._subjects.get(name)
            return [
                subject.version if subject and known else UNKNOWN_VERSION,
                subject.measurable if subject else [],
            ]

        groups = splits | {ALL: [name for names in splits.values() for name in names]}
        return {
            subset: {self._hearts[name]: member(name) for name in names} for subset, names in groups.items()
        }

    def _note_sent(self, subset: str, hearts: dict[str, Any], histogram: Sequence[float]) -> None:
        sent = self._record["sent"][subset]
        if all(each["hearts"] != hearts for each in sent):
            sent.append({"hearts": hearts} | ({"histogram": list(histogram)} if subset == "train" else {}))
