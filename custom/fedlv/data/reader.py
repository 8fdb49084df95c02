"""From a scan's files to its image and mask."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlv.data.config import SiteConfig
from fedlv.data.images import Image
from fedlv.data.images.grid import paired
from fedlv.data.labels.legend import Legend
from fedlv.data.labels.marking import (
    Labels,
    is_right_ventricles,
    labelled_slices,
    mask_of,
    name_frames,
    phase_and_visit,
)
from fedlv.data.labels.reading import read_pair
from fedlv.data.scan import EVERY_PHASE, UNKNOWN_PHASE, LabelledBeat, LabelledScan, Scan
from fedlv.data.scan_store import ScanStore
from fedlv.errors import UserError

_NAME_THE_FRAME = "Name it in a 'frame' column of cases.csv, counting from 0."


class ScanReader:
    """Reads scans, remembering the last files because ED and ES often share them.

    `found` is filled with the scans that each row stands for.
    """

    def __init__(
        self, legend: Legend, config: SiteConfig, store: Path | None, found: dict[Scan, tuple[Scan, ...]]
    ) -> None:
        self._legend, self._config, self._found = legend, config, found
        self._store = store and ScanStore(store, (legend, config.labels, config.sparse_labels))
        self._files: dict[tuple[Path, ...], tuple[Image, Labels]] = {}
        self._row: dict[Scan, list[LabelledScan]] = {}

    def read(self, scan: Scan) -> LabelledScan:
        """One of a site's scans. Raises `UserError` if it cannot be read."""
        for loaded in self.read_row(scan.row or scan):
            if scan.row is None or loaded.scan.frame == scan.frame:
                return replace(loaded, scan=scan)
        raise UserError(f"{scan.label}: changed while it was being read. Run the command again.")

    def each(self, scans: Iterable[Scan]) -> Iterator[LabelledScan]:
        """The scans, one after the other."""
        yield from map(self.read, scans)
        self._files.clear()
        self._row.clear()

    def beats(self, scans: Iterable[Scan]) -> Iterator[LabelledBeat]:
        """The scans with the images that they come from, put together as `predict` would."""
        studies: dict[tuple[str, str], dict[Path, list[Scan]]] = defaultdict(lambda: defaultdict(list))
        for scan in scans:
            studies[scan.subject, phase_and_visit(scan.phase)[1]][scan.image].append(scan)
        for by_image in studies.values():
            stacks: dict[str, tuple[Image, LabelledScan]] = {}
            for frames in by_image.values():
                loaded, phase = list(map(self.read, frames)), phase_and_visit(frames[0].phase)[0]
                image = self._pair(frames[-1])[0]
                if len(image.volume.voxels) == len(loaded) == 1 and phase in {"ED", "ES"} - stacks.keys():
                    stacks[phase] = image, loaded[0]
                else:
                    yield LabelledBeat(image.volume, [(each.scan.frame or 0, each) for each in loaded])
            yield from _as_a_pair([stacks[phase] for phase in sorted(stacks)])
        self._files.clear()
        self._row.clear()

    def read_row(self, row: Scan) -> list[LabelledScan]:
        """What a row of the site's listing stands for: one scan or, with no phase, each labelled frame."""
        if row not in self._row:
            self._row.clear()
            self._found.setdefault(row, (row,))
            self._row[row] = self._store.get(row, self._decode) if self._store else self._decode(row)
            self._found[row] = tuple(loaded.scan for loaded in self._row[row])
        return self._row[row]

    def _pair(self, row: Scan) -> tuple[Image, Labels]:
        files = (row.image, *row.labels)
        if files not in self._files:
            self._files.clear()  # first, so that two large scans are never in memory together
            self._files[files] = read_pair(row.image, row.labels, self._legend, self._config.labels or {})
        return self._files[files]

    def _decode(self, row: Scan) -> list[LabelledScan]:
        image, labels = self._pair(row)
        count = len(image.volume.voxels)
        if row.frame is not None and row.frame >= count:
            raise UserError(
                f"{row.image}: {row.phase or 'the scan'} is frame {row.frame}, but the frames are 0 to "
                f"{count - 1}. Correct the frame number."
            )
        if row.frame is not None or count == 1:
            return [self._frame(row.in_phase(UNKNOWN_PHASE, row.frame), row.frame or 0, image, labels)]
        if not all(isinstance(at, int) for at in labels.frames):
            raise UserError(
                f"{row.label}: does not say to which of the {count} frames of {row.image.name} it belongs, "
                "or names images that are not in the cine. "
                f"{_NAME_THE_FRAME}"
            )
        phases, left_out = name_frames(labels)
        if not phases:
            raise UserError(f"{row.label}: no frame has the cavity. Label it, or set 'labels' in site.yaml.")
        if row.phase != EVERY_PHASE and any(map(is_right_ventricles, phases)):
            left_out.append("the right ventricle's own frames are used only by a row with no phase.")
        labels = replace(labels, notes=(*labels.notes, *(f"{row.label}: {each}" for each in left_out)))
        if row.phase == EVERY_PHASE:
            return [self._frame(row.in_phase(name, at), at, image, labels) for name, at in phases.items()]
        frame = phases.get(phase_and_visit(row.phase)[0], phases.get(UNKNOWN_PHASE))
        if frame is None:
            raise UserError(
                f"{row.label}: labels {len(phases)} frames, and any could be '{row.phase}'. {_NAME_THE_FRAME}"
            )
        return [self._frame(row, frame, image, labels)]

    def _frame(self, scan: Scan, frame: int, image: Image, labels: Labels) -> LabelledScan:
        voxels = image.volume.voxels
        pixels = voxels[frame].copy() if len(voxels) > 1 else voxels[0]  # a view would keep the whole cine
        phase = phase_and_visit(scan.phase)[0]
        if "ED" in labels.frames and phase not in labels.frames:
            raise UserError(f"{scan.label}: holds both ED and ES. Give it a row of cases.csv for each phase.")
        label = next((labels.frames[at] for at in (frame, phase, None) if at in labels.frames), None)
        if label is None:
            label = np.zeros(pixels.shape, np.uint8)
        mask, ignored = mask_of(label, labels.legend)
        labelled = labelled_slices(mask, sparse=self._config.sparse_labels or labels.sparse)
        if image.sources:  # the pixels in a gap are made up
            acquired = np.array([cine[frame] is not None for cine in image.sources])
            labelled = {name: slices & acquired for name, slices in labelled.items()}
        # A site may export ED and ES alone, and need not hear that they are no whole beat.
        left_out = [note for note in image.notes if not note.spoils_the_beat or len(voxels) > 2]
        notes = (*(f"{scan.image}: {note}" for note in left_out), *labels.notes)
        return LabelledScan(
            scan,
            pixels,
            label,
            mask,
            image.volume.spacing,
            labelled,
            ignored,
            labels.legend,
            notes,
            image.affine,
        )


def _as_a_pair(stacks: list[tuple[Image, LabelledScan]]) -> list[LabelledBeat]:
    """One beat if they are ED and ES on one grid, and otherwise one each."""
    if len(stacks) == 2:
        images, scans = zip(*stacks, strict=True)
        with suppress(UserError):
            return [LabelledBeat(paired(*images).volume, list(enumerate(scans)))]
    return [LabelledBeat(image.volume, [(0, scan)]) for image, scan in stacks]
