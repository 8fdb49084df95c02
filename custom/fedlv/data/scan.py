"""A site's labelled scans, each a subject at one phase: as a layout lists them, and in memory."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fedlv.data.images.image import Spacing, Volume
from fedlv.data.labels.legend import Legend
from fedlv.data.text import plain_key
from fedlv.errors import UserError

EVERY_PHASE = ""  # of a row that stands for all the frames that its label names
UNKNOWN_PHASE = "single"

HOW_TO_LABEL = (
    "If the scans have no contours yet, run 'fedlv predict MODEL SCANS --out OUT', and correct and accept "
    "its contours in 'fedlv review OUT'. OUT/accepted is then a site."
)
_PHASES = {"ED": r"ed|(end ?)?diastol(e|ic)", "ES": r"es|(end ?)?systol(e|ic)"}


@dataclass(frozen=True)
class Scan:
    """Where a scan lies. `image` and `label` are each a file or a folder."""

    subject: str
    phase: str
    image: Path
    label: Path
    frame: int | None = None  # from 0, in a cine
    split: str | None = None
    further_labels: tuple[Path, ...] = ()
    # The subject and phase by which stored studies know this scan, if its name was read otherwise in 0.1.0.
    stored_as: tuple[str, str] | None = None
    visit: str = ""  # tells an EVERY_PHASE row from the subject's other studies, and ends its phases' names
    row: "Scan | None" = field(default=None, repr=False)  # the EVERY_PHASE row that this is one frame of

    @property
    def labels(self) -> tuple[Path, ...]:
        """Every file or folder of labels."""
        return (self.label, *self.further_labels)

    def in_phase(self, phase: str, frame: int | None) -> "Scan":
        """One of the frames that this row stands for. A row that names its phase stands for itself."""
        if self.phase != EVERY_PHASE:
            return self
        return replace(self, phase=f"{phase} {self.visit}".strip(), frame=frame, row=self)


@dataclass(frozen=True)
class LabelledScan:
    """One frame of an `Image` with its labels. Arrays are (slices, rows, columns).

    `mask` has the values of `fedlv.anatomy`. `label` has the file's own values, which `legend` explains.
    `notes` name input that was left out; they hold paths, and so stay at the site.
    """

    scan: Scan
    voxels: np.ndarray
    label: np.ndarray
    mask: np.ndarray
    spacing: Spacing
    # For each structure that is labelled anywhere, the slices on which it is: bool (slices,).
    labelled: Mapping[str, np.ndarray]
    ignored: np.ndarray | None = None  # voxels that are neither a structure nor background
    legend: Legend = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    affine: np.ndarray | None = None  # as an Image's


@dataclass(frozen=True)
class LabelledBeat:
    """What `predict` would segment in one go: a cine, an ED and ES pair, or a stack.

    `scans` are its labelled frames, each with its index. A pair's shallower stack is padded at its end.
    """

    volume: Volume
    scans: list[tuple[int, LabelledScan]]


_PHASES |= {f"RV_{phase}": f"rv ?({spellings})" for phase, spellings in _PHASES.items()}


@dataclass
class Listing:
    """A layout's rows and what its masks' values mean. `unlabelled` names what it sets aside."""

    layout: str
    labels: Legend
    scans: list[Scan] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """One bad entry must not hide the next."""
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))


def phase_named(written: str) -> str:
    """ED or ES however it is spelt, and any other phase in lower case."""
    named = (phase for phase, spellings in _PHASES.items() if re.fullmatch(spellings, plain_key(written)))
    return next(named, written.lower())
