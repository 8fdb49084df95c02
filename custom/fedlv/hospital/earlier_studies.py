"""What a study's folder tells of the subjects that it used, where the register lacks that study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.files import read_json
from fedlv.hospital.state import SiteState
from fedlv.hospital.subjects import kept_hearts, matching_hearts, read_hearts
from fedlv.settings import Settings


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


def stored_splits(state: SiteState, site: Site) -> Splits:
    """A study's splits under today's names. fedlv 0.1.0 took nnU-Net's P-ED and P-ES for two subjects."""
    today = {name.casefold(): name for name in site.subjects}
    today |= {row.stored_as[0].casefold(): row.subject for row in site.rows if row.stored_as}
    stored = read_json(state.splits)["subjects"]
    return {
        subset: sorted({today.get(each.casefold(), each) for each in stored[subset]}) for subset in stored
    }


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
