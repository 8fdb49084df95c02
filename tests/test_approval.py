"""A deployed site sends nothing for a study that its administrator has not approved."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from consortium import edited, provision
from fedlv import __version__
from fedlv.cli.main import app
from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.hospital.approval import Terms, approve
from fedlv.hospital.client import SiteClient
from fedlv.hospital.credentials import fingerprint
from fedlv.hospital.enrolment import enrol
from fedlv.hospital.state import RoundState, SitePlace, SiteState
from fedlv.launch.bundle import job_settings, stage_job
from fedlv.launch.certificates import find_certificates, stage_certificates
from fedlv.launch.kit import Kit, configure_kit
from fedlv.protocol import orders
from fedlv.protocol.message import PROTOCOL_VERSION, order_message, read_report
from support import TINY, load_csv, load_json

SETTINGS = job_settings("personalized", TINY | {"study": "pilot", "sites": "a,b,c"})
REFUSAL = {"protocol": PROTOCOL_VERSION, "fault": {"code": "not_approved"}}


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    return provision(tmp_path_factory.mktemp("kits"), ["a", "b", "c"]).kits["a"]


@pytest.fixture
def hospital(kit, site, tmp_path):
    (kit / "local/fedlv.yaml").unlink(missing_ok=True)
    configure_kit(kit, state=tmp_path / "state", data=site, allow_code=False)
    place = SitePlace(
        site, SiteState(tmp_path / "state/pilot"), Kit(kit).config, Kit(kit).credentials(tmp_path / "state")
    )
    client = SiteClient("a", lambda settings: place, tmp_path / "early.log")

    def ask(order, weights=None, **changes):
        return client.answer(order_message(order, SETTINGS.changed(**changes), weights or {}))

    def job(**changes):
        stage_job("personalized", SETTINGS.changed(**changes), tmp_path / "job", with_code=False)
        return tmp_path / "job"

    def approve(*arguments, typed=None):
        command = ["approve", str(kit), *map(str, arguments)]
        return CliRunner().invoke(app, command, input=typed, catch_exceptions=False).output

    return SimpleNamespace(ask=ask, job=job, approve=approve, state=place.state, data=site, place=place)


def test_an_unapproved_study_gets_nothing_but_that_fault(hospital):
    for order in (orders.HistogramOrder(), orders.ReadinessOrder(), orders.TrainingOrder(round=1)):
        answer = hospital.ask(order)
        assert (answer.fields, answer.arrays) == (REFUSAL, {})
    assert {path.name for path in hospital.state.root.iterdir()} == {
        "request.json",
        "errors.log",
        "ledger.csv",
    }


def test_an_approval_covers_exactly_its_settings_until_it_is_withdrawn(hospital):
    order = orders.HistogramOrder()
    hospital.approve(hospital.job(), "--yes")
    assert "report" in hospital.ask(order).fields
    for change in (
        {"rounds": 5},
        {"sites": "a,b"},
        {"aggregation": "plain"},
        {"split_seed": 1},
        {"study": "x"},
    ):
        assert hospital.ask(order, **change).fields == REFUSAL
    assert "report" in hospital.ask(order, quorum=2, site_timeout=600).fields
    hospital.approve("pilot", "--withdraw")
    assert hospital.ask(order).fields == REFUSAL
    kinds = [row["kind"] for row in load_csv(hospital.state.ledger) if row["kind"] != "fault:not_approved"]
    assert kinds == ["approved", "histogram", "histogram", "withdrawn"]


def test_a_refused_job_leaves_a_request_that_is_shown_before_it_is_approved(hospital):
    hospital.approve(hospital.job(), "--yes")
    hospital.ask(orders.KeyOrder(round=1), aggregation="plain")
    with pytest.raises(UserError, match="Nothing was approved"):
        hospital.approve(typed="n\n")
    assert hospital.ask(orders.ReadinessOrder(), aggregation="plain").fields == REFUSAL
    shown = hospital.approve(typed="y\n")
    assert "NOT MASKED" in shown
    assert "aggregation was masked and is now plain" in shown
    assert "report" in hospital.ask(orders.ReadinessOrder(), aggregation="plain").fields


def test_it_shows_the_other_sites_what_leaves_and_the_floors(hospital):
    with (hospital.data / "site.yaml").open("a") as config:
        config.write("privacy: {min_sites_in_sum: 3, min_steps_in_update: 2}\n")
    shown = hospital.approve(hospital.job(method="harmofl", matching="none"), "--yes")
    for words in (
        "Other sites: b, c",
        "rounds: 4",
        "grey levels, masked",
        ": MASKED",
        "needs 3 sites",
        "2 training steps",
    ):
        assert words in shown


def test_it_says_that_cyclic_training_hides_no_update(hospital):
    assert "NOT MASKED" in hospital.approve(hospital.job(method="cyclic"), "--yes")


def test_mistakes_are_named(hospital):
    with pytest.raises(UserError, match="is not for a"):
        hospital.approve(hospital.job(sites="b,c"), "--yes")
    with pytest.raises(UserError, match="names no sites"):
        hospital.approve(hospital.job(sites=""), "--yes")
    with pytest.raises(UserError, match="have asked this site: none"):
        hospital.approve("pilot", "--yes")
    with pytest.raises(UserError, match="has approved"):
        hospital.approve("pilot", "--withdraw")


def test_a_site_says_whether_its_data_are_sound_and_enrols_in_nothing(hospital):
    order = orders.ReadinessOrder()
    hospital.approve(hospital.job(), "--yes")
    report = read_report(hospital.ask(order), order)
    assert (report.release, report.data_fault) == (__version__, None)
    assert report.certificate_expires
    next(hospital.data.glob("images/*")).write_text("no scan")
    assert read_report(hospital.ask(order), order).data_fault == "bad_data"
    assert not hospital.state.splits.exists()


def begin(hospital, **changes):
    hospital.approve(hospital.job(**changes), "--yes")
    hospital.ask(orders.HistogramOrder(), **changes)
    matched = hospital.ask(orders.MatchOrder(histogram=[1 / 256] * 256, first_weights=True), **changes)
    assert "report" in matched.fields
    return matched.arrays


def foreseen(hospital, **changes):
    approve(hospital.state, Terms(SETTINGS.changed(**changes)))
    order = orders.ReadinessOrder()
    return read_report(hospital.ask(order, **changes), order).data_fault


def test_ready_foresees_what_the_first_order_would_refuse(hospital):
    begin(hospital)
    assert foreseen(hospital) is None
    assert foreseen(hospital, batch_size=4) == "settings_changed"
    cases = hospital.data / "cases.csv"
    cases.write_text("".join(cases.read_text().splitlines(keepends=True)[:-2]))
    assert foreseen(hospital) == "data_changed"
    hospital.state.histograms.unlink()
    assert foreseen(hospital, split_seed=1) == "settings_changed"


def test_a_study_below_the_floor_on_a_sum_is_not_approved_and_binds_the_site_to_nothing(hospital):
    with (hospital.data / "site.yaml").open("a") as config:
        config.write("privacy: {min_sites_in_sum: 3}\n")
    for change in ({"sites": "a,b"}, {"aggregation": "plain"}):
        with pytest.raises(UserError, match="min_sites_in_sum is 3"):
            hospital.approve(hospital.job(**change), "--yes")
        assert foreseen(hospital, **change) == "too_few_sites"
        assert hospital.ask(orders.HistogramOrder(), **change).fields["fault"] == {"code": "too_few_sites"}
    assert not (hospital.state.root.with_name(".subjects") / "register.json").exists()


def test_further_rounds_that_another_site_declined_can_be_taken_back(hospital):
    begin(hospital)
    site = open_site(hospital.data)
    for rounds in (8, 4):
        enrol(site, hospital.state, SETTINGS.changed(rounds=rounds))
    RoundState().save(hospital.state.checkpoints, 4, previous=3)
    with pytest.raises(UserError, match="rounds was 4 and is now 3"):
        enrol(site, hospital.state, SETTINGS.changed(rounds=3))


def test_an_attempt_that_never_began_lends_a_rebuilt_job_none_of_its_settings(hospital):
    hospital.approve(hospital.job(aggregation="plain"), "--yes")
    hospital.ask(orders.HistogramOrder(), aggregation="plain")
    assert ": MASKED" in hospital.approve(hospital.job(), "--yes")


def test_the_ledger_leads_to_what_was_approved_and_a_kit_that_takes_code_says_so(hospital, kit):
    assert "ACCEPTS CODE" not in hospital.approve(hospital.job(), "--yes")
    hospital.approve("pilot", "--withdraw")
    kept = load_json(hospital.state.root / f"decisions/{load_csv(hospital.state.ledger)[0]['sha256']}.json")
    assert (kept["settings"], kept["floors"]["min_steps_in_update"]) == (SETTINGS.identity(), 3)
    configure_kit(kit, state=hospital.state.root.parent, data=hospital.data, allow_code=True)
    assert "ACCEPTS CODE" in hospital.approve(hospital.job(), "--yes")


def fault_of(answer):
    return answer.fields.get("fault", {}).get("code")


def test_it_trains_no_round_and_scores_no_model_beyond_what_was_approved(hospital):
    plain = {"aggregation": "plain", "rounds": 2}
    first = begin(hospital, **plain)
    models = [
        {name: values + np.float32(number / 1e3) for name, values in first.items()} for number in range(6)
    ]
    assert fault_of(hospital.ask(orders.TrainingOrder(round=3), first, **plain)) == "beyond_approval"
    scored = [
        fault_of(hospital.ask(orders.ValidationOrder(), each, **plain)) for each in [*models, models[0]]
    ]
    assert scored == [None] * 3 + ["beyond_approval"] * 3 + [None]
    trained = [fault_of(hospital.ask(orders.TrainingOrder(round=1), each, **plain)) for each in models[:2]]
    assert trained == [None, "beyond_approval"]
    hospital.approve(hospital.job(**plain), "--yes")
    assert fault_of(hospital.ask(orders.TrainingOrder(round=1), models[1], **plain)) is None


def test_a_plain_study_that_is_approved_again_as_masked_sends_no_plain_update(hospital):
    first = begin(hospital, aggregation="plain")
    hospital.approve(hospital.job(aggregation="masked"), "--yes")
    answer = hospital.ask(orders.TrainingOrder(round=1), first, aggregation="masked")
    assert (fault_of(answer), answer.arrays) == ("settings_changed", {})


def test_the_privacy_scope_is_part_of_the_approval(hospital, tmp_path):
    message = order_message(orders.ReadinessOrder(), SETTINGS, {})
    lax = SiteClient("a", lambda settings: replace(hospital.place, scope="lax"), tmp_path / "early.log")
    hospital.approve(job := hospital.job(), "--yes")
    assert lax.answer(message).fields == REFUSAL
    with edited(job / "meta.json") as meta:
        meta["scope"] = "lax"
    assert "the privacy scope was '' and is now 'lax'" in hospital.approve(job, "--yes")
    assert "report" in lax.answer(message).fields
    assert hospital.ask(orders.ReadinessOrder()).fields == REFUSAL


def test_an_approval_shows_and_pins_the_peers_keys(hospital, kit):
    job, certificates = hospital.job(), find_certificates(kit.parent, "abc")
    assert "b: NOT KNOWN" in hospital.approve(job, "--yes")
    stage_certificates(certificates, job)
    keys = {site: fingerprint(certificates[site]) for site in "bc"}
    assert f"b: {keys['b']}" in hospital.approve(job, "--yes")
    assert hospital.place.credentials.pinned() == keys
    hospital.place.credentials.pin({"b": "AN EARLIER KEY"})
    with pytest.raises(UserError, match=r"has been AN EARLIER KEY.*--new-key b"):
        hospital.approve(job, "--yes")
    hospital.approve(job, "--yes", "--new-key", "b")
    assert hospital.place.credentials.pinned() == keys
    with pytest.raises(UserError, match="carries no new key"):
        hospital.approve(job, "--yes", "--new-key", "b")


def test_the_server_cannot_try_one_matching_after_another(hospital):
    begin(hospital)
    tried = [orders.MatchOrder(histogram=np.eye(256)[level].tolist()) for level in (50, 100, 150)]
    assert [fault_of(hospital.ask(order)) for order in tried] == [None, None, "beyond_approval"]


def test_a_study_with_the_server_as_a_site_is_not_approved(hospital):
    with pytest.raises(UserError, match="counts the server, localhost, as a site"):
        hospital.approve(hospital.job(sites="a,localhost"), "--yes")


def test_the_floor_on_a_sum_is_given_as_one_number(hospital):
    shown = hospital.approve(hospital.job(), "--yes")
    assert "a sum over 2 or more sites" in shown
    assert "a sum needs 2 sites" in shown
