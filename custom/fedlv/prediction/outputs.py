"""The files that one version of a mask is saved as."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES, Structure, structures_named
from fedlv.data.images import Image
from fedlv.data.images.volume import volume_ml
from fedlv.files import write_bytes
from fedlv.prediction.dicom_seg import seg_series, write_seg
from fedlv.prediction.measurement import Measurement
from fedlv.prediction.result import BEAT, IMAGE, MASK, OVERLAY, Result
from fedlv.report.beat import beat_script
from fedlv.report.overlays import around_mask, overlay_sheet


@dataclass(frozen=True)
class Outputs:
    """A `mask`, with all that its files show."""

    result: Result
    image: Image
    mask: np.ndarray
    measurement: Measurement

    def writers(self, *, with_image: bool) -> dict[str, Callable[[Path], None]]:
        """For each file, its name with {} for the stem, and the function that writes it."""
        image, structures = self.image, self._structures()
        files: dict[str, Callable[[Path], None]] = {
            MASK: partial(image.grid.save_mask, self.mask),
            OVERLAY: self._write_overlay,
            BEAT: partial(self._write_beat, structures),
        }
        if with_image:
            files[IMAGE] = partial(image.grid.save_image, image.volume.voxels)
        for phase, frame in self.measurement.phases.items():
            for name, sources in seg_series(image, frame).items():
                write = partial(write_seg, image, sources, self.mask[frame], structures, phase)
                files[f"{{}}_{phase}{name}_seg.dcm"] = write
        return files

    def _structures(self) -> tuple[Structure, ...]:
        """Those that the model knows, and any that a reader added."""
        known = self.result.structures
        return structures_named(
            name for name, each in STRUCTURES.items() if name in known or (self.mask == each.value).any()
        )

    def _write_overlay(self, path: Path) -> None:
        image, phases, order = self.image, self.measurement.phases, self.result.base_to_apex
        voxels, mask = image.volume.voxels[:, order], self.mask[:, order]
        curve = np.array([volume_ml(frame == CAVITY.value, image.volume.spacing) for frame in mask])
        fullest, is_cine = int(curve.argmax()), len(mask) > 1
        shown = phases or {f"frame {fullest}" if is_cine else "": fullest}
        strips = {
            name: around_mask(voxels[frame], mask[frame], mask, image.volume.spacing, image.affine)
            for name, frame in shown.items()
        }
        title, times = self.measurement.summary(), self.result.acquisition.times_ms
        sheet = overlay_sheet(title, strips, curve=curve if is_cine else None, marks=phases, times_ms=times)
        write_bytes(path, sheet)

    def _write_beat(self, structures: tuple[Structure, ...], path: Path) -> None:
        script = beat_script(
            self.image,
            self.mask,
            structures,
            order=self.result.base_to_apex,
            times_ms=self.result.acquisition.times_ms,
            thickness=self.measurement.wall_mm,
        )
        write_bytes(path, script)
