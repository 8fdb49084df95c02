"""The manual's deployment, with the server and three sites in network namespaces of their own.

Each party makes its key in its own folder. site-3 has no way out but a proxy.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from fedlv.data.phantoms import write_federation
from fedlv.launch.admin import AdminSession
from fedlv.launch.guard import Guarded
from fedlv.study.record import Progress
from support import (
    FEDLV,
    ROOT,
    TINY,
    descendants,
    fedlv,
    free_port,
    load_csv,
    load_json,
    sets,
    shell_env,
    wait_until,
)

pytestmark = pytest.mark.slow
SITES, SERVER, ADMIN = ["site-1", "site-2", "site-3"], "localhost", "coordinator@fedlv.example"
RELAY = [sys.executable, str(Path(__file__).with_name("relay.py"))]
CUT_SECONDS = 60


def nvflare(home, *arguments):
    home.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(
        ["nvflare", *map(str, arguments)],
        cwd=home,
        env=shell_env() | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_kit(home, coordinator, root, name, **party):
    """Nothing but the two zips passes between the party's folder and the coordinator's."""
    home.mkdir(parents=True)
    (home / "party.yaml").write_text(
        yaml.safe_dump({"name": "fedlv", "participants": [{"name": name, **party}]})
    )
    nvflare(home, "cert", "request", "-p", "party.yaml")
    request = shutil.copy(home / name / f"{name}.request.zip", coordinator)
    signed = coordinator / "signed" / f"{name}.signed.zip"
    nvflare(
        coordinator,
        "cert",
        "approve",
        request,
        "-c",
        "ca",
        "--profile",
        "profile.yaml",
        "--out",
        signed,
        "--force",
    )
    nvflare(
        home, "package", shutil.copy(signed, home), "--request-dir", name, "--fingerprint", root, "-w", "kits"
    )
    return home / "kits/fedlv/prod_00" / name


class Consortium:
    def __init__(self, folder, ending):
        self.folder, self._ending, self._started = folder, ending, {}
        self.coordinator, port, proxy_port = folder / "coordinator", free_port(), free_port()
        (self.coordinator / "signed").mkdir(parents=True)
        profile = (ROOT / "poc/profile.yaml").read_text().replace("8002", str(port))
        (self.coordinator / "profile.yaml").write_text(profile)
        said = nvflare(self.coordinator, "cert", "init", "--profile", "profile.yaml", "-o", "ca")
        self._root = re.search(r"SHA256:\S+", said)[0]
        self.admin = self.kit_for("admin", ADMIN, type="admin", org="consortium", role="lead")
        self.kits = {SERVER: self.kit_for("server", SERVER, type="server", org="consortium")}
        fedlv("kit", self.kits[SERVER], "--state", folder / "server/state")
        self.keys = {site: self.join(site, site) for site in SITES}

        sockets = ending.enter_context(TemporaryDirectory())
        link, to_proxy = [str(port), f"{sockets}/link"], [str(proxy_port), f"{sockets}/proxy"]
        self._relays = {party: ["client", *link] for party in SITES}
        self._relays |= {SERVER: ["server", *link], "site-3": ["client", *to_proxy]}
        self._env = {"site-3": {"HTTPS_PROXY": f"http://127.0.0.1:{proxy_port}"}}
        (folder / "proxy.conf").write_text(f"Listen 127.0.0.1\nPort {proxy_port}\nConnectPort {port}\n")
        self._run("proxy", ["tinyproxy", "-d", "-c", folder / "proxy.conf"])
        self._run("to the proxy", [*RELAY, "server", *to_proxy])
        self._run("to the server", [*RELAY, "client", *link])

    def kit_for(self, home, name, **party):
        return make_kit(self.folder / home, self.coordinator, self._root, name, **party)

    def join(self, home, site):
        """Returns the fingerprint that the hospital tells the others."""
        self.kits[site] = self.kit_for(home, site, type="client", org=site.replace("-", "_"))
        said = fedlv(
            "kit",
            self.kits[site],
            "--state",
            self.folder / site / "state",
            "--data",
            self.folder / "data" / site,
        )
        return re.search(r"is ([0-9A-F ]{49})", said)[1]

    def start(self, party):
        """In a new namespace, whose only way out is its relay."""
        relay = shlex.join([*RELAY, *self._relays[party], party])
        script = f"ip link set lo up; {relay} & exec bash {self.kits[party]}/startup/sub_start.sh --once"
        self._run(party, ["unshare", "--map-root-user", "--net", "bash", "-c", script])

    def stop(self, party):
        self._started[party].stop()

    def build(self, study, rounds):
        settings = TINY | {"study": study, "sites": ",".join(SITES), "rounds": rounds}
        signed, job = self.coordinator / "signed", self.coordinator / study
        fedlv("build", "personalized", "--no-code", "--certificates", signed, *sets(settings), "--out", job)
        return job

    def submit(self, job):
        self._run("submit", [*FEDLV, "submit", self.admin, job, "--out", job.with_suffix(".results")])
        return self._started["submit"]

    def said(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _run(self, name, command):
        env = shell_env() | self._env.get(name, {})
        self._started[name] = Guarded(command, log=self.folder / f"{name}.log", env=env, lock=None)
        self._ending.callback(self._started[name].stop)


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    if not all(map(shutil.which, ("ip", "unshare", "tinyproxy"))) or subprocess.call(
        ["unshare", "-rn", "true"]
    ):
        pytest.skip("this needs tinyproxy, and network namespaces")
    folder = tmp_path_factory.mktemp("consortium")
    write_federation(folder / "data", sites=3, subjects=12)
    with ExitStack() as ending:
        consortium = Consortium(folder, ending)
        for party in (SERVER, *SITES):
            consortium.start(party)
        with closing(AdminSession(consortium.admin, patience=120)) as admin:
            wait_until(lambda: admin.connected() == set(SITES))
        yield consortium


def test_from_keys_to_a_report_and_then_a_renewed_and_a_barred_site(consortium):
    folder, kits, job = consortium.folder, consortium.kits, consortium.build("pilot", 12)
    assert [path.name for path in consortium.coordinator.rglob("*.key")] == ["rootCA.key"]
    for site in SITES[:2]:
        shown = fedlv("approve", kits[site], job, "--yes")
        assert f"site-3: {consortium.keys['site-3']}" in shown
    submit = consortium.submit(job)
    wait_until(lambda: "Waiting until 3 sites are ready" in consortium.said("submit"))
    assert "site-3: connected, on this protocol, NOT APPROVED" in consortium.said("submit")
    assert "CONNECT localhost:" in consortium.said("proxy")
    fedlv("approve", kits["site-3"], job, "--yes")

    progress = folder / "server/state/pilot/server/progress.json"
    wait_until(lambda: Progress.read(progress).round >= 2, 400)
    link = descendants(os.getpid(), "relay.py", "link site-2 ")[0]
    link.suspend()
    submit.stop()  # the coordinator's laptop closes, too
    time.sleep(CUT_SECONDS)
    assert "train | round" in fedlv("status", consortium.admin, env=shell_env())
    submit = consortium.submit(job)
    cut_in = Progress.read(progress).round
    link.resume()
    wait_until(lambda: Progress.read(progress).round >= cut_in + 2)
    consortium.stop(SERVER)
    consortium.start(SERVER)
    wait_until(lambda: not submit.running, 600)
    assert "Report:" in consortium.said("submit"), consortium.said("submit")
    results = load_json(job.with_suffix(".results") / "results.json")
    assert (results["aggregation"], results["resumed_from_round"] > cut_in) == ("masked", True)
    assert [each["sites"] for each in results["rounds"]] == [SITES] * 12
    with closing(AdminSession(consortium.admin)) as admin:
        assert list(admin.statuses().values()) == ["FINISHED:ABANDONED", "FINISHED:COMPLETED"]
    scored = folder / "scored"
    fedlv("evaluate", folder / "site-1/state/pilot/global", folder / "data/site-1", "--out", scored)
    assert {row["role"] for row in load_csv(scored / "scores.csv")} == {"train", "validation", "test"}

    consortium.stop("site-2")
    new_key = consortium.join("site-2-renewed", "site-2")
    consortium.start("site-2")
    job = consortium.build("second", 1)
    assert f"gives site-2 the key {new_key}" in fedlv("approve", kits["site-1"], job, "--yes", succeeds=False)
    for site in SITES:
        fedlv("approve", kits[site], job, "--yes", *["--new-key", "site-2"] * (site != "site-2"))
    assert "Report:" in fedlv("submit", consortium.admin, job, "--out", folder / "second", env=shell_env())

    nvflare(
        folder / "admin", "system", "disable-client", "site-1", "--force", "--startup-kit", consortium.admin
    )
    assert "site-1: is not connected" in fedlv(
        "ready", consortium.admin, job, succeeds=False, env=shell_env()
    )
