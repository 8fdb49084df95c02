"""One study's pictures for the review page, as a script: a page opened from disk may load nothing else."""

import io
import json
import math
from base64 import b64encode
from collections.abc import Sequence

import numpy as np
from PIL.Image import fromarray

from fedlv.anatomy import CAVITY, Structure
from fedlv.data.images import Image
from fedlv.data.images.image import volume_ml
from fedlv.report.bullseye import bullseye
from fedlv.report.overlays import around_mask, outlines_of

_MAX_TILE_PIXELS = 256
_MAX_SHEET_PIXELS = 2**25


def beat_script(
    image: Image,
    mask: np.ndarray,
    structures: Sequence[Structure],
    *,
    order: slice,
    times_ms: Sequence[float] | None,
    thickness: Sequence[float | None],
) -> bytes:
    """A call of the page's `showStudy` with every frame of every slice, the slices in this `order`."""
    spacing = image.volume.spacing
    extent = np.max([frame.max(axis=0) for frame in mask], axis=0)
    strips = [
        around_mask(voxels[order], frame[order], extent, spacing, image.affine)
        for voxels, frame in zip(image.volume.voxels, mask, strict=True)
    ]
    shape = strips[0][0].shape
    stride = math.ceil(
        max(max(shape[1:]) / _MAX_TILE_PIXELS, math.sqrt(len(mask) * math.prod(shape) / _MAX_SHEET_PIXELS))
    )
    # As in a DICOM viewer, the first in-plane axis runs to the right.
    tiles, labels = (
        np.array(each)[..., ::stride, ::stride].swapaxes(2, 3) for each in zip(*strips, strict=True)
    )
    drawn = sorted(structures, key=lambda each: each is CAVITY)  # the cavity's contour on top
    study = {
        "sheet": _sheet(tiles),
        "across": _tiles_across(tiles),
        "tile": tiles.shape[:1:-1],
        "aspect": tiles.shape[3] * spacing[1] / (tiles.shape[2] * spacing[2]),
        "stored": list(range(1, shape[0] + 1))[order],
        "colours": [each.colour for each in drawn],
        "contours": np.stack([_paths(labels == each.value) for each in drawn], axis=-1).tolist(),
        "times": times_ms,
        "curves": [
            {
                "title": each.title,
                "colour": each.colour,
                "ml": [round(volume_ml(frame == each.value, spacing), 1) for frame in mask],
            }
            for each in structures
            if each.clean_up == "chamber"
        ],
        "bullseye": bullseye(thickness) if any(thickness) else None,
    }
    return f"showStudy({json.dumps(study, separators=(',', ':'))});\n".encode()


def _tiles_across(tiles: np.ndarray) -> int:
    return math.ceil(math.sqrt(tiles.shape[0] * tiles.shape[1]))


def _sheet(tiles: np.ndarray) -> str:
    """A square JPEG of the tiles, frame by frame. Each slice has its own window, as coils shade some."""
    darkest, brightest = np.percentile(tiles[..., ::2, ::2], [0.5, 99], (0, 2, 3), keepdims=True).astype(
        np.float32
    )
    levels = (255 * ((tiles - darkest) / np.maximum(brightest - darkest, 1e-12)).clip(0, 1)).astype(np.uint8)
    across, (height, width) = _tiles_across(tiles), tiles.shape[2:]
    padded = np.zeros((across**2, height, width), np.uint8)
    padded[: levels.size // (height * width)] = levels.reshape(-1, height, width)
    sheet = padded.reshape(across, across, height, width).swapaxes(1, 2).reshape(across * height, -1)
    content = io.BytesIO()
    fromarray(sheet).save(content, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{b64encode(content.getvalue()).decode()}"


def _paths(regions: np.ndarray) -> np.ndarray:
    """The outlines in each tile of (frames, slices, ...) as an SVG path, in half pixels from its corner."""
    words = np.array([*map(str, range(2 * max(regions.shape[2:]) + 1))], object)
    paths = [
        "".join(f"M{' '.join(words[line.ravel()].tolist())}Z" for line in lines)
        for lines in outlines_of(regions.reshape(-1, *regions.shape[2:]))
    ]
    return np.array(paths, object).reshape(regions.shape[:2])
