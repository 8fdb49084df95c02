"""What `fedlv run` settles before it starts NVFlare."""

import shutil
from functools import partial

import pytest
from nvflare.fuel.utils.zip_utils import zip_directory_to_bytes

import in_process
from fedlv.cli import main
from fedlv.cli.running import run_job
from fedlv.errors import UserError
from fedlv.hospital.state import SitePlace
from fedlv.launch.bundle import JobRequest, job_settings, stage_job
from fedlv.launch.gates import refusal
from fedlv.launch.simulation import open_federation, simulate
from fedlv.study.warm_start import read_start
from in_process import BRIEF, run_study
from support import TINY, fedlv, load_json, sets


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


def test_a_job_takes_its_network_from_the_model_that_it_starts_from(unbroken, tmp_path):
    asked = JobRequest.of("accurate", ["rounds=3"], unbroken / "global")
    assert (asked.settings.channels, asked.settings.crop_size, asked.settings.rounds) == ((8, 16, 16), 32, 3)
    assert asked.inherit.isdisjoint({"rounds", "channels", "crop_size"})
    stage_job("accurate", asked.settings, tmp_path, with_code=False, start=asked.start)
    staged = read_start(tmp_path / "app/config/start", asked.settings)
    assert staged.checksum() == load_json(unbroken / "global/model.json")["weights_sha256"]
    assert refusal(zip_directory_to_bytes(str(tmp_path / "app"), ""), allow_code=False) is None
    with pytest.raises(UserError, match="needs crop_size=32"):
        JobRequest.of("personalized", ["crop_size=64"], unbroken / "global")


@pytest.mark.slow
def test_a_run_starts_from_a_model_and_is_then_given_another_round(federation, unbroken, tmp_path):
    out, start = tmp_path / "out", unbroken / "global"
    for rounds in (1, 2):
        fedlv("run", federation, "--out", out, "--start-from", start, *sets(TINY | {"rounds": rounds}))
    results = load_json(out / "results.json")
    assert results["settings"]["start_from"] == load_json(start / "model.json")["weights_sha256"]
    assert (results["resumed_from_round"], len(results["rounds"])) == (1, 2)
    assert len(load_json(out / "earlier/round-1/results.json")["rounds"]) == 1


@pytest.mark.parametrize(("device", "cause"), [("cuda:63", "not available here"), ("gpu", "no device 'gpu'")])
def test_a_missing_device_is_refused_before_anything_is_written(federation, tmp_path, device, cause):
    with pytest.raises(UserError, match=cause):
        run_job(federation, tmp_path / "out", "personalized", [], device=device)
    assert not (tmp_path / "out").exists()


def test_a_simulations_device_wins_over_the_sites_own(small_federation, tmp_path, monkeypatch):
    sites = shutil.copytree(small_federation, tmp_path / "sites")
    with (sites / "site-1/site.yaml").open("a") as config:
        config.write("device: cuda:63\n")
    monkeypatch.setattr(in_process, "SitePlace", partial(SitePlace, device="cpu"))
    run_study(sites, tmp_path / "out", **BRIEF | {"rounds": 1, "fine_tune_epochs": 0})
    assert (tmp_path / "out/sites/site-1/device.txt").read_text() == "cpu\n"
