"""The studies that the user has accepted, as a site in cases.csv layout. No other mask is ever in it."""

import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES
from fedlv.data.images import Image
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.scan import UNKNOWN_PHASE
from fedlv.errors import UserError
from fedlv.files import write_bytes
from fedlv.prediction.records import Result
from fedlv.prediction.table import Table

_COLUMNS = ("subject", "phase", "image", "label")


class AcceptedSite:
    """Give it every accepted result, by `keep` or `add`, and then `save` it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._results: list[Result] = []

    def keep(self, result: Result) -> bool:
        """Keep the result in the site if it is there as it was last measured, and say whether it is."""
        names = [name for phase in _phases(result) for name in _files(result, phase).values()]
        if is_there := bool(names) and all((self._path / name).exists() for name in names):
            self._results.append(result)
        return is_there

    def add(self, result: Result, image: Image, mask: np.ndarray) -> None:
        """Copy ED and ES, the frames that a reviewer looks at. An interpolated slice gets no label."""
        if not (phases := _phases(result)):
            raise UserError(
                "it has no numbers, so it cannot be accepted. Correct its mask, or take that back."
            )
        is_acquired = np.array([bool(images[0]) for images in image.sources or ()] or [True])
        grid = NiftiGrid.of(image.affine[:, [1, 2, 0, 3]], (*mask.shape[2:], mask.shape[1]), slice_axis=2)
        for phase, frame in phases.items():
            files = _files(result, phase)
            grid.save_image(image.volume.voxels[[frame]], self._path / files["image"])
            grid.save_mask(mask[[frame]] * is_acquired[:, None, None], self._path / files["label"])
        self._results.append(result)

    def save(self) -> int:
        """List the results, remove the copies of any others, and return their number."""
        if not (self._results or self._path.exists()):
            return 0
        table = Table(self._path / "cases.csv", _COLUMNS, ())
        earlier, table.rows = {table.cell(row, "image"): row for row in table.rows}, []
        # Two visits of one patient are one subject, or one could be trained on and the other tested.
        visits = {(each.measurement.patient_id, each.measurement.study_date) for each in self._results}
        studies = Counter(each.measurement.patient_id for each in self._results)
        dates = Counter(patient for patient, _ in visits)
        for result in self._results:
            patient, date = result.measurement.patient_id, result.measurement.study_date
            is_a_visit = patient and date and dates[patient] == studies[patient] > 1
            for phase in _phases(result):
                files = _files(result, phase)
                table.rows.append(row := earlier.get(files["image"]) or table.blank())
                table.clear(row, _COLUMNS)
                named = (patient, f"{phase} {date}") if is_a_visit else (result.stem, phase)
                table.fill(row, dict(zip(_COLUMNS, named, strict=False)) | files)
        table.save()
        listed = {table.cell(row, column) for row in table.rows for column in ("image", "label")}
        for copy in self._path.glob("fedlv-*/*.nii.gz"):
            if copy.relative_to(self._path).as_posix() not in listed:
                copy.unlink()
        self._write_labels()
        return len(self._results)

    def _write_labels(self) -> None:
        """site.yaml names the structures that were drawn, until the hospital writes something else in it."""
        config, lines = (
            self._path / "site.yaml",
            {name: f"  {name}: {each.value}" for name, each in STRUCTURES.items()},
        )
        if not config.exists() or set(config.read_text(errors="replace").splitlines()) <= {
            "labels:",
            *lines.values(),
        }:
            drawn = {CAVITY.name, *(name for result in self._results for name in result.drawn)}
            write_bytes(
                config, "\n".join(["labels:", *(lines[name] for name in lines if name in drawn), ""]).encode()
            )


def _phases(result: Result) -> dict[str, int]:
    return {} if result.measurement.failed else result.measurement.phases or {UNKNOWN_PHASE: 0}


def _files(result: Result, phase: str) -> dict[str, str]:
    """A label's name changes with its content, so that one which is there is known to be current."""
    frame = _phases(result)[phase]
    name = f"{zlib.crc32(ascii(result.stem).encode()):08x}{result.origin.input_checksum[-8:]}_{frame}"
    return {
        "image": f"fedlv-images/{name}.nii.gz",
        "label": f"fedlv-labels/{name}_{result.measured_frames[frame]:08x}.nii.gz",
    }
