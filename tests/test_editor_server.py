"""The editor's server: whom it answers, what it refuses, and the contours that it gives."""

# ruff: noqa: F811  (fixtures are imported)
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from fedlv.prediction.results_store import connect
from fedlv.review.app import editor_app
from fedlv.review.contours import filled, redrawn, smooth_rings
from results_folders import cohort, history, out  # noqa: F401
from support import rewrite

HOME = "http://127.0.0.1:8000"


@pytest.fixture
def client(out):
    return editor_app(out, token="secret", reader="R1", on_change=lambda: None).test_client()


def address_of(client, name):
    listed = client.get("/secret/studies").json["studies"]
    return f"/secret/studies/{next(each['id'] for each in listed if each['name'] == name)}"


@pytest.mark.parametrize(
    ("token", "headers"),
    [
        ("", {}),
        ("secreT", {}),
        ("sécret", {}),
        ("secret", {"Origin": "http://elsewhere.example"}),
        ("secret", {"Origin": "http://127.0.0.1:8001"}),
        ("secret", {"Origin": "null"}),
        ("secret", {"Host": "elsewhere.example:8000"}),
        ("secret", {"Host": "localhost.elsewhere.example", "Origin": "http://localhost.elsewhere.example"}),
    ],
)
def test_a_request_with_no_token_or_from_elsewhere_gets_no_data(client, out, token, headers):
    study = address_of(client, "export").removeprefix("/secret")
    forms = ["/?token={}", "/{}/studies", "/{}/static/main.js", f"/{{}}{study}", f"/{{}}{study}/pixels/0"]
    for form in forms:
        assert client.get(form.format("secret"), base_url=HOME, headers={"Origin": HOME}).status_code == 200
        refused = client.get(
            form.format(token or "none").replace("?token=none", ""), base_url=HOME, headers=headers
        )
        assert refused.status_code == 403 and len(refused.data) < 300 and b"export" not in refused.data
    action = {"kind": "accept", "version": 0}
    assert client.post(f"/{token}{study}", base_url=HOME, headers=headers, json=action).status_code == 403
    assert not history(out, "export")[2]


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ({"kind": "accept", "version": 1}, 409),
        ({"kind": "drop", "version": 0, "slice": 10}, 422),
        ({"kind": "drop", "version": 0, "ventricle": "myocardium"}, 422),
        ({"kind": "restore", "version": 0, "number": 5}, 422),
        ({"kind": "draw", "version": 0, "rings": {"atrium": []}}, 400),
        ({"kind": "draw", "version": 0, "rings": {"lv": [[[0, 0], [1e9, 0], [5, 5]]]}}, 400),
    ],
)
def test_a_change_that_makes_no_sense_changes_nothing(client, out, action, status):
    answer = client.post(address_of(client, "export"), json=action)
    versions, _, decisions = history(out, "export")
    assert (answer.status_code, len(versions), decisions) == (status, 1, []) and answer.json["error"]


def test_a_mask_that_another_program_changed_is_shown_before_it_can_be_accepted(client, out):
    address = address_of(client, "pair")
    rewrite(out / "pair_seg.nii.gz", lambda mask: mask * (np.arange(10) != 9)[:, None].astype(np.uint8))
    refused = client.post(address, json={"kind": "accept", "version": 0})
    assert (refused.status_code, refused.json["study"]["version"]) == (409, 1)
    shutil.copy(out / "pair_seg.nii.gz", out / "pair new.nii.gz")
    assert "pair new.nii.gz" in client.post(address, json={"kind": "accept", "version": 1}).json["error"]
    client.post(address, json={"kind": "set aside", "version": 1})
    assert client.post(address, json={"kind": "accept", "version": 1}).json["accepted"]
    assert list(out.glob("earlier/*/pair new.nii.gz"))


def test_an_edit_keeps_the_models_doubts_and_the_order_of_the_list(client):
    before = client.get("/secret/studies").json["studies"]
    for study in before:
        address = f"/secret/studies/{study['id']}"
        model = client.get(address).json["cells"]
        edited = client.post(
            address, json={"kind": "drop", "version": 0, "every_frame": True, "slice": 3}
        ).json["cells"]
        assert edited["confidence"] == model["confidence"] and "edited" in edited["flags"]
        assert ("uncertain" in edited["flags"]) == ("uncertain" in model["flags"])
    assert [each["id"] for each in client.get("/secret/studies").json["studies"]] == [
        each["id"] for each in before
    ]


def test_a_reader_who_chooses_ed_overrules_a_refusal_which_stays_in_the_flags(client, out):
    address = address_of(client, "export")
    with connect(out) as store:
        entry = store.entry(int(address.rpartition("/")[2]))
        geometry = replace(entry.result.geometry, notes=[["incomplete_beat", "so it seemed"]])
        store.relocate(entry, replace(entry.result, geometry=geometry), store.study(entry))
    assert client.post(address, json={"kind": "drop", "version": 0}).json["ef"] is None
    study = client.post(address, json={"kind": "ED", "version": 1, "frame": 9}).json
    assert study["cycles"]["lv"] == {"ED": 9, "ES": 4} and study["cells"]["flags"].startswith(
        "incomplete_beat"
    )


@given(arrays(bool, (14, 11)))
def test_a_smooth_outline_encloses_just_the_pixels_that_it_was_made_from(region):
    assert np.array_equal(filled(smooth_rings(region), region.shape), ndimage.binary_fill_holes(region))


def test_what_the_cavity_gives_up_is_wall_only_where_wall_lined_it():
    plane = np.tile(np.uint8([3, 2, 1, 1, 1, 1, 1, 0, 0]), (3, 1))
    narrower = np.tile(np.arange(9) == 4, (3, 1)) | np.tile(np.arange(9) == 3, (3, 1))
    assert redrawn(plane, {"lv": narrower})[1].tolist() == [3, 2, 2, 1, 1, 0, 0, 0, 0]
    assert redrawn(plane, {"rv": plane < 9})[1].tolist() == [3, 2, 1, 1, 1, 1, 1, 3, 3]
