"""A consortium on loopback, run as docs/deployment.md describes, and sites with a planted patient name."""

import json
import os
import shutil
import time
from contextlib import contextmanager, suppress

import nibabel as nib

from fedlv.cli.approving import approve_study
from fedlv.launch.admin import ServerSilent
from fedlv.launch.bundle import job_settings, stage_job, staged_terms
from fedlv.launch.deployment import Parties
from support import TINY, load_json, wait_until

PATIENT = "Canarypatient"


def plant_name(federation, folder):
    """A copy of the federation with a patient's name in its folder, subjects, file names and headers."""
    sites = shutil.copytree(federation, folder / f"{PATIENT} scans")
    for path in list(sites.rglob("*.nii.gz")):
        image = nib.load(path)
        image.header["descrip"] = PATIENT.encode()
        nib.save(image, path.with_name(PATIENT + path.name))
        path.unlink()
    for table in sites.glob("*/cases.csv"):
        table.write_text(table.read_text().replace("phantom", f"{PATIENT}phantom"))
    return sites


def provision(folder, sites, env=os.environ):
    return Parties(folder, sites, env, folder / "console.log")


@contextmanager
def running(parties, *sites):
    try:
        for party in ("server", *sites):
            parties.start(party)
        parties.console.wait_for(sites)
        yield parties
    finally:
        parties.stop()


@contextmanager
def edited(path):
    content = load_json(path)
    yield content
    path.write_text(json.dumps(content))


def staged(parties, name, job="personalized", *, with_code=False, **settings):
    folder = parties.console.transfer / name
    stage_job(job, job_settings(job, TINY | {"study": name} | settings), folder, with_code=with_code)
    return folder


def approved(parties, job):
    """The staged job, once each of its sites that has a kit has approved it."""
    for site in parties.kits.keys() & staged_terms(job).settings.sites:
        approve_study(parties.kits[site], str(job), yes=True, withdrawing=False)
    return job


def submit(parties, folder):
    with parties.console.api() as session:
        return session.submit_job(str(folder))


def meta_when(parties, job_id, condition):
    def reached():
        time.sleep(0.3)
        with suppress(ServerSilent), parties.console.api() as session:
            meta = session.get_job_meta(job_id)
            return meta if condition(meta) else None

    return wait_until(reached)


def ending(parties, job_id):
    """The job's last status."""
    return meta_when(parties, job_id, lambda meta: meta["status"].startswith("FINISHED"))["status"]
