"""Slices preprocessed once and kept on disk, so that a site's data need not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.scan import LabelledScan
from fedlv.files import atomic_writer, read_json, write_json
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box

_PLANES = 3  # grey level, then the cavity's and the myocardium's share of each pixel
_MAX_SHARE_OF_GPU_MEMORY = 0.25


def write_cache(path: Path, scans: Iterable[LabelledScan], preprocessing: Preprocessing, size: int) -> None:
    """Store a `size` window around the labelled cavity of each scan."""
    index = []
    with atomic_writer(path) as file:
        for scan in scans:
            centre, content = cavity_centre(scan.mask), content_box(scan.image)
            window = preprocessing.window(centre, scan.spacing, content, (size, size))
            shares = [
                np.rint(255 * window.sample(scan.mask == label)) for label in (CAVITY.value, MYOCARDIUM.value)
            ]
            planes = np.stack([preprocessing.levels(scan.image, window), *shares], axis=1)
            file.write(planes.astype(np.uint8).tobytes())
            index.append(
                {"subject": scan.scan.subject, "slices": len(planes), "myocardium": scan.has_myocardium}
            )
    write_json(index_path(path), {"size": size, "scans": index})


def index_path(path: Path) -> Path:
    """Written last, so a cache that has one is complete."""
    return path.with_suffix(".json")


class SliceCache:
    """The slices of one cache file or, for centralised training, of several."""

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        self._device = device
        self._places: list[tuple[Path, int]] = []
        self.scans = []
        for path in paths:
            index = read_json(index_path(path))
            self._shape = (_PLANES, index["size"], index["size"])
            self.scans += index["scans"]
            self._places += [(path, row) for row in range(sum(scan["slices"] for scan in index["scans"]))]
        self.has_myocardium = np.repeat(
            [scan["myocardium"] for scan in self.scans], [scan["slices"] for scan in self.scans]
        ).astype(bool)
        self._resident: torch.Tensor | None = None
        size = sum(path.stat().st_size for path in paths)
        if device.type == "cuda" and size < _MAX_SHARE_OF_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty((len(self), *self._shape), dtype=torch.uint8, device=device)
            for rows in self.in_order(256):
                self._resident[rows] = self._read(rows)

    def __len__(self) -> int:
        return len(self._places)

    def in_order(self, batch_size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self), batch_size):
            yield np.arange(start, min(start + batch_size, len(self)))

    def load(self, rows: np.ndarray) -> torch.Tensor:
        """Float (rows, 3, size, size) in [0, 1], on the device."""
        stored = self._read(rows) if self._resident is None else self._resident[rows]
        return stored.float().div_(255)

    def _read(self, rows: np.ndarray) -> torch.Tensor:
        batch = np.empty((len(rows), *self._shape), np.uint8)
        wanted = zip(batch, (self._places[row] for row in rows), strict=True)
        for path, group in groupby(wanted, key=lambda each: each[1][0]):
            with path.open("rb", buffering=0) as file:
                for planes, (_, place) in group:
                    file.seek(place * planes.size)
                    if file.readinto(planes.data) != planes.size:
                        raise OSError(f"{path} is cut short. Delete its folder; it is rebuilt.")
        return torch.from_numpy(batch).to(self._device)
