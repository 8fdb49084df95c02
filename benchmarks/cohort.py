"""Seconds for `predict` on cohorts of real cines, no two with the same pixels. Run on an idle machine.

One cohort is the cines and exports as they are. Whole fields of view are few among public cines, so the
other two are made from the exports: each copy is another patient's, and has its own noise of one grey level.
"""

import argparse
import csv
import warnings
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from fedlv.data.images import read_image
from measuring import fedlv_command, hardware, watch
from versions import add_versions, versions

_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


def nifti_copies(exports, count, folder):
    noise, copies = np.random.default_rng(0), [folder / f"{number}.nii.gz" for number in range(count)]
    for copy, image in zip(copies, cycle(map(read_image, exports))):
        voxels = image.volume.voxels
        image.grid.save_image(voxels + noise.integers(0, 2, voxels.shape, np.int8), copy)
    return copies


def dicom_copies(exports, count, folder):
    """The exports' pixels must not be compressed."""
    noise, copies = np.random.default_rng(1), [folder / f"patient{number}" for number in range(count)]
    for first, export in enumerate(exports):
        for path in sorted(each for each in export.rglob("*") if each.is_file()):
            file = pydicom.dcmread(path)
            pixels, uids = file.pixel_array, {keyword: file[keyword].value for keyword in _UIDS}
            for copy in copies[first :: len(exports)]:
                file.PixelData = (pixels + noise.integers(0, 2, pixels.shape, pixels.dtype)).tobytes()
                file.PatientID = copy.name
                file.update({key: generate_uid(entropy_srcs=[uid, copy.name]) for key, uid in uids.items()})
                (target := copy / path.relative_to(export)).parent.mkdir(parents=True, exist_ok=True)
                file.save_as(target)
    return copies


def timed(version, scans, out):
    """A cine that gets no numbers fails the command and takes less work, so those that do are counted."""
    command = fedlv_command("predict", version.model, *scans, "--out", out)
    watched = watch(command, out.with_suffix(".log"), version.env, may_fail=True)
    with (out / "measurements.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == len(scans)
    return watched, sum(bool(row["ef_percent"]) for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_versions(parser)
    parser.add_argument("--cines", type=Path, nargs="*", default=[], help="NIfTI files")
    parser.add_argument("--exports", type=Path, nargs="+", required=True, help="DICOM folders")
    parser.add_argument("--copies", type=int, default=9, help="in each cohort of whole fields")
    options = parser.parse_args()
    print(hardware())
    with TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):  # about anonymised values
        scratch = Path(name)
        cohorts = {
            "as given": [*options.cines, *options.exports],
            "whole fields, NIfTI": nifti_copies(options.exports, options.copies, scratch),
            "whole fields, DICOM": dicom_copies(options.exports, options.copies, scratch),
        }
        compared = versions(options, scratch)
        for number, (title, scans) in enumerate(cohorts.items()):
            seconds = []
            for version in compared if scans else ():
                watched, measured = timed(version, scans, scratch / f"{version.name}-{number}")
                seconds.append(watched.seconds)
                print(
                    f"{len(scans)} cines, {title}, {version.name}: {watched.seconds:.1f} s, "
                    f"{watched.processor_seconds:.1f} s of processor time, {measured} measured",
                    flush=True,
                )
            if len(seconds) > 1:
                print(f"The present code takes {seconds[0] / seconds[1]:.2f} times as long.")


if __name__ == "__main__":
    main()
