"""One time axis for slices that differ in heart rate or frames, and whether they cover a heartbeat."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedlv.data.images.dicom_images import DicomImage
from fedlv.data.images.dicom_takes import Take
from fedlv.data.images.image import Concern, Note

_MAX_HOLE = 0.11  # of the beat; the frames around a longer hole may both be far from ED or ES
_MAX_MISSING_TAIL = 0.3  # prospective gating stops early, and its first frame is then end-diastole
_SEVERAL_BEATS = 1.6
_MAX_LOST_TAIL = 0.22  # where the header says that the scanner went on
_MIN_FRAMES = 6  # fewer, picked from a longer cine, need not hold ED and ES
_SAME_STEP = 0.02


@dataclass(frozen=True)
class Beat:
    """A take's frames on a regular clock: `ticks` counts `step`s from the first, a beat lasts `length`."""

    take: Take
    ticks: np.ndarray
    step: float  # ms, or 0 without trigger times
    length: float

    @classmethod
    def of(cls, take: Take, usual: "Beat | None" = None) -> "Beat":
        """Where the take's headers do not give the beat's length, the stack's `usual` beat does."""
        ticks, step, first = np.arange(len(take.images)), 0.0, take.first
        if take.times is not None and np.ptp(take.times):
            steps = np.diff(take.times)
            ticks = np.append(
                0, np.maximum(np.rint(steps / np.quantile(steps[steps > 0], 0.5, method="lower")), 1).cumsum()
            )
            step = float(np.ptp(take.times) / ticks[-1])
        if step and first.beat_ms:
            length = first.beat_ms / step
        elif first.frames_in_a_beat > 1:
            length = first.frames_in_a_beat
        elif usual and ticks[-1] < usual.ticks[-1]:
            length = usual.length * (usual.step / step if step and usual.step else 1)
        else:
            length = ticks[-1] + 1
        return cls(take, ticks, step, float(length))

    @property
    def span(self) -> int:
        """How many frames there would be from the first to the last, if none were missing."""
        return int(self.ticks[-1]) + 1

    @property
    def start(self) -> float:
        """The ticks between the R wave and the first frame."""
        return (self.take.first.trigger_ms or 0) / self.step if self.step else 0

    @property
    def lost(self) -> int:
        """How many of the frames that its header states are missing before its first or after its last."""
        return max(0, min(self.take.first.frames_in_a_beat, round(self.length)) - self.span)

    def flaw(self) -> tuple[Concern, str] | None:
        """The worst that is wrong with its timing, in words that follow the slice's name."""
        count, length = len(self.ticks), max(self.length, self.start + self.span - 1.5)
        if count < 2 or count < min(_MIN_FRAMES, self.take.first.frames_in_a_beat - 1):
            return Concern.INCOMPLETE_BEAT, f"has only {count} of its heartbeat's frames"
        if not self.step and not _numbered_in_order(self.take):
            return Concern.FRAME_ORDER, "has no trigger times, and its instance numbers give no order"
        if self.step and self.span * self.step > _SEVERAL_BEATS * (self.take.first.beat_ms or 2000):
            return Concern.FRAME_ORDER, "runs over several heartbeats, as a real-time cine does"
        tail = _MAX_LOST_TAIL if self.lost else _MAX_MISSING_TAIL
        hole, outside = (np.diff(self.ticks).max() - 1) / length, 1 - self.span / length
        if hole > _MAX_HOLE or outside > (tail if self.start < 0.9 else _MAX_HOLE):
            return (
                Concern.INCOMPLETE_BEAT,
                f"has {count} frames, of the {length:.0f} that its heartbeat takes",
            )
        if hole:
            return (
                Concern.MISSING_FRAMES,
                f"lacks {self.span - count} of {self.span} frames, which the nearest replace",
            )
        return None


def usual_beat(takes: Sequence[Take]) -> Beat:
    """The beat with the median number of frames."""
    return sorted(map(Beat.of, takes), key=lambda beat: beat.span)[len(takes) // 2]


def common_beat(takes: Sequence[Take]) -> tuple[list[list[DicomImage]], list[Note]]:
    """For each take, the image that is nearest to each frame of one time axis; and what is wrong."""
    usual = usual_beat(takes)
    beats = [Beat.of(take, usual) for take in takes]
    flaws: dict[Concern, list[str]] = {}
    for beat in beats:
        if flaw := beat.flaw():
            flaws.setdefault(flaw[0], []).append(f"the slice of {beat.take.first.path.name} {flaw[1]}")
    notes = [
        Note(concern, causes[0] + (f" (likewise {len(causes) - 1} more slices)" if causes[1:] else ""))
        for concern, causes in flaws.items()
    ]
    if not notes and (lost := int(np.median([beat.lost for beat in beats]))):
        cause = f"most slices lack {lost} of the frames that their headers state, and ED may be among them"
        notes.append(Note(Concern.MISSING_FRAMES, cause))
    counts = {len(beat.ticks) for beat in beats}
    if len(counts) == 1 and all(np.array_equal(beat.ticks, usual.ticks) for beat in beats):
        starts = [beat.start for beat in beats]
        if max(starts) - min(starts) < 0.9 or usual.span < _MIN_FRAMES:
            return [take.images for take in takes], notes
    steps = np.array([beat.step for beat in beats])
    # Prospective gating has one clock for all slices; retrospective gating divides each slice's own beat.
    by_clock = np.ptp(steps) <= _SAME_STEP * steps.max() and steps.all()
    longest = max(max(beat.span, beat.length) for beat in beats)
    phases = [
        (beat.ticks + np.floor(beat.start + 0.25)) / (longest if by_clock else _cycle(beat)) for beat in beats
    ]
    axis = max(phases, key=len)
    return [
        [take.images[index] for index in np.abs((axis[:, None] - phase + 0.5) % 1 - 0.5).argmin(axis=1)]
        for take, phase in zip(takes, phases, strict=True)
    ], notes


def _cycle(beat: Beat) -> float:
    """The ticks in a whole beat. A header's heart rate is an average, so one frame more or less is none."""
    return beat.length if beat.length > beat.span + 0.5 else beat.span


def _numbered_in_order(take: Take) -> bool:
    """Whether the frames have positions in time, or numbers that count up evenly, a lost file aside."""
    images = take.images
    if len({(image.temporal_position, image.frame) for image in images}) == len(images):
        return True
    steps = np.diff([image.instance_number for image in images])
    return bool(steps.all() and np.mean(steps == steps.min()) > 0.8)
