"""`fedlv kit`, on provisioned kits that are never started."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
import yaml
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_exception import UnsafeComponentError
from nvflare.apis.workspace import Workspace
from nvflare.app_common.widgets.component_path_authorizer import ComponentPathAuthorizer
from nvflare.fuel.sec.authz import AuthzContext, Person
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors
from nvflare.security.security import FLAuthorizer

from consortium import edited, provision
from fedlv.errors import UserError
from fedlv.hospital.ownership import claim_state
from fedlv.launch.bundle import job_settings, stage_job
from fedlv.launch.gates import NVFLARE_RELEASE, ServerGate, SiteGate
from fedlv.launch.kit import configure_kit
from support import ROOT, load_json, released

SITE_FILES = [
    "pilot/study.json",
    "pilot/splits.json",
    "pilot/ledger.csv",
    "pilot/cache/train.bin",
    "pilot/scores.csv",
]
SERVER_FILES = ["pilot/server/progress.json", "pilot/global/model.json", "pilot/results.json"]


@pytest.fixture(scope="module")
def provisioned(tmp_path_factory):
    """Kits a and b are new. Version 0.1.0 configured the server's and kit old with the folder `shared`."""
    host = tmp_path_factory.mktemp("provisioned") / "host"
    (host / "data").mkdir(parents=True)
    kits = provision(host, ["a", "b", "old"]).kits
    released("kit", kits["server"], "--state", host / "shared")
    released("kit", kits["old"], "--state", host / "shared", "--data", host / "data")
    return host, kits, shutil.copytree(host, host.with_name("pristine"))


@pytest.fixture
def host(provisioned):
    root, kits, pristine = provisioned
    shutil.rmtree(root)
    shutil.copytree(pristine, root)

    def kit(party, state, data="data", allow_code=False):
        data = None if party == "server" else root / data
        return " ".join(configure_kit(kits[party], state=root / state, data=data, allow_code=allow_code))

    return SimpleNamespace(root=root, kits=kits, kit=kit)


def write(folder, names, site="old"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"settings": {"sites": [site]}}))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("pilot/**/*") if path.is_file())


def loads(kit, path):
    try:
        ComponentPathAuthorizer().authorize_component_config({"path": path}, workspace=Workspace(str(kit)))
    except UnsafeComponentError:
        return False
    return True


def may(kit, right):
    admin = Person("coordinator@fedlv.example", "consortium", "project_admin")
    authorizer = FLAuthorizer("consortium", load_json(kit / "local/authorization.json"))
    return authorizer.authorize(AuthzContext(right=right, user=admin, submitter=admin))[0]


@pytest.mark.parametrize("party", ["a", "old", "server"])
def test_a_kit_loads_only_its_own_partys_classes(host, party):
    host.kit(party, "state")
    kit = host.kits[party]
    assert loads(kit, "fedlv.federation.executor.SiteExecutor") == (party != "server")
    assert loads(kit, "fedlv.federation.controller.PersonalizedFedAvg") == (party == "server")
    assert not loads(kit, "fedlv.federation.executor.Path")
    assert not loads(kit, "nvflare.app_common.np.np_model_persistor.NPModelPersistor")
    assert all(may(kit, right) for right in ("submit_job", "shutdown", "report_version", "get_job_log"))
    assert not any(
        may(kit, right) for right in ("byoc", "cat", "report_env", "configure_job_log", "app_command")
    )


def test_running_it_again_keeps_the_hospitals_own_settings_and_undoes_what_is_unsafe(host):
    local = host.kits["a"] / "local"
    host.kit("a", "state", allow_code=True)
    assert may(host.kits["a"], "byoc")
    (local / "fedlv.yaml").write_text((local / "fedlv.yaml").read_text() + "threads: 3\n")
    with edited(local / "resources.json") as resources:
        resources |= {"class_list_enforcement_mode": "warn", "client": {"retry_timeout": 99}}
    with edited(local / "authorization.json") as policy:
        policy["permissions"]["project_admin"] |= {"*": "any", "cat": "any"}
    host.kit("a", "state")
    assert yaml.safe_load((local / "fedlv.yaml").read_text())["threads"] == 3
    assert load_json(local / "resources.json")["client"]["retry_timeout"] == 99
    assert [part["id"] for part in load_json(local / "resources.json")["components"]].count(
        "app_deployer"
    ) == 1
    assert not loads(host.kits["a"], "logging.FileHandler")
    assert not any(may(host.kits["a"], right) for right in ("byoc", "cat"))


@pytest.mark.parametrize("state", ["srv/a", "srv/a/inner", "srv", "link"])
@pytest.mark.parametrize("second", ["b", "server"])
def test_a_state_folder_belongs_to_one_party(host, second, state):
    host.kit("a", "srv/a")
    (host.root / "link").symlink_to(host.root / "srv/a")
    with pytest.raises(UserError, match="belongs to one party"):
        host.kit(second, state)
    assert not (host.root / "srv/a/inner").exists()


@pytest.mark.parametrize(("state", "data"), [("srv", "srv/pilot"), ("data/state", "data"), ("data", "data")])
def test_neither_the_data_nor_the_state_lies_in_the_other(host, state, data):
    (host.root / data).mkdir(parents=True, exist_ok=True)
    with pytest.raises(UserError, match="outside the other"):
        host.kit("a", state, data)
    assert not list(host.root.rglob(".fedlv-owner"))


@pytest.mark.parametrize("state", [".", "site/state"])
def test_nor_do_the_scans_to_which_site_yaml_points(site, tmp_path_factory, state):
    pointer = tmp_path_factory.mktemp("pointer")
    (pointer / "site.yaml").write_text((site / "site.yaml").read_text() + f"source: {site}\n")
    with pytest.raises(UserError, match="outside the other"):
        claim_state(site.parent / state, "a", pointer)


@pytest.mark.parametrize("servers", ["srv", "srv/scans", "srv/scans/inner"])
def test_the_data_overlaps_no_other_partys_state(host, servers):
    host.kit("server", servers)
    (host.root / "srv/scans").mkdir(exist_ok=True)
    with pytest.raises(UserError, match="the state folder of server"):
        host.kit("a", "state", "srv/scans")


@pytest.mark.parametrize(
    "steps",
    [
        {"server": "new", "old": "shared"},
        {"old": "new", "server": "shared"},
        {"server": "new", "old": "other"},
    ],
)
def test_parties_that_shared_a_folder_each_keep_their_own_files(host, steps):
    shared = host.root / "shared"
    write(shared, SITE_FILES + SERVER_FILES)
    (shared / ".nvflare/jobs/job-1").mkdir(parents=True)
    with ZipFile(shared / ".nvflare/jobs/job-1/workspace", "w") as download:
        for name in ("log.txt", *(name.replace("pilot", "fedlv") for name in SITE_FILES + SERVER_FILES)):
            download.writestr(name, name)
    for party in steps:
        with pytest.raises(UserError, match="belongs to one party"):
            host.kit(party, "shared")

    said = {party: host.kit(party, state) for party, state in steps.items()}
    assert files_in(host.root / steps["old"]) == sorted(SITE_FILES)
    assert files_in(host.root / steps["server"]) == sorted(SERVER_FILES)
    store = host.root / steps["server"] / ".nvflare/jobs"
    assert str(store) in (host.kits["server"] / "local/resources.json").read_text()
    with ZipFile(store / "job-1/workspace") as download:
        assert download.namelist() == ["log.txt", *(name.replace("pilot", "fedlv") for name in SERVER_FILES)]
    assert "job-1" in said["server"]


def test_a_hospital_takes_no_study_of_another_that_shared_its_folder(host):
    write(host.root / "shared", SITE_FILES, site="b")
    write(host.root / "shared", ["own/study.json", "own/splits.json"])
    with pytest.raises(UserError, match="another party's files"):
        host.kit("old", "shared")
    host.kit("old", "new")
    assert {path.name for path in (host.root / "new").iterdir()} == {".fedlv-owner", "own"}
    assert files_in(host.root / "shared") == sorted(SITE_FILES)


def test_a_new_state_folder_gets_the_register_of_subjects_too(host):
    host.kit("a", "first")
    write(host.root / "first", [".subjects/register.json"])
    host.kit("a", "second")
    assert (host.root / "second/.subjects/register.json").exists()


def test_scans_in_a_studys_folder_are_never_moved(host):
    write(host.root / "shared", [*SITE_FILES, "pilot/images/scan.nii.gz"])
    config = {"state": str(host.root / "shared"), "data": str(host.root / "shared/pilot")}
    (host.kits["old"] / "local/fedlv.yaml").write_text(yaml.safe_dump(config))
    assert "holds scans too" in host.kit("old", "new", "shared/pilot")
    assert "pilot/images/scan.nii.gz" in files_in(host.root / "shared")


def test_a_move_overwrites_nothing(host):
    write(host.root / "shared", SITE_FILES + SERVER_FILES)
    write(host.root / "new", ["pilot/results.json"])
    with pytest.raises(UserError, match=r"results\.json exists"):
        host.kit("server", "new")
    assert files_in(host.root / "shared") == sorted(SITE_FILES + SERVER_FILES)


@pytest.mark.parametrize(
    ("party", "state", "data", "message"),
    [
        ("a", "state", None, "needs --data"),
        ("a", "state", "absent", "no such folder"),
        ("server", "state", "data", "has no data"),
        ("server", "fedlv/prod_00/localhost/state", None, "must lie outside"),
        ("nobody", "state", None, "not a site's or a server's kit"),
    ],
)
def test_mistakes_are_named(host, party, state, data, message):
    with pytest.raises(UserError, match=message):
        configure_kit(
            host.kits.get(party, host.root),
            state=host.root / state,
            data=data and host.root / data,
            allow_code=False,
        )


def test_a_state_folder_that_was_there_is_closed_to_others(host):
    (host.root / "open").mkdir(mode=0o755)
    assert "The key of a is " in host.kit("a", "open")
    assert (host.root / "open").stat().st_mode & 0o777 == 0o700


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(
        ClientRequestProcessors, "request_processors", [*ClientRequestProcessors.request_processors]
    )
    return SiteGate()


@pytest.mark.parametrize("job_id", ["local", "startup"])
def test_no_job_id_deletes_a_kits_folder(host, gate, job_id):
    stage_job("personalized", job_settings("personalized"), host.root / "job", with_code=False)
    app = Path(shutil.make_archive(host.root / "app", "zip", host.root / "job/app")).read_bytes()
    before = sorted(host.kits["a"].rglob("*"))
    assert "no UUID" in gate.deploy(Workspace(str(host.kits["a"]), "a"), job_id, {}, "app", app, None)
    assert sorted(host.kits["a"].rglob("*")) == before
    assert all(
        "train.delete_run" not in each.get_topics() for each in ClientRequestProcessors.request_processors
    )


def test_a_kit_does_not_start_unless_its_checks_hold(gate, monkeypatch):
    bypassed = SimpleNamespace(get_engine=lambda: SimpleNamespace(get_component=lambda name: None))
    with pytest.raises(UnsafeComponentError, match="would bypass"):
        gate.handle_event(EventType.SYSTEM_BOOTSTRAP, bypassed)
    assert f'"nvflare=={NVFLARE_RELEASE}"' in (ROOT / "pyproject.toml").read_text()
    monkeypatch.setattr("nvflare.__version__", "2.9.1")
    for each in (SiteGate, ServerGate):
        with pytest.raises(UnsafeComponentError, match=r"cannot guard NVFlare 2\.9\.1"):
            each()
