"""Decoded scans, kept so that a study reads each DICOM export or cine only once."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedlv import __version__
from fedlv.anatomy import STRUCTURES
from fedlv.data.folder import content_digest
from fedlv.data.scan import LabelledScan, Scan
from fedlv.files import atomic_writer

_SUFFIX = ".scan"
_ABSENT_OR_DAMAGED = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)


class ScanStore:
    """One zip file of arrays for each row of a site's listing.

    An entry is used only if it was made from files with the same content, by the same version of fedlv
    and under the same `rules`, which is whatever else decides the mask.
    """

    def __init__(self, folder: Path, rules: object) -> None:
        self._folder = folder
        self._rules = repr((__version__, list(STRUCTURES.values()), rules))

    def get(self, row: Scan, decode: Callable[[Scan], list[LabelledScan]]) -> list[LabelledScan]:
        """The scans of `row`, which are decoded and kept if the store lacks them."""
        try:
            digests = b"".join(map(content_digest, dict.fromkeys((row.image, *row.labels))))
        except OSError:
            return decode(row)  # which says what is wrong with the file
        key, path = hashlib.sha256(self._rules.encode() + digests).hexdigest(), self._folder / _name(row)
        with suppress(*_ABSENT_OR_DAMAGED):
            return _load(path, key, row)
        scans = decode(row)
        _save(path, key, scans)
        return scans


def forget_others(folder: Path, rows: Iterable[Scan]) -> None:
    """Delete the entries of scans that the site no longer lists."""
    listed = set(map(_name, rows))
    for path in folder.glob(f"*{_SUFFIX}"):
        if path.name not in listed:
            path.unlink()


def _name(row: Scan) -> str:
    place = ([path.resolve() for path in (row.image, *row.labels)], row.phase, row.frame)
    return hashlib.sha256(ascii(place).encode()).hexdigest()[:32] + _SUFFIX


def _narrowed(image: np.ndarray) -> np.ndarray:
    """Scanners store whole numbers of 8 to 16 bits, which need not be kept as floats."""
    low, high = image.min(), image.max()
    for kind in (np.uint8, np.uint16, np.int16):
        if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max:
            return image.astype(kind) if all((plane == np.rint(plane)).all() for plane in image) else image
    return image


def _save(path: Path, key: str, scans: list[LabelledScan]) -> None:
    entries = []
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for number, each in enumerate(scans):
            arrays = {
                "image": _narrowed(each.voxels),
                "label": each.label,
                "mask": each.mask,
                "ignored": each.ignored,
                "affine": each.affine,
            }
            for name, array in arrays.items():
                if array is not None:
                    # Masks shrink a hundredfold. Images hardly do, and would be slow to read.
                    archive.compression = zipfile.ZIP_STORED if name == "image" else zipfile.ZIP_DEFLATED
                    with archive.open(f"{name}{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            entries.append(
                {
                    "place": [each.scan.phase.removesuffix(f" {each.scan.visit}"), each.scan.frame],
                    "spacing": list(map(float, each.spacing)),
                    "labelled": {name: slices.tolist() for name, slices in each.labelled.items()},
                    "legend": dict(each.legend),
                    "notes": each.notes,
                }
            )
        archive.writestr(key, json.dumps(entries))


def _load(path: Path, key: str, row: Scan) -> list[LabelledScan]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return [
            LabelledScan(
                row.in_phase(*entry["place"]),
                archive[f"image{number}"].astype(np.float32, copy=False),
                archive[f"label{number}"],
                archive[f"mask{number}"],
                tuple(entry["spacing"]),
                {name: np.array(slices) for name, slices in entry["labelled"].items()},
                archive.get(f"ignored{number}"),
                {name: tuple(values) for name, values in entry["legend"].items()},
                tuple(entry["notes"]),
                archive.get(f"affine{number}"),
            )
            for number, entry in enumerate(json.loads(bytes(archive[key])))
        ]
