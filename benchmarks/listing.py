"""Seconds to list a cohort of DICOM studies, at first and on a rerun. Run on an idle machine."""

import argparse
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedlv.data.images.image import Volume
from fedlv.prediction.cohort import list_studies
from versions import ROOT


def write_cohort(folder, count):
    """Each study is 250 small files, and a copy of the first but for its patient."""
    sys.path.append(str(ROOT / "tests"))
    from dicom_exports import changed, classic, export

    with warnings.catch_warnings(action="ignore"):
        files = changed(classic(Volume(np.ones((25, 10, 8, 8)), (10, 2, 2))), PatientID="P-------")
        contents = [path.read_bytes() for path in export(files, folder / "first").rglob("IM*")]
    for number in range(count):
        (study := folder / f"cohort/{number}").mkdir(parents=True)
        for name, content in enumerate(contents):
            (study / f"IM{name}").write_bytes(content.replace(b"P-------", b"P%07d" % number))
    return folder / "cohort"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400)
    count = parser.parse_args().studies
    with TemporaryDirectory() as scratch:
        cohort = write_cohort(Path(scratch), count)
        for run in ("first run", "rerun"):
            start, cpu = time.perf_counter(), time.process_time()
            stamps = {study.stamp() for study, _ in list_studies([cohort], Path(scratch, "index"), print)}
            wall, cpu = time.perf_counter() - start, time.process_time() - cpu
            print(f"{run}: {len(stamps)} studies in {wall:.2f} s ({cpu:.2f} s of this process's CPU)")
