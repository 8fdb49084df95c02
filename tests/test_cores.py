"""Sites that share one machine."""

import os
import re
from pathlib import Path

import psutil
import pytest

from fedlv.launch.cores import finish_together


@pytest.fixture
def sites():
    processes = [psutil.Popen(["sleep", "60"], start_new_session=True) for _ in range(3)]
    yield processes
    for process in processes:
        process.kill()
        process.wait()


def test_a_site_with_less_work_gets_less_of_the_processor(sites):
    own = psutil.Process().nice()
    finish_together(dict(zip(sites, (1000, 512, 1), strict=True)))
    assert [site.nice() for site in sites] == [min(own + steps, 19) for steps in (1, 4, 19)]


def test_sites_take_long_turns(sites):
    statistics = Path(f"/proc/{sites[0].pid}/sched")
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 12) or not statistics.exists():
        pytest.skip("this kernel has one turn length for all processes, or does not show it")
    finish_together({sites[0]: 1})
    assert re.search(r"^se\.slice\s*:\s*100000000$", statistics.read_text(), re.MULTILINE)
