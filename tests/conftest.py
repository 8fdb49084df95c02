import fcntl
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
# These files have few tests, which wait long on a server or a browser.
LONGEST = ("deployment", "editor", "poc", "recovery", "simulation", "walks")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no core idles while the last one finishes."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Calls `make(path)` in whichever of the parallel test processes first needs the path."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def path_of(name, make):
        with (shared / f"{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (shared / f"{name}.made").exists():
                make(shared / name)
                (shared / f"{name}.made").touch()
        return shared / name

    return path_of


@pytest.fixture(scope="session")
def federation(made_once):
    """Two phantom sites. Read only."""
    return (
        made_once("federation", lambda path: write_federation(path / "sites", sites=2, subjects=12)) / "sites"
    )


@pytest.fixture(scope="session")
def small_federation(made_once):
    """Two sites of few, coarse phantoms, for the many studies that run in this process. Read only."""
    return made_once("small", lambda path: write_small_sites(path / "sites", 2)) / "sites"


@pytest.fixture
def site(federation, tmp_path):
    """A site to spoil."""
    return shutil.copytree(federation / "site-1", tmp_path / "site")


@pytest.fixture(scope="session")
def demo(made_once):
    """A run whose models really segment phantoms. Its path has a space, which NVFlare itself cannot take."""
    if kept := os.environ.get("FEDLV_TEST_DEMO"):  # an earlier one, to save its half minute while developing
        return Path(kept)
    return made_once("the demo", lambda path: fedlv("demo", "--out", path, "--set", "rounds=10"))


@pytest.fixture(scope="session")
def unbroken(federation, made_once):
    """The tiny study, run in the simulator with nothing going wrong."""
    return made_once("unbroken", lambda path: fedlv("run", federation, "--out", path, *sets(TINY)))


@pytest.fixture(scope="session")
def heart():
    """A cine of 10 frames with its mask. ED is frame 0 and ES frame 4."""
    return beating_heart(Scanner(), [99, 1], np.arange(10) / 10)
