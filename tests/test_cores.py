"""Sites that share one machine."""

import multiprocessing
import os
import time
from contextlib import ExitStack

import pytest

from fedlv.hospital.cores import CORES_VARIABLE, core_turn, offer_cores
from fedlv.launch.environment import run_environment
from fedlv.settings import Settings
from fedlv.workers import available_cores
from support import wait_until


def never():
    pass


def abort():
    raise InterruptedError


@pytest.fixture
def one_core(tmp_path, monkeypatch):
    offer_cores(tmp_path / "cores", 1)
    monkeypatch.setenv(CORES_VARIABLE, str(tmp_path / "cores"))
    return lambda: len(list((tmp_path / "cores/waiting").iterdir()))


def take_turn(work, log, seconds):
    with core_turn(work, never), log.open("a", buffering=1) as file:
        file.write(f"{work}\n")
        time.sleep(seconds)
        file.write(f"{work}\n")


@pytest.fixture
def start_site(tmp_path):
    with ExitStack() as ending:

        def start(work, seconds=0.05):
            site = multiprocessing.get_context("fork").Process(
                target=take_turn, args=(work, tmp_path / "log", seconds)
            )
            site.start()
            ending.callback(site.kill)
            return site

        yield start


def test_the_largest_goes_first_and_alone_once_a_killed_site_frees_the_core(one_core, start_site, tmp_path):
    holder = start_site(1, seconds=600)
    wait_until(lambda: (tmp_path / "log").exists() and (tmp_path / "log").read_text())
    sites = [start_site(work) for work in (9, 100, 20)]
    wait_until(lambda: one_core() == 3)
    holder.kill()
    for site in sites:
        site.join(60)
    assert (tmp_path / "log").read_text().split() == ["1", "100", "100", "20", "20", "9", "9"]


def test_a_site_killed_while_waiting_holds_nobody_up(one_core, start_site, tmp_path):
    holder = start_site(1, seconds=600)
    wait_until((tmp_path / "log").exists)
    waiter = start_site(100)
    wait_until(one_core)
    for site in (waiter, holder):
        site.kill()
        site.join()
    with core_turn(5, never):
        assert one_core() == 0


def test_a_waiting_site_can_be_aborted(one_core):
    checks = iter([never, never, abort])
    with core_turn(1, never), pytest.raises(InterruptedError), core_turn(2, lambda: next(checks)()):
        pytest.fail("two sites had one core")
    assert one_core() == 0


def test_sites_take_turns_only_if_they_outnumber_the_cores(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "OMP_NUM_THREADS", "1")
    names = [f"site-{number}" for number in range(available_cores() + 1)]
    assert CORES_VARIABLE not in run_environment(Settings(sites=names[1:]), tmp_path)
    assert run_environment(Settings(sites=names), tmp_path)[CORES_VARIABLE] == str(tmp_path / "cores")
    assert len(list(tmp_path.glob("cores/core-*"))) == available_cores()
