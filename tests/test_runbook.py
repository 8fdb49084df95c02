"""docs/deployment.md, followed with the server and three sites in network namespaces of their own."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from consortium import provision, running
from fedlv.data.phantoms import write_federation
from fedlv.study.progress import Progress
from support import TINY, descendants, fedlv, load_json, sets, wait_until

pytestmark = pytest.mark.slow
SITES = ["site-1", "site-2", "site-3"]
RELAY = [sys.executable, str(Path(__file__).with_name("relay.py"))]
CUT_SECONDS = 60


def isolate(kit, relay):
    """Have the kit start in a new namespace, whose only way out is `relay`."""
    script = kit / "startup/sub_start.sh"
    script.write_text(
        '[ -n "$ISOLATED" ] || ISOLATED=1 exec unshare --map-root-user --net bash "$0" "$@"\n'
        f"ip link set lo up\n{shlex.join(relay)} &\n{script.read_text()}"
    )


def test_a_study_outlasts_a_link_that_is_cut_for_a_minute(tmp_path):
    if not (shutil.which("ip") and shutil.which("unshare")) or subprocess.call(["unshare", "-rn", "true"]):
        pytest.skip("this machine gives a user no network namespaces")
    write_federation(tmp_path / "data", sites=3, subjects=12)
    parties = provision(tmp_path, SITES)
    kits, admin, job = parties.kits, parties.console.kit, parties.console.transfer / "pilot"
    settings = TINY | {"study": "pilot", "sites": ",".join(SITES), "rounds": 12}
    fedlv("build", "personalized", "--no-code", *sets(settings), "--out", job)
    fedlv("kit", kits["server"], "--state", tmp_path / "server")
    for site in SITES:
        fedlv("kit", kits[site], "--state", tmp_path / site, "--data", tmp_path / "data" / site)
    for site in SITES[:2]:
        fedlv("approve", kits[site], job, "--yes")

    with ExitStack() as ending:
        port = str(load_json(admin / "startup/fed_admin.json")["admin"]["port"])
        link = [port, f"{ending.enter_context(TemporaryDirectory())}/link"]
        for party, kit in kits.items():
            isolate(kit, [*RELAY, "server" if party == "server" else "client", *link, party])
        ending.callback(ending.enter_context(subprocess.Popen([*RELAY, "client", *link])).kill)
        ending.enter_context(running(parties, *SITES))
        ends = {party: descendants(os.getpid(), "relay.py", f"link {party} ")[0] for party in kits}
        assert len({Path(f"/proc/{end.pid}/ns/net").readlink() for end in ends.values()}) == 4

        said = fedlv("ready", admin, job, succeeds=False)
        assert "site-1: connected, release" in said
        assert "approved, data sound, certificate expires on" in said
        assert "site-3: connected, on this protocol, NOT APPROVED" in said
        fedlv("approve", kits["site-3"], "pilot", "--yes")

        job_id = parties.console.submit("pilot")
        progress = tmp_path / "server/pilot/server/progress.json"
        wait_until(lambda: Progress.read(progress).round >= 3)
        ends["site-2"].suspend()
        cut = time.monotonic()
        assert "train | round" in fedlv("status", admin)
        time.sleep(max(0, cut + CUT_SECONDS - time.monotonic()))
        assert Progress.read(progress).phase == "train"
        ends["site-2"].resume()
        assert "FINISHED:COMPLETED" in fedlv("status", admin, "--follow")
        results = load_json(parties.console.download(job_id) / "fedlv/results.json")
    assert results["aggregation"] == "masked"
    assert [each["sites"] for each in results["rounds"]] == [SITES] * settings["rounds"]
