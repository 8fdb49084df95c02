"""The files in a results folder that may correct a study, known by their names."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fedlv.data.images.image import listed
from fedlv.errors import UserError
from fedlv.prediction.history import Entry
from fedlv.prediction.result import IMAGE, MASK
from fedlv.prediction.results_store import ResultsStore

_ENDING = r"\.(nii(\.gz)?|(seg\.)?nrrd|mha|dcm)"
_EDITED = re.compile(rf"(_(?P<when>ed|es|frame\d{{1,4}}))?(_series[\d-]+)?_edited{_ENDING}", re.IGNORECASE)
_OWN_SEG = re.compile(r"_(?P<when>ED|ES)(_series[\d-]+)?_seg\.dcm")
_STEM_ENDS = re.compile(r"(?=[\W_]|ed|es|seg|corr|final|mask|label)", re.IGNORECASE)
_OWN_FOLDERS = ("accepted", "earlier", "review")
# Whatever a program for contours may save, read or not.
_ANY_LABEL = re.compile(
    r"\.(nii|nrrd|nhdr|mh[ad]|dcm|dicom|seg|hdr|mg[hz]|vtk|gipl|mrb|cvi42wsx?)(\.(gz|zip))?$", re.IGNORECASE
)


@dataclass(frozen=True)
class CorrectionFiles:
    """A folder's label files, under the `stems` of the studies that they are named after, or as `strays`."""

    folder: Path
    by_stem: dict[str, list[str]]
    strays: list[str]

    @classmethod
    def find(cls, store: ResultsStore, start: str = "") -> "CorrectionFiles":
        """Those whose names `start` so. Each is of the longest stem that it begins with, in any case."""
        # The files come first: a running `predict` stores a study before it writes that study's files.
        names = sorted(os.listdir(store.folder))  # noqa: PTH208  (there may be 50,000)
        studies, here = store.stems_and_inputs(), f"{store.folder.resolve()}/"
        known, found = (
            {stem.casefold(): stem for stem, _ in studies},
            cls(store.folder, defaultdict(list), []),
        )
        inputs = {path.removeprefix(here) for _, path in studies}
        for name in (each for each in names if each.casefold().startswith(start.casefold())):
            if _ANY_LABEL.search(name) and not name.startswith("._") and name not in inputs:
                starts = [name[: end.start()].casefold() for end in _STEM_ENDS.finditer(name)][::-1]
                owners = [known[start] for start in starts if start in known]
                # With studies 'p' and 'p_ED', p_ED_seg.dcm is the former's.
                exact = (stem for stem in owners if _OWN_SEG.fullmatch(name, len(stem)))
                (found.by_stem[next(exact, owners[0])] if owners else found.strays).append(name)
        return found

    def unclaimed(self) -> str:
        """A sentence on the label files of no study, here and in the user's subfolders. Empty if none."""
        with os.scandir(self.folder) as inside:
            folders = [Path(each) for each in inside if each.is_dir() and each.name not in _OWN_FOLDERS]
        below = (path for each in folders if each.name[0] != "." for path in sorted(each.glob("*")))
        names = [
            *self.strays,
            *(f"{path.parent.name}/{path.name}" for path in below if _ANY_LABEL.search(path.name)),
        ]
        return f"Not read, as no study's correction has such a name: {listed(names)}" if names else ""

    def of(self, entry: Entry) -> list[str]:
        """The study's masks, SEGs and corrections. The mask comes first, as the others are laid over it."""
        names = [name for name in self.by_stem.get(entry.stem, ()) if name != IMAGE.format(entry.stem)]
        return sorted(names, key=lambda name: name != MASK.format(entry.stem))

    def may_be_new(self, entry: Entry) -> bool:
        """False only if there is surely nothing to take in. No file is read."""
        return bool(entry.unread) or not all(entry.copies.is_stamped(self.folder, n) for n in self.of(entry))


def moment_of(entry: Entry, name: str) -> str:
    """What a correction's name says that it is of: 'ED', 'ES', a frame's number, or nothing."""
    start = len(entry.stem)
    if not (named := _EDITED.fullmatch(name, start) or _OWN_SEG.fullmatch(name, start)):
        raise misnamed(entry, name)
    return (named["when"] or "").upper().removeprefix("FRAME")


def other_series(entry: Entry, name: str) -> list[str]:
    """For the SEG of one series among several, fedlv's own SEGs of that phase's other series."""
    if not (named := re.match(r"_(ED|ES)_series[\d-]+_", name[len(entry.stem) :])):
        return []
    phase, own = f"{entry.stem}_{named[1]}_series", f"{entry.stem}{named[0]}"
    return [each for each in entry.copies.written if each.startswith(phase) and not each.startswith(own)]


def misnamed(entry: Entry, name: str) -> UserError:
    """A correction that went unread would leave the model's mask to be measured, and to become a label."""
    is_cine = len(entry.present.frames) > 1
    moments = [f"_{phase}" for phase in (*entry.present.measurement.phases, "frame7")] if is_cine else [""]
    names = " or ".join(f"{entry.stem}{moment}_edited" for moment in moments)
    return UserError(
        f"{name} looks like a correction, but is not read under that name. Save it over "
        f"{MASK.format(entry.stem)}, name a single frame {names} with one ending (.nii.gz, .seg.nrrd, .mha "
        "or .dcm), or move it out of the folder."
    )
