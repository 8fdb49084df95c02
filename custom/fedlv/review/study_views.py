"""A results folder's studies as the editor's page is given them, with why each is doubtful."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES, Structure, structures_named
from fedlv.data.images.image import TOWARDS_APEX
from fedlv.prediction.history import Entry, ventricles
from fedlv.prediction.measurement import EDITED
from fedlv.prediction.results_store import ResultsStore
from fedlv.prediction.rows import failures
from fedlv.report.bullseye import bullseye
from fedlv.review.contours import region_of, smooth_rings

_MAX_COUNTED_FRAMES, _MAX_OUTLINED_SLICES = 10_000, 512

_NO_DOUBT = ("saved_as", EDITED)
# A flag that is not here, or that has its own sentence, is shown with that.
_WORDS = {
    "no_heart_found": "The model found no ventricle here. You can draw one.",
    "not_a_cine": "The frames do not look like a cine.",
    "incomplete_beat": "The frames seem to lack ED or ES.",
    "partial_beat": "The frames may leave out ED, so the EDV and EF may be too small.",
    "frames_out_of_order": "The frames are not one heartbeat in order.",
    "damaged_files": "Some files are empty or cut short, so a slice may be missing.",
    "left_out": "Some series could have been part of the stack, and were not measured.",
    "slice_retaken": "A slice was taken twice.",
    "missing_frames": "Some slices lack frames.",
    "slice_gap": "A slice is missing, or has no cavity between two that do.",
    "uneven_slices": "A slice lies off the even spacing of the others.",
    "uncertain": "The model was unsure of this scan.",
    "not_found": "A structure was not found at ED or ES.",
    "misses_base": "The stack seems to end before the base, so the volumes may be too small.",
    "misses_apex": "The stack seems to end before the apex, so the volumes may be too small.",
    "mask_at_crop_edge": "The mask reaches the edge of the image, or of what the model looked at.",
    "volume_jump": "The volume jumps between frames. Look at the curve.",
    "implausible_value": "A volume, mass or ejection fraction lies outside what hearts have.",
    "slices_out_of_order": "The slices are not stored in their order.",
    "phases_swapped": "The file named ES is the fuller one, and is measured as ED.",
    "input_missing": "The scan is no longer where it was.",
}
_PLACES = {"misses_base": 1, "misses_apex": -1}  # the slice to look at, from the base


def listing(store: ResultsStore) -> dict[str, Any]:
    """Every study, the most doubtful first, and the inputs that could not be read."""
    return {
        "folder": store.folder.resolve().name,
        "studies": [_listed(entry) for entry in sorted(store.entries(), key=Entry.trust)],
        "failures": [{"name": row["scan"], "cause": row["flags"]} for row in failures(store).values()],
    }


def history(store: ResultsStore, entry: Entry) -> list[dict[str, Any]]:
    """Its versions, the latest first, each with the decisions on it."""
    decisions = store.decisions(entry)
    return [
        {
            **{name: getattr(version, name) for name in ("number", "change", "reader", "time")},
            "whole": version.is_whole,
            "cells": version.measurement.row(),
            "decisions": [asdict(each) for each in decisions if each.version == version.number],
        }
        for version in store.versions(entry)[::-1]
    ]


class StudyViews:
    """Remembers each frame's voxel counts, so that an edit counts only the frame that it changed."""

    def __init__(self) -> None:
        self._counts: dict[str, dict[str, int]] = {}

    def study(self, store: ResultsStore, entry: Entry, frame: int | None = None) -> dict[str, Any]:
        """All but its pixels, with the outlines of one `frame`, by default ED."""
        result, present, geometry = entry.result, entry.present, entry.result.geometry
        measurement, affine = present.measurement, np.array(geometry.affine)[:3]
        counts = [self._counted(store, entry, digest) for digest in present.frames]
        ml, frame = (
            math.prod(geometry.spacing) / 1000,
            (measurement.ed_frame or 0) if frame is None else frame,
        )
        return _listed(entry) | {
            "version": present.number,
            "canUndo": present.undo is not None,
            "canRedo": present.redo is not None,
            "shape": geometry.shape,
            "spacing": geometry.spacing,
            "baseFirst": result.base_first,
            "mirrored": bool(np.cross(affine[:, 1], affine[:, 2]) @ TOWARDS_APEX > 0),
            "interpolated": geometry.interpolated,
            "times": result.acquisition.times_ms,
            "structures": [_structure(each) for each in structures_named(STRUCTURES)],
            "drawn": present.drawn,
            "modelDrawn": entry.model.drawn,
            "outlines": self.outlines(store, entry, [present.drawn[frame]]),
            "drops": present.drops,
            "cycles": {name: {"ED": c.ed_frame, "ES": c.es_frame} for name, c in measurement.cycles.items()},
            "curves": {name: [round(each[name] * ml, 2) for each in counts] for name in ventricles()},
            "cells": entry.row(),
            "modelCells": entry.model.measurement.row(),
            "concerns": concerns(entry),
            "unread": entry.unread,
            "bullseye": bullseye(measurement.wall_mm) if any(measurement.wall_mm) else "",
        }

    def outlines(self, store: ResultsStore, entry: Entry, digests: Sequence[str]) -> dict[str, Any]:
        """For each of these frames, and each of its slices, every structure's rings."""
        return {
            digest: [_rings(plane.tobytes(), plane.shape) for plane in frame]
            for digest, frame in zip(digests, store.mask(entry, digests), strict=True)
        }

    def _counted(self, store: ResultsStore, entry: Entry, digest: str) -> dict[str, int]:
        if not (counts := self._counts.get(digest)):
            frame = store.mask(entry, [digest])
            counts = {name: int(np.count_nonzero(frame == STRUCTURES[name].value)) for name in ventricles()}
            if len(self._counts) > _MAX_COUNTED_FRAMES:
                self._counts.clear()
            self._counts[digest] = counts
        return counts


@lru_cache(_MAX_OUTLINED_SLICES)  # an edit changes one slice of its frame
def _rings(voxels: bytes, shape: tuple[int, ...]) -> dict[str, Any]:
    plane = np.frombuffer(voxels, np.uint8).reshape(shape)
    return {name: smooth_rings(region_of(plane, each)) for name, each in STRUCTURES.items()}


def _listed(entry: Entry) -> dict[str, Any]:
    measurement = entry.present.measurement
    return {
        "id": entry.id,
        "name": entry.stem,
        "patient": measurement.patient_id,
        "ef": measurement.ef_percent,
        "accepted": entry.accepted,
        "edited": measurement.edited,
        "doubts": ["unread correction"] * bool(entry.unread) + titles(entry),
    }


def _structure(structure: Structure) -> dict[str, Any]:
    is_wall = structure.clean_up == "wall"
    label = "Endo" if structure is CAVITY else "Epi" if is_wall else structure.name.upper()
    ventricle = CAVITY.name if is_wall else structure.name if structure.name in ventricles() else None
    return {name: getattr(structure, name) for name in ("name", "title", "colour")} | {
        "label": label,
        "ventricle": ventricle,
    }


def titles(entry: Entry) -> list[str]:
    """Each kind of doubt in a word or two, for the list."""
    names = dict.fromkeys(flag.partition(":")[0] for flag in entry.flags)
    return [name.replace("_", " ") for name in names if name not in _NO_DOUBT]


def concerns(entry: Entry) -> list[dict[str, Any]]:
    """Each doubt's `words`, with any `slice`, `frame` and `structure`. Those with a place come first."""
    measurement, slices = entry.present.measurement, entry.result.geometry.shape[1]
    found: list[dict[str, Any]] = [
        {
            "words": _sentence(each.sentence),
            "slice": each.slice,
            "frame": each.frame,
            "structure": each.structure,
        }
        for each in measurement.doubts
    ]
    told = {*_NO_DOUBT, *(each.flag for each in measurement.doubts)}
    for name, _, cause in (flag.partition(": ") for flag in entry.flags):
        if name not in told:
            words = _WORDS.get(name, _sentence(name.replace("_", " ")))
            found.append({"words": f"{words} {_sentence(cause)}".strip()})
            if number := _PLACES.get(name):
                index = entry.result.slice_index(number if number > 0 else slices)
                found[-1] |= {"slice": index, "frame": measurement.ed_frame or 0}
    if measurement.failed and len(entry.present.frames) > 1:
        found.append(
            {"words": "There are no numbers. If the contours show a heartbeat, set ED or ES yourself."}
        )
    return found


def _sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:].removesuffix('.')}."
