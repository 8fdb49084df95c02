import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from fedlv.data.phantoms import Scanner, beating_heart, write_federation
from small_sites import write_small_sites
from support import TINY, fedlv, sets

# Weights are compared across runs, which needs one thread count; and the tests' networks are tiny.
os.environ["OMP_NUM_THREADS"] = "1"
collect_ignore = ["stored"]  # its script runs under release 0.1.0
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def federation(tmp_path_factory):
    """Two phantom sites. Read only."""
    folder = tmp_path_factory.mktemp("federation") / "sites"
    write_federation(folder, sites=2, subjects=12)
    return folder


@pytest.fixture(scope="session")
def small_federation(tmp_path_factory):
    """Two sites of few, coarse phantoms, for the many studies that run in this process. Read only."""
    folder = tmp_path_factory.mktemp("small") / "sites"
    write_small_sites(folder, 2)
    return folder


@pytest.fixture
def site(federation, tmp_path):
    """A site to spoil."""
    return shutil.copytree(federation / "site-1", tmp_path / "site")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A run whose models really segment phantoms. Its path has a space, which NVFlare itself cannot take."""
    # While developing, FEDLV_TEST_DEMO can name a folder in which the run is kept between test runs.
    out = Path(os.environ.get("FEDLV_TEST_DEMO") or tmp_path_factory.mktemp("demo") / "the demo")
    fedlv("demo", "--out", out, "--set", "rounds=10")
    return out


@pytest.fixture(scope="session")
def unbroken(federation, tmp_path_factory):
    """The tiny study, run in the simulator with nothing going wrong."""
    out = tmp_path_factory.mktemp("unbroken") / "run"
    fedlv("run", federation, "--out", out, *sets(TINY))
    return out


@pytest.fixture(scope="session")
def heart():
    """A cine of 10 frames with its mask. ED is frame 0 and ES frame 4."""
    return beating_heart(Scanner(), [99, 1], np.arange(10) / 10)
