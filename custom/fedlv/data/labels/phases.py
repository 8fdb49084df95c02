"""Which of a cine's labelled frames are ED and ES, for each ventricle."""

import re
from collections.abc import Mapping

import numpy as np

from fedlv.anatomy import CAVITY, RIGHT_VENTRICLE
from fedlv.data.images.notes import listed
from fedlv.data.labels.marking import Labels
from fedlv.data.scan import UNKNOWN_PHASE

_FEW_FRAMES = 4
_RIGHT = "RV_"
_VISIT = re.compile(r"((?:RV_)?E[DS]|(?:RV_)?frame\d+|single) (.+)", re.IGNORECASE)


def phase_and_visit(phase: str) -> tuple[str, str]:
    """The two parts of 'ED 2024-01-31', by which a subject's studies are told apart. Most have no visit."""
    if not (named := _VISIT.fullmatch(phase)):
        return phase, ""
    return named[1].upper().replace("FRAME", "frame").replace("SINGLE", UNKNOWN_PHASE), named[2].casefold()


def is_right_ventricles(phase: str) -> bool:
    """Whether this is a frame on which the right ventricle alone is contoured."""
    return phase.upper().startswith(_RIGHT)


def name_frames(labels: Labels) -> tuple[dict[str, int], list[str]]:
    """The labelled frames by phase, and what is left out. The fullest is ED, and the emptiest ES.

    The right ventricle's own frames are RV_ED and RV_ES. Nothing is named if no frame has the cavity.
    """
    drawn = {at: label for at, label in labels.frames.items() if isinstance(at, int) and label.any()}
    left, right = (
        {at: np.isin(label, labels.legend.get(each.name, ())).sum(axis=(1, 2)) for at, label in drawn.items()}
        for each in (CAVITY, RIGHT_VENTRICLE)
    )
    if not (phases := _named(left)):
        return {}, []
    for phase, at in _named(right).items():
        if not left[at].any():
            phases[_RIGHT + (f"frame{at:02d}" if phase == UNKNOWN_PHASE else phase)] = at
    unused = sorted(drawn.keys() - phases.values())
    causes = {
        "with only a stray contour or a few slices": [at for at in unused if (left[at] + right[at]).any()],
        "with no cavity": [at for at in unused if not (left[at] + right[at]).any()],
    }
    return phases, [f"frames {cause} are left out: {listed(each)}." for cause, each in causes.items() if each]


def _named(areas: Mapping[int, np.ndarray]) -> dict[str, int]:
    """A frame that is contoured on far fewer slices than the others is no emptier heart."""
    slices = {at: np.count_nonzero(each) for at, each in sorted(areas.items()) if each.any()}
    most, second, *_ = [*sorted(slices.values(), reverse=True), 0, 0]
    # Where much of the beat is contoured, the frame with fewest slices is a true ES.
    fewest = second * (2 / 3 if len(slices) <= _FEW_FRAMES else 1 / 2)
    frames = [at for at, count in slices.items() if 3 * count > most and count > fewest]
    frames.sort(key=lambda at: areas[at].sum())
    if len(frames) < 2:
        return dict(zip([UNKNOWN_PHASE], frames, strict=False))
    return {"ED": frames[-1], "ES": frames[0]} | {f"frame{at:02d}": at for at in sorted(frames[1:-1])}
