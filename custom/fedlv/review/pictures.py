"""The grey values that the editor shows."""

import threading
from base64 import b64encode
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedlv.data.images.dicom import LongAxis
from fedlv.errors import UserError
from fedlv.prediction.recognition import original_image
from fedlv.prediction.result import Geometry
from fedlv.prediction.results_store import connect

_STUDIES_IN_MEMORY = 3  # the open one, the next, and one for a second tab
_LONG_AXIS_MM = 200  # the side of the square that is shown around the heart


class Pictures:
    """Reads a study's images when they are first asked for, and remembers the last few."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reading = folder, threading.Lock()
        self._voxels = lru_cache(_STUDIES_IN_MEMORY)(self._read)

    def frame(self, key: int, frame: int) -> bytes:
        """Little-endian uint16 (slices, columns, rows): as in a DICOM viewer, rows run to the right."""
        with self._reading:
            voxels, darkest, brightest = self._voxels(key)
        if frame >= len(voxels):
            raise UserError("there is no such frame.")
        levels = (voxels[frame] - darkest) * (65535 / ((brightest - darkest) or 1))
        return levels.astype("<u2").swapaxes(1, 2).tobytes()

    def long_axes(self, key: int) -> list[dict[str, Any]]:
        """The study's long-axis cines, if its input is still as it was."""
        with connect(self._folder) as store:
            entry = store.entry(key)
            study = store.study(entry)
            cavity = store.mask(entry, entry.present.drawn[:1])[0] > 0
        if not (entry.model.measurement.series and study.exists()):
            return []
        if study.stamp() != entry.result.stamp and not entry.result.was_made_from(study.read()):
            return []
        middle = np.mean(np.nonzero(cavity), axis=1) if cavity.any() else np.array(cavity.shape) / 2
        return [_described(view, entry.result.geometry, middle) for view in study.long_axes()]

    def _read(self, key: int) -> tuple[np.ndarray, float, float]:
        with connect(self._folder) as store:
            entry = store.entry(key)
            image = original_image(store, entry)
        if not image:
            raise UserError(
                f"the images are gone or have changed. Restore {entry.result.origin.input_path}, or predict "
                "on it where it now lies."
            )
        return image.volume.voxels, float(image.volume.voxels.min()), float(image.volume.voxels.max())


def _described(view: LongAxis, geometry: Geometry, middle: np.ndarray) -> dict[str, Any]:
    """Cut down to the heart. `fromMask` leads from (slice, row, column, 1) to x, y and mm off it."""
    affine, steps = np.array(geometry.affine), view.plane[:, :2]
    normal = np.cross(*steps.T)
    to_patient = np.column_stack([steps, normal / np.linalg.norm(normal), view.plane[:, 2]])
    from_mask = np.linalg.solve(np.vstack([to_patient, [0, 0, 0, 1]]), affine)[:3]
    spacing, size = np.linalg.norm(steps, axis=0), np.array(view.pixels.shape[:0:-1])
    side = np.minimum(size, _LONG_AXIS_MM / spacing).astype(int)
    corner = (from_mask[:2] @ [*middle, 1] - side / 2).clip(0, size - side).astype(int)
    from_mask[:2, 3] -= corner
    pixels = view.pixels[:, corner[1] : corner[1] + side[1], corner[0] : corner[0] + side[0]]
    darkest, brightest = np.percentile(pixels[0], [0.5, 99.5])
    levels = 255 * ((pixels - darkest) / ((brightest - darkest) or 1)).clip(0, 1)
    return {
        "name": view.name,
        "size": side.tolist(),
        "spacing": spacing.tolist(),
        "frames": len(levels),
        "levels": b64encode(levels.astype(np.uint8).tobytes()).decode(),
        "cuts": (view.cuts(affine, geometry.shape[1]) - corner).round(2).tolist(),
        "fromMask": from_mask.tolist(),
    }
