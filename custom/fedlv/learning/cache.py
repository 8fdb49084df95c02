"""Slices preprocessed once and kept on disk, so that a site's data need not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fedlv.anatomy import Structure
from fedlv.data.scan import LabelledScan
from fedlv.files import atomic_writer, read_json, write_json
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box

_LAYOUT_VERSION = 2
_MAX_SHARE_OF_GPU_MEMORY = 0.25


class Batch(NamedTuple):
    """Slices as the loss takes them: see `segmentation_loss`. `images` is (slices, 1, n, n) in [0, 1]."""

    images: torch.Tensor
    targets: torch.Tensor
    labelled: torch.Tensor
    ignored: torch.Tensor | None = None

    def part(self, rows: slice) -> "Batch":
        """Some of the slices."""
        ignored = None if self.ignored is None else self.ignored[rows]
        return Batch(self.images[rows], self.targets[rows], self.labelled[rows], ignored)


def write_cache(
    path: Path,
    scans: Iterable[LabelledScan],
    structures: Sequence[Structure],
    preprocessing: Preprocessing,
    size: int,
) -> None:
    """Store a `size` window around each scan's labelled cavity, on the slices where anything is labelled.

    A slice is uint8 planes: the grey level, each structure's share of each pixel, and the ignored share.
    """
    index, ignores = [], False
    with atomic_writer(path) as file:
        for scan in scans:
            centre, content = cavity_centre(scan.mask), content_box(scan.voxels)
            window = preprocessing.window(centre, scan.spacing, content, (size, size))
            nowhere = np.zeros(len(scan.mask), bool)
            labelled = np.stack([scan.labelled.get(each.name, nowhere) for each in structures], axis=1)
            planes = np.zeros((len(scan.mask), len(structures) + 2, size, size), np.uint8)
            planes[:, 0] = preprocessing.levels(scan.voxels, window)
            for plane, structure in enumerate(structures, 1):
                if structure.name in scan.labelled:
                    planes[:, plane] = np.rint(255 * window.sample(scan.mask == structure.value))
            planes[:, 1:-1] *= labelled[..., None, None]
            if scan.ignored is not None:
                planes[:, -1], ignores = np.rint(255 * window.sample(scan.ignored)), True
            useful = labelled.any(axis=1)
            file.write(planes[useful].tobytes())
            index.append({"subject": scan.scan.subject, "labelled": labelled[useful].astype(int).tolist()})
    names = [each.name for each in structures]
    write_json(
        _index_path(path),
        {"version": _LAYOUT_VERSION, "size": size, "structures": names, "ignores": ignores, "scans": index},
    )


def is_cached(path: Path) -> bool:
    """The index is written last, so a cache that has one in today's layout is complete."""
    return _index_path(path).exists() and read_json(_index_path(path)).get("version") == _LAYOUT_VERSION


def discard_cache(path: Path) -> None:
    """Have the cache made again."""
    _index_path(path).unlink(missing_ok=True)


def _index_path(path: Path) -> Path:
    return path.with_suffix(".json")


class SliceCache:
    """The slices of one cache file or, for centralised training, of several.

    `scans` gives each scan's subject and number of slices, and `labelled` is bool (slices, structures).
    """

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        self._device = device
        indices = [read_json(_index_path(path)) for path in paths]
        self.structures: list[str] = indices[0]["structures"]
        self.scans = [(scan["subject"], len(scan["labelled"])) for each in indices for scan in each["scans"]]
        by_file = [[row for scan in index["scans"] for row in scan["labelled"]] for index in indices]
        self.labelled = np.array([row for rows in by_file for row in rows], bool)
        self._places = [
            (path, row) for path, rows in zip(paths, by_file, strict=True) for row in range(len(rows))
        ]
        size, self._ignores = indices[0]["size"], any(index["ignores"] for index in indices)
        self._stride = (len(self.structures) + 2) * size**2
        self._shape = (len(self.structures) + 1 + self._ignores, size, size)
        self._resident: torch.Tensor | None = None
        needed = len(self) * self._stride
        if device.type == "cuda" and needed < _MAX_SHARE_OF_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty((len(self), *self._shape), dtype=torch.uint8, device=device)
            for rows in self.in_order(256):
                self._resident[rows] = self._read(rows)

    def __len__(self) -> int:
        return len(self._places)

    def in_order(self, batch_size: int) -> Iterator[np.ndarray]:
        """The row numbers of each batch."""
        for start in range(0, len(self), batch_size):
            yield np.arange(start, min(start + batch_size, len(self)))

    def load(self, rows: np.ndarray) -> torch.Tensor:
        """Float (rows, planes, size, size) in [0, 1], on the device. An all-zero last plane is left out."""
        stored = self._read(rows) if self._resident is None else self._resident[rows]
        return stored.float().div_(255)

    def batch(self, rows: np.ndarray, planes: torch.Tensor) -> Batch:
        """Name the `planes` that `load` gave for `rows`, or views cut from them."""
        labelled = torch.as_tensor(self.labelled[rows], device=self._device)
        targets = planes[:, 1 : 1 + len(self.structures)]
        return Batch(planes[:, :1], targets, labelled, planes[:, -1] if self._ignores else None)

    def _read(self, rows: np.ndarray) -> torch.Tensor:
        batch = np.empty((len(rows), *self._shape), np.uint8)
        wanted = zip(batch, (self._places[row] for row in rows), strict=True)
        for path, group in groupby(wanted, key=lambda each: each[1][0]):
            with path.open("rb", buffering=0) as file:
                for planes, (_, place) in group:
                    file.seek(place * self._stride)
                    if file.readinto(planes.data) != planes.size:
                        raise OSError(f"{path} is cut short. Delete its folder; it is rebuilt.")
        return torch.from_numpy(batch).to(self._device)
