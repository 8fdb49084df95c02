"""Jobs as folders and as FedJob objects, and which of them a site's gate lets in."""

from io import BytesIO
from zipfile import ZipFile

import pytest
from nvflare.fuel.utils.zip_utils import zip_directory_to_bytes
from nvflare.recipe import SimEnv

from fedlv.launch.bundle import job_meta, job_names, job_settings, stage_job
from fedlv.launch.fed_job import fed_job
from fedlv.launch.gates import refusal
from support import TINY, load_json, weights_of


def verdict(job, allow_code=False):
    return refusal(zip_directory_to_bytes(str(job / "app"), ""), allow_code=allow_code)


def test_a_site_takes_every_job_of_the_bundle_and_code_only_if_it_chose_to(tmp_path):
    for job in job_names():
        stage_job(job, job_settings(job), tmp_path, with_code=False)
        assert verdict(tmp_path) is None
    stage_job(job, job_settings(job), tmp_path)
    assert "carries code" in verdict(tmp_path)
    assert verdict(tmp_path, allow_code=True) is None


@pytest.mark.parametrize("name", ["config/deeper/config_fed_client.json", "config/log_config.json", "x.py"])
def test_a_site_takes_no_other_file(tmp_path, name):
    stage_job("fedavg", job_settings("fedavg"), tmp_path, with_code=False)
    (tmp_path / "app" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "app" / name).write_text("{}")
    assert "no part of a fedlv job" in verdict(tmp_path, allow_code=True)


def test_a_site_takes_no_second_spelling_of_a_file(tmp_path):
    stage_job("fedavg", job_settings("fedavg"), tmp_path, with_code=False)
    app = BytesIO(zip_directory_to_bytes(str(tmp_path / "app"), ""))
    with ZipFile(app, "a") as archive:
        archive.writestr("./config/config_fed_client.json", "{}")
    assert "twice" in refusal(app.getvalue(), allow_code=False)


def test_a_job_goes_to_its_sites_and_needs_all_or_the_quorum():
    assert job_meta(job_settings("fedavg"))["deploy_map"] == {"app": ["@ALL"]}
    every = job_meta(job_settings("fedavg", {"sites": "a,b,c"}))
    some = job_meta(job_settings("fedavg", {"sites": "a,b,c", "quorum": 2}))
    assert every["deploy_map"] == some["deploy_map"] == {"app": ["server", "a", "b", "c"]}
    assert (every["min_clients"], every["mandatory_clients"]) == (3, ["a", "b", "c"])
    assert (some["min_clients"], some.get("mandatory_clients")) == (2, None)


def test_an_exported_fed_job_is_the_staged_job(tmp_path):
    changes = {"rounds": 7, "sites": "a,b", "site_timeout": 3600}
    fed_job("paper", with_code=False, **changes).export_job(str(tmp_path))
    stage_job("paper", job_settings("paper", changes), tmp_path / "staged", with_code=False)
    exported, staged = tmp_path / "fedlv-paper", tmp_path / "staged"
    assert load_json(exported / "meta.json") == load_json(staged / "meta.json")
    ours, theirs = (load_json(job / "app/config/config_fed_server.json") for job in (staged, exported))
    assert theirs["workflows"] == ours["workflows"]
    assert theirs["workflows"][0]["args"]["settings"]["rounds"] == 7
    assert theirs["dead_client_grace_period"] > 3600
    assert verdict(exported) is None


@pytest.mark.slow
def test_a_fed_job_runs_under_sim_env(federation, unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDLV_SITES", str(federation))
    env = SimEnv(clients=["site-1", "site-2"], workspace_root=str(tmp_path))
    workspace = tmp_path / env.deploy(fed_job("personalized", **TINY))
    assert list(workspace.glob("site-1/*/app_site-1/custom/fedlv/__init__.py"))
    assert weights_of(workspace) == weights_of(unbroken)
