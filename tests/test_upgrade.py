"""A deployment that version 0.1.0 ran with one state folder for the server and a hospital."""

from contextlib import contextmanager

import pytest

from consortium import PATIENT, ending, plant_name, provision, running, submit
from fedlv.study.record import Progress
from support import TINY, fedlv, files_holding, load_json, release_environment, released, sets, wait_until

pytestmark = pytest.mark.slow


@contextmanager
def on_the_release(parties):
    scripts = {(path := kit / "startup/sub_start.sh"): path.read_text() for kit in parties.kits.values()}
    for path, script in scripts.items():
        path.write_text(f"export PYTHONPATH={release_environment()['PYTHONPATH']}\n{script}")
    yield
    for path, script in scripts.items():
        path.write_text(script)


def test_its_studies_survive_and_its_downloads_lose_the_hospitals_files(tmp_path):
    released("phantoms", tmp_path / "phantoms", "--sites", 1)
    data = plant_name(tmp_path / "phantoms", tmp_path) / "site-1"
    parties, shared, own = provision(tmp_path, ["site-1"]), tmp_path / "shared", tmp_path / "own"
    server, site, transfer = parties.kits["server"], parties.kits["site-1"], parties.console.transfer
    released("kit", server, "--state", shared)
    released("kit", site, "--state", shared, "--data", data)
    for study, rounds in (("done", 1), ("half", 30)):
        settings = TINY | {"study": study, "rounds": rounds, "sites": "site-1"}
        released("build", "personalized", "--no-code", "--out", transfer / study, *sets(settings))
    with on_the_release(parties), running(parties, "site-1"):
        leaky = submit(parties, transfer / "done")
        assert ending(parties, leaky) == "FINISHED:COMPLETED"
        download = parties.console.download(leaky)
        assert files_holding(download, PATIENT)
        download.parent.rename(tmp_path / "downloaded")
        submit(parties, transfer / "half")
        wait_until(lambda: Progress.read(shared / "half/server/progress.json").round >= 3)
    assert not (shared / "half/results.json").exists()
    results = (shared / "done/results.json").read_bytes()

    assert leaky in fedlv("kit", server, "--state", own)
    fedlv("kit", site, "--state", shared, "--data", data)
    assert "NOT MASKED" in fedlv("approve", site, transfer / "half", "--yes")
    with running(parties, "site-1"):
        download = parties.console.download(leaky)
        assert (download / "fedlv/results.json").read_bytes() == results
        resumed = submit(parties, transfer / "half")
        assert ending(parties, resumed) == "FINISHED:COMPLETED"
        for folder in (download, parties.console.download(resumed), own):
            assert files_holding(folder, PATIENT) == []
    assert load_json(own / "half/results.json")["resumed_from_round"] >= 2
    assert (own / "done/results.json").read_bytes() == results
    assert (shared / "done/model/model.safetensors").exists()
