"""Format version 1. Users have stored it, so these must open in every release."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save

from fedlv.data.site import open_site
from fedlv.errors import UserError
from fedlv.histogram import coarse, quantiles_of
from fedlv.hospital.enrolment import enrol
from fedlv.hospital.state import RoundState, SiteState
from fedlv.learning.network import set_weights
from fedlv.learning.package import Model
from fedlv.report.pages import write_reports
from fedlv.settings import Settings
from fedlv.study.record import StudyFolder, StudyRecord
from support import ROOT

SETTINGS = {
    "study": "personalized",
    "sites": ["a"],
    "seed": 0,
    "split_seed": 0,
    "rounds": 60,
    "patience": None,
    "workflow": "fedavg",
    "local_layers": "none",
    "proximal_mu": 0.0,
    "matching": "site",
    "histogram_weighting": "scans",
    "fine_tune_epochs": 4,
    "fine_tune_rate": 0.001,
    "crop_size": 96,
    "spacing_mm": 1.6,
    "channels": [16, 32, 64, 128],
    "batch_size": 8,
    "optimiser": "muon",
    "learning_rate": 0.01,
    "betas": [0.9, 0.99],
    "schedule": "decay",
    "augment": True,
    "test_time_flips": True,
}


def version_1_weights():
    """For channels 4, 6, 8. They come from a formula, so none are stored."""
    shapes = {"output_block.conv.conv.weight": (12, 4, 1, 1), "output_block.conv.conv.bias": (12,)}
    blocks = {"input_block": (4, 4), "downsamples.0": (4, 6), "bottleneck": (6, 8)}
    for number, (inputs, outputs) in enumerate([(8, 6), (6, 4)]):
        shapes[f"upsamples.{number}.transp_conv.conv.weight"] = (inputs, outputs, 2, 2)
        blocks[f"upsamples.{number}.conv_block"] = (2 * outputs, outputs)
    for block, (inputs, outputs) in blocks.items():
        for layer, width in ((1, inputs), (2, outputs)):
            shapes[f"{block}.conv{layer}.conv.weight"] = (outputs, width, 3, 3)
            for part in ("weight", "bias", "running_mean", "running_var"):
                shapes[f"{block}.norm{layer}.{part}"] = (outputs,)
    return {
        f"unet.{name}": (np.sin(np.arange(np.prod(shape)) ** 2) / 3 + (len(shape) == 1))
        .reshape(shape)
        .astype(np.float32)
        for name, shape in shapes.items()
    }


def test_a_model_package_opens_and_computes_the_same(tmp_path):
    content = save(version_1_weights())
    (tmp_path / "model.safetensors").write_bytes(content)
    description = {
        "format_version": 1,
        "network": {"architecture": "packed-dynunet", "channels": [4, 6, 8], "test_time_flips": True},
        "preprocessing": {
            "crop_size": 96,
            "spacing_mm": 1.6,
            "rule": "match_site",
            "histogram": [1 / 256] * 256,
            "site_histogram": [1 / 128, 0] * 128,
        },
        "labels": {"background": 0, "lv": 1, "myocardium": 2},
        "provenance": {"fedlv": "0.1.0", "kind": "personalized", "site": "a"},
    }
    checksum = {"weights_sha256": hashlib.sha256(content).hexdigest()}
    (tmp_path / "model.json").write_text(json.dumps(description | checksum))
    model = Model.load(tmp_path)
    implied = {"rules": {"rv_threshold": 0.5}}
    assert model.description.model_dump(mode="json", exclude_unset=True) == description | implied
    assert (model.description.network.outputs, model.description.preprocessing.field_size) == (
        ("lv", "myocardium"),
        96,
    )
    network = model.description.network.build().eval()
    set_weights(network, model.weights)
    with torch.no_grad():
        logits = network(torch.linspace(0, 1, 256).view(1, 1, 16, 16))
    assert logits[0, :, 5, 6].tolist() == pytest.approx([0.68797, 0.60696, 0.71319], abs=1e-4)  # from 0.1.0


def write_checkpoint(path, groups, record, version="1"):
    path.parent.mkdir(exist_ok=True)
    arrays = {f"{group}/w": np.full(2, number, np.float32) for number, group in enumerate(groups)}
    path.write_bytes(save(arrays, {"format_version": version, "record": json.dumps(record)}))


def test_the_servers_checkpoint_opens(tmp_path):
    record = {
        "settings": SETTINGS,
        "global_histogram": [1 / 256] * 256,
        "histograms": {
            "a": {
                "histogram": [1 / 256] * 256,
                "training_subjects": 6,
                "training_scans": 12,
                "labels_myocardium": False,
                "phantom": False,
            }
        },
        "matched": {"a": {"histogram": [1 / 256] * 256}},
        "rounds": [
            {
                "number": 1,
                "finished": 100.0,
                "losses": {"a": 0.5},
                "validation": {
                    "a": {"lv": {"dice": 0.75, "scans": 6}, "myocardium": {"dice": None, "scans": 0}}
                },
            }
        ],
        "best_round": 1,
    }
    folder = StudyFolder(tmp_path)
    write_checkpoint(folder.checkpoint, ["weights", "best"], record)
    study = StudyRecord.resume(folder, Settings.from_stored(record["settings"]))
    opened = study.history.model_dump(mode="json", exclude_unset=True, exclude={"chosen", "training_ended"})
    assert opened["histograms"]["a"].pop("structures") == ["lv"]
    fine = record["histograms"]["a"].pop("histogram")  # of which only the quantiles are kept
    del record["histograms"]["a"]["labels_myocardium"]
    assert opened["histograms"]["a"].pop("quantiles") == quantiles_of(fine)
    assert opened == record | {"global_histogram": coarse(fine), "matched": ["a"], "inherited": {}}
    assert (study.weights["w"][0], study.best["w"][0]) == (0, 1)


def test_a_sites_checkpoint_opens_and_a_newer_one_is_refused(tmp_path):
    write_checkpoint(
        tmp_path / "round-00003.safetensors", ["optimiser", "local", "best"], {"best_merit": 0.5}
    )
    memory = RoundState.after_round(tmp_path, 3)
    assert [each["w"][0] for each in (memory.optimiser, memory.local_layers, memory.best)] == [0, 1, 2]
    assert memory.best_dice == 0.5
    write_checkpoint(tmp_path / "round-00004.safetensors", ["optimiser"], {}, version="2")
    with pytest.raises(UserError, match="Upgrade fedlv"):
        RoundState.after_round(tmp_path, 4)


def test_results_open(tmp_path):
    shutil.copy(ROOT / "tests/stored/phantom-results-1.json", tmp_path / "results.json")
    (page,) = write_reports(tmp_path)
    assert "0.963" in page.read_text()


def test_stored_splits_are_used_as_they_are(site, tmp_path):
    opened, state, settings = open_site(site), SiteState(tmp_path / "state"), Settings.from_stored(SETTINGS)
    state.root.mkdir()
    subjects = sorted(opened.subjects)
    splits = {"train": subjects[:6], "validation": subjects[6:9], "test": subjects[9:]}
    enrolment = {"format_version": 1, "data": opened.fingerprint(), "settings": SETTINGS}
    state.enrolment.write_text(json.dumps(enrolment))
    state.splits.write_text(json.dumps({"format_version": 1, "subjects": splits}))
    assert enrol(opened, state, settings) == splits


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ({}, {"method": "fedavg", "output_init": "small", "structures": ("lv", "myocardium")}),
        ({"workflow": "cyclic", "proximal_mu": 0.1}, {"method": "cyclic", "proximal_mu": 0.1}),
        ({"local_layers": "batch_norm"}, {"method": "fedbn"}),
        ({"local_layers": "top"}, {"method": "fedper"}),
        ({"local_layers": "all"}, {"method": "alone"}),
        ({"learning_rate": 1e-4}, {"output_init": "large"}),
    ],
)
def test_stored_settings_mean_what_they_meant(then, now):
    assert Settings.from_stored(SETTINGS | then).model_dump(include=set(now)) == now


@pytest.mark.parametrize(
    ("key", "value", "method"), [("workflow", "cyclic", "cyclic"), ("local_layers", "top", "fedper")]
)
def test_a_retired_setting_is_refused_with_the_method_that_replaces_it(key, value, method):
    with pytest.raises(UserError, match=f"'{key}' is no longer a setting. Set method={method} instead"):
        Settings(method="own-contours").changed(**{key: value})


def test_a_study_keeps_the_defaults_that_it_began_with_but_not_a_choice_that_is_withdrawn():
    stored = Settings(seed=1).identity() | {"batch_size": 5}  # as if that had been the default
    assert Settings(seed=1).resuming(stored, ["seed"]).differences(stored) == []
    assert Settings().resuming(stored, ["seed"]).differences(stored) == ["seed was 1 and is now 0"]
    assert Settings(seed=1, batch_size=8).resuming(stored, ["seed"]).differences(stored) == [
        "batch_size was 5 and is now 8"
    ]
