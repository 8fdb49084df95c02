"""What `fedlv run` settles before it starts NVFlare."""

import shutil

import pytest

from fedlv.cli import main
from fedlv.errors import UserError
from fedlv.launch.bundle import job_settings
from fedlv.launch.simulation import open_federation, simulate
from support import TINY


def test_bad_data_leaves_no_folder_behind(site, tmp_path):
    sites = tmp_path / "sites"
    next(shutil.copytree(site, sites / "a").glob("images/*")).write_text("no scan")
    with pytest.raises(UserError, match="cannot be used"):
        open_federation(sites, job_settings("personalized"), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_finished_run_is_confirmed_only_while_its_sites_records_last(federation, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "out")
    sites, settings = open_federation(federation, job_settings("personalized", TINY), out=out)
    simulate(sites, "personalized", settings, out, pytest.fail)
    shutil.rmtree(out / "sites/site-2")
    with pytest.raises(UserError, match="site-2 has lost its records"):
        simulate(sites, "personalized", settings, out, pytest.fail)


def test_running_out_of_memory_is_one_message(monkeypatch):
    monkeypatch.setattr(main, "app", lambda: bytearray(2**60))
    monkeypatch.setattr(main.signal, "signal", lambda *handling: None)
    with pytest.raises(SystemExit, match="Error: out of memory"):
        main.main()
