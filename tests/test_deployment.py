"""One provisioned deployment: what its sites refuse, and what its server gets to see.

Version 0.1.0 configured the server's kit and site-1's with one state folder, as its runbook said, and this
version upgraded them. site-3 has a new kit. site-2 has one too, holds DICOM, and connects late.
"""

import json
import shutil
from types import SimpleNamespace

import psutil
import pytest

from consortium import (
    PATIENT,
    approved,
    edited,
    ending,
    meta_when,
    plant_name,
    provision,
    running,
    staged,
    submit,
)
from fedlv.errors import UserError
from fedlv.launch.kit import configure_kit
from fedlv.launch.oversight import job_state
from fedlv.study.record import Progress
from labelled_dicom import write_dicom_site
from support import fedlv, files_holding, load_csv, load_json, released, wait_until

EXECUTOR = "fedlv.federation.executor.SiteExecutor"


@pytest.fixture(scope="module")
def host(federation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    sites = plant_name(federation, folder)
    shutil.rmtree(sites / "site-2")
    write_dicom_site(sites / "site-2", patient_name=f"{PATIENT}^Ann")
    parties = provision(folder, ["site-1", "site-2", "site-3"])
    kits, states = parties.kits, {party: folder / f"state-{party}" for party in parties.kits}
    released("kit", kits["server"], "--state", states["site-1"])
    released("kit", kits["site-1"], "--state", states["site-1"], "--data", sites / "site-1")
    fedlv("kit", kits["server"], "--state", states["server"], "--allow-code")
    fedlv("kit", kits["site-1"], "--state", states["site-1"], "--data", sites / "site-1")
    for name in ("site-2", "site-3"):
        configure_kit(kits[name], state=states[name], data=sites / "site-2", allow_code=False)
    # The server passes every command on, and site-3's own list of rights stops none.
    for party in ("server", "site-3"):
        with edited(kits[party] / "local/authorization.json") as policy:
            policy["permissions"]["project_admin"] = "any"
    with running(parties, "site-1", "site-3"):
        yield SimpleNamespace(parties=parties, console=parties.console, sites=sites, states=states)


def foreign_parts(proof):
    """Additions to a client's configuration. Were one loaded, it would at most make the file `proof`."""
    writer = {"path": "fedlv.federation.outbox.Outbox", "args": {"ledger": str(proof)}}
    opener = {"path": "logging.FileHandler", "args": {"filename": str(proof)}}
    stock = "nvflare.app_common.np.np_model_persistor.NPModelPersistor"

    def executor(**entry):
        return {"executors": [{"tasks": ["*"], "executor": entry}]}

    return {
        "under-the-old-prefix": {"components": [{"id": "x", **writer}]},
        "stock-class": {"components": [{"id": "x", "path": stock}]},
        "by-name": executor(name="NPTrainer"),
        "other-executor": executor(path="fedlv.federation.executor.SiteState", args={}),
        "nested": executor(path=EXECUTOR, args={"x": opener}),
        "by-variable": executor(path="{chosen}") | {"chosen": opener["path"]},
        "filter": {"task_result_filters": [{"tasks": ["train"], "filters": [opener]}]},
    }


def test_a_site_refuses_a_job_that_names_anything_but_its_executor(host, tmp_path):
    proof, jobs = tmp_path / "proof", []
    for name, parts in foreign_parts(proof).items():
        jobs.append(staged(host.parties, name, sites="site-1,site-3"))
        with edited(jobs[-1] / "app/config/config_fed_client.json") as config:
            config |= parts
    jobs.append(staged(host.parties, "other-format", sites="site-1,site-3"))
    config = jobs[-1] / "app/config/config_fed_client.json"
    config.rename(config.with_suffix(".conf"))
    jobs.append(staged(host.parties, "with-code", sites="site-1,site-3", with_code=True))

    for job_id in [submit(host.parties, job) for job in jobs]:
        meta = meta_when(host.parties, job_id, lambda meta: meta.get("job_deploy_detail"))
        verdicts = dict(line.split(": ", 1) for line in meta["job_deploy_detail"] if ": " in line)
        assert verdicts["server"] == "OK"
        for site in ("site-1", "site-3"):
            assert "this site refuses the job" in verdicts[site], meta["name"]
            assert not (host.parties.kits[site] / job_id).exists()
        assert ending(host.parties, job_id) == "FINISHED:FAILED_TO_RUN"
    assert "carries code" in " ".join(job_state(host.console, job_id).lines)
    assert not proof.exists()


def test_a_job_cannot_include_a_file_on_the_servers_host(host, tmp_path):
    (tmp_path / "scores.json").write_text(json.dumps({"subject": PATIENT}))
    meta = staged(host.parties, "including", sites="site-1") / "meta.json"
    including = meta.read_text().replace("{", f'{{ include file("{tmp_path / "scores.json"}")\n', 1)
    meta.with_suffix(".conf").write_text(including)
    meta.unlink()
    before = host.console.statuses().keys()
    with pytest.raises(UserError, match="invalid job definition"):
        submit(host.parties, meta.parent)
    assert host.console.statuses().keys() == before


def test_the_console_learns_a_sites_version_and_none_of_its_files_or_paths(host):
    for site in ("site-1", "site-3"):
        (host.parties.kits[site] / "note.txt").write_text(PATIENT)
    commands = ["cat site-1 note.txt", "cat site-3 note.txt", "report_env", "report_version client site-1"]
    said = host.console.type("\n".join(commands))
    assert PATIENT not in said
    assert str(host.parties.kits["site-1"].parent / "site-") not in said
    assert '"version": "2.' in said


def test_only_loopback_is_listened_on(host):
    links = [link for each in psutil.Process().children(recursive=True) for link in each.net_connections()]
    listening = {link.laddr.ip for link in links if link.status == "LISTEN"}
    assert listening
    assert listening <= {"127.0.0.1", "::1"}


@pytest.mark.slow
def test_a_job_waits_for_its_sites_and_no_name_reaches_the_server(host, tmp_path):
    parties, job = host.parties, staged(host.parties, "pilot", sites="site-1,site-2", rounds=1)
    cine = min(host.sites.glob("site-2/*/cine"))
    mislaid = cine.rename(tmp_path / "cine")
    failing = host.console.submit(approved(parties, job).name)
    waiting = wait_until(lambda: (state := job_state(host.console, failing)).lines and state)
    assert waiting.status == "SUBMITTED"
    assert "missing required site site-2" in waiting.lines[-1]
    parties.start("site-2")
    assert ending(parties, failing) == "FINISHED:EXECUTION_EXCEPTION"
    assert PATIENT in (host.states["site-2"] / "pilot/errors.log").read_text()
    assert "site-2 reported bad_data" in fedlv("status", host.console.kit, succeeds=False)

    mislaid.rename(cine)
    good = submit(parties, job)
    assert ending(parties, good) == "FINISHED:COMPLETED"
    assert not (parties.kits["site-3"] / good).exists()
    assert files_holding(host.states["site-1"], PATIENT)
    downloads = [host.console.download(job_id) for job_id in (failing, good)]
    assert {path.name for path in (downloads[1] / "fedlv").iterdir()} - {"server"} == {
        "global",
        "results.json",
    }
    # NVFlare's logs at a site too, since a hospital might turn their streaming back on.
    for folder in (
        *downloads,
        host.states["server"],
        parties.kits["server"],
        parties.kits["site-2"] / failing,
    ):
        assert files_holding(folder, PATIENT) == []


@pytest.mark.slow
def test_centralised_training_is_refused(host):
    job_id = submit(host.parties, staged(host.parties, "pooled", "centralised", sites="site-1"))
    assert ending(host.parties, job_id) == "FINISHED:EXECUTION_EXCEPTION"
    assert "simulation only" in job_state(host.console, job_id).lines[-1]
    assert not (host.states["site-1"] / "pooled").exists()


@pytest.mark.slow
def test_abort_job_stops_training(host):
    job = staged(host.parties, "endless", sites="site-1", rounds=1, fine_tune_epochs=1000)
    job_id = submit(host.parties, approved(host.parties, job))
    wait_until(
        lambda: Progress.read(host.states["server"] / "endless/server/progress.json").phase == "fine_tune"
    )
    host.console.type(f"abort_job {job_id}\ny")
    wait_until(
        lambda: load_csv(host.states["site-1"] / "endless/ledger.csv")[-1]["kind"] == "fault:aborted", 60
    )
    assert ending(host.parties, job_id) == "FINISHED:ABORTED"


@pytest.mark.slow
def test_a_quorum_starts_without_an_absent_site(host):
    job = staged(host.parties, "quorate", sites="site-1,absent", quorum=1, rounds=1, aggregation="plain")
    assert ending(host.parties, submit(host.parties, approved(host.parties, job))) == "FINISHED:COMPLETED"
    assert list(load_json(host.states["server"] / "quorate/results.json")["dropped"]) == ["absent"]
