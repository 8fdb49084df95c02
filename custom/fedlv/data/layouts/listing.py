"""What every layout gives, and the spellings of a phase that they share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fedlv.data.labels.legend import Legend
from fedlv.data.scan import Scan
from fedlv.data.text import plain_key
from fedlv.errors import UserError

HOW_TO_LABEL = (
    "If the scans have no contours yet, run 'fedlv predict MODEL SCANS --out OUT', and correct and accept "
    "its contours in 'fedlv review OUT'. OUT/accepted is then a site."
)
_PHASES = {"ED": r"ed|(end ?)?diastol(e|ic)", "ES": r"es|(end ?)?systol(e|ic)"}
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
