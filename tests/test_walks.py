"""The manual's three walks. Each page's commands are run in one shell, and must print what the page shows."""

import os
import re
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from subprocess import PIPE, STDOUT, Popen

import pytest

from support import ROOT, TINY, code_blocks, free_port, load_csv, load_json, sets, shell_env, wait_until

# Stands in for the reader at the editor: it loads the page, and presses Ctrl-C.
BROWSER = f"""#!{sys.executable}
import os, re, signal, sys, urllib.request as web
fetch = web.build_opener(web.HTTPCookieProcessor).open
try:
    print(fetch(re.search("url=(.*?)\\"", fetch(sys.argv[1]).read().decode())[1]).read().decode())
finally:
    os.kill(os.getppid(), signal.SIGTERM)
"""


def as_pattern(line):
    """Any number may differ from the page's, and '...' stands for any text."""
    parts = [re.sub(r"\b\d+(\\\.\d+)?\b", r"[\\d.]+", re.escape(part)) for part in line.split("...")]
    return ".*".join(parts)


@pytest.fixture
def follow(tmp_path):
    """Follows a page in what stands for a fresh clone, with this environment and a tiny network."""
    quick = shlex.join(sets(TINY | {"rounds": 2}))
    changes = {"--set rounds=20": quick, "8002": str(free_port()), "source .venv/bin/activate": ""}
    changes |= {"make install": "", "make demo": ""}

    def adapted(text):
        return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)

    for path in shutil.copytree(ROOT / "poc", tmp_path / "poc").iterdir():
        path.write_text(adapted(path.read_text()))
    browser = tmp_path / "browser"
    browser.write_text(BROWSER)
    browser.chmod(0o700)
    env = shell_env() | {"HOME": tmp_path, "BROWSER": browser}

    def following(page):
        commands, shown = ("".join(code_blocks(page, language)) for language in ("sh", "text"))
        command = ["bash", "-euo", "pipefail", "-c", adapted(commands)]
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "text": True}
        with Popen(command, cwd=tmp_path, env=env, start_new_session=True, **pipes) as shell:
            try:
                said, _ = shell.communicate("y\n", timeout=900)
                assert shell.returncode == 0, said
                wait_until(lambda: not any(tmp_path.glob("runs/**/daemon_pid.fl")), 60)  # the kits stop
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        for line in shown.splitlines():
            assert re.search(as_pattern(line), said), f"'{line}' is not in:\n{said}"
        return said

    return following


def test_measure_my_cohort(follow, demo, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/demo").symlink_to(demo)
    assert "<title>" in follow("measure-a-cohort.md")
    rows = load_csv(tmp_path / "runs/measured/measurements.csv")
    assert [row["accepted"] for row in rows] == ["yes", "", "", "yes"]


@pytest.mark.slow
def test_join_a_study(follow, tmp_path):
    said = follow("join-a-study.md")
    told = re.search(r"The key of hospital-b is ([0-9A-F ]+)", said)[1]
    assert f"hospital-b: {told}" in said
    study = tmp_path / "runs/join/state/pilot"
    assert (study / "global/model.json").exists()
    assert load_csv(study / "ledger.csv")


@pytest.mark.slow
def test_coordinate_a_study(follow, tmp_path):
    follow("coordinate-a-study.md")
    results = load_json(tmp_path / "runs/coordinate/results/results.json")
    assert (results["aggregation"], list(results["sites"])) == ("masked", ["hospital-a", "hospital-b"])
