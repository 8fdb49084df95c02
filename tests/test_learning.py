from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.exposure import match_histograms

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.errors import UserError
from fedlv.histogram import histogram_of
from fedlv.learning import device
from fedlv.learning.augment import random_views
from fedlv.learning.cache import Batch, SliceCache, write_cache
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box
from fedlv.learning.loss import segmentation_loss
from fedlv.learning.network import get_weights, logits_of
from fedlv.learning.optimiser import orthogonalised
from fedlv.learning.trainer import Trainer
from fedlv.learning.validation import validate
from fedlv.settings import Settings

NATIVE = Preprocessing(crop_size=32, spacing_mm=None)
SPACING = (10, 1.3, 1.7)


def noise(shape=(3, 60, 70)):
    return np.random.default_rng(0).uniform(100, 900, shape).astype(np.float32)


def test_a_native_crop_is_the_scans_own_pixels_padded_at_the_edge():
    image = noise()
    crop = NATIVE.window((5.6, 40.4), SPACING, content_box(image)).sample(image)
    assert crop.shape == (3, 32, 32)
    assert not crop[:, :10].any()
    assert np.array_equal(crop[:, 10:], image[:, :22, 25:57])


def test_matching_follows_the_crop_and_leaves_padding_and_blank_slices_black():
    image = noise()
    reference = np.random.default_rng(1).integers(100, 256, 5000).astype(np.uint8)
    matching = NATIVE.model_copy(update={"rule": "match_scan", "histogram": tuple(histogram_of(reference))})
    window = NATIVE.window((5.6, 40.4), SPACING, content_box(image))
    levels = matching.levels(image, window)
    assert not levels[:, :10].any()
    expected = match_histograms(
        NATIVE.levels(image, window)[:, 10:].astype(float), reference.astype(float)[None, None]
    )
    assert np.abs(levels[:, 10:] - expected).max() <= 1
    image[1] = 0
    assert not matching.levels(image, window)[1].any()


@given(st.floats(0.6, 3), st.floats(25, 35), st.floats(25, 45))
def test_a_crop_goes_back_to_where_it_came_from(spacing_mm, row, column):
    rows, columns = np.mgrid[:60, :70]
    ramp = (rows + 2.0 * columns)[None]
    window = Preprocessing(crop_size=32, spacing_mm=spacing_mm).window(
        (row, column), SPACING, content_box(ramp)
    )
    restored = window.restore(window.sample(ramp), (60, 70))
    near = np.hypot(rows - row, columns - column) < 4
    assert restored.shape == ramp.shape
    np.testing.assert_allclose(restored[0, near], ramp[0, near], atol=0.3)


def test_an_empty_mask_has_no_centre():
    with pytest.raises(ValueError, match="empty"):
        cavity_centre(np.zeros((2, 4, 4)))


@pytest.mark.parametrize(("augment", "pinched"), [(False, 0), (True, 0), (True, 1)])
def test_views_move_image_and_label_together(augment, pinched):
    windows = torch.zeros(64, 3, 64, 64)
    windows[:, :2, 26:36, 30:42] = 1
    views = random_views(windows, np.random.default_rng(0), augment=augment, pinched_share=pinched)
    images, targets = views[:, :1], views[:, 1:]
    assert images[:, 0][targets[:, 0] > 0.99].min() > images[:, 0][targets[:, 0] == 0].max()
    assert (targets.sum(dim=(1, 2, 3)) < 60).any(), "some crops must miss the heart"


def test_a_pinch_shrinks_the_cavity_more_than_its_neighbour():
    rows, columns = torch.meshgrid(*[torch.arange(192) - 95.5] * 2, indexing="ij")
    windows = torch.zeros(64, 3, 192, 192)
    windows[:, 1], windows[:, 2] = rows.hypot(columns) < 14, rows.hypot(columns - 32) < 14
    plain, pinched = (
        random_views(windows, np.random.default_rng(0), augment=True, pinched_share=share).sum(dim=(0, 2, 3))
        for share in (0, 1)
    )
    cavity, neighbour = (pinched / plain)[1:]
    assert cavity < 0.55 and neighbour > 0.75


@given(st.integers(0, 1000), st.sampled_from([1, 2]))
def test_an_unlabelled_structure_is_never_taught_as_background(seed, structure):
    logits = torch.randn(2, 4, 8, 8, generator=torch.Generator().manual_seed(seed))
    targets, labelled = torch.zeros(2, 3, 8, 8), torch.ones(2, 3, dtype=torch.bool)
    targets[:, 0, 2:5, 2:5] = targets[0, structure, 5:7] = 1
    swapped = logits.clone()
    swapped[1, [0, 1 + structure]] = logits[1, [1 + structure, 0]]

    def change():
        return float(
            segmentation_loss(logits, targets, labelled) - segmentation_loss(swapped, targets, labelled)
        )

    assert abs(change()) > 1e-6
    labelled[1, structure] = False
    assert change() == pytest.approx(0, abs=1e-6)


def test_ignored_voxels_and_unlabelled_slices_reach_neither_the_loss_nor_validation(tmp_path):
    mask, ignored = np.zeros((3, 32, 32), np.uint8), np.zeros((3, 32, 32), bool)
    mask[:2, 12:20, 12:20], mask[0, 10:12], ignored[:, :4] = 1, 2, True
    labelled = {"lv": np.array([True, True, False]), "myocardium": np.array([True, False, False])}
    scan = SimpleNamespace(
        scan=SimpleNamespace(subject="p"),
        voxels=noise(mask.shape),
        mask=mask,
        spacing=SPACING,
        labelled=labelled,
        ignored=ignored,
    )
    write_cache(tmp_path / "slices.bin", [scan], [CAVITY, MYOCARDIUM], NATIVE, 32)
    slices, rows = SliceCache([tmp_path / "slices.bin"], torch.device("cpu")), np.arange(2)
    batch = slices.batch(rows, slices.load(rows))
    assert (len(slices), batch.labelled.tolist()) == (2, [[True, True], [True, False]])
    logits = torch.zeros(2, 3, 32, 32, requires_grad=True)
    segmentation_loss(logits, *batch[1:]).backward()
    assert not logits.grad[:, :, :4].any()
    assert logits.grad[:, :, 4:].all()

    # Right wherever there is a label, and wrong everywhere else.
    guess = mask[:2].copy()
    guess[:, :4], guess[1, 25:] = 1, 2
    network = torch.nn.Conv2d(1, 3, 1)
    network.forward = lambda images: torch.eye(3)[torch.tensor(guess).long()].permute(0, 3, 1, 2)
    assert validate(network, slices).scans == {"lv": [("p", 1)], "myocardium": [("p", 1)]}


@given(st.integers(0, 1000))
def test_muon_evens_out_singular_values_and_keeps_the_singular_vectors(seed):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(size, 8)))[0] for size in (8, 40))
    result = orthogonalised(torch.tensor(left * np.geomspace(1, 0.08, 8) @ right.T).float()).float().numpy()
    core = left.T @ result @ right
    assert np.abs(core - np.diag(np.diag(core))).max() < 0.05
    assert 0.6 < np.diag(core).min() <= np.diag(core).max() < 1.25


def test_muon_moves_the_hidden_kernels_and_adam_the_first_and_last_layer():
    trainer = Trainer(Settings(channels=(16, 16, 16)), torch.device("cpu"))
    before = get_weights(trainer.network)
    for parameter in trainer.parameters:
        parameter.grad = torch.ones_like(parameter)
    trainer.optimiser.step(0.01)
    steps = {name: before[name] - values for name, values in get_weights(trainer.network).items()}
    for layer in ("input_block.conv1", "output_block.conv"):
        np.testing.assert_allclose(steps[f"unet.{layer}.conv.weight"], 0.01, rtol=1e-3)
    # The gradient has rank one, so the step's length is its one singular value, near 1, times Muon's rate.
    assert 0.6 * 0.05 < np.linalg.norm(steps["unet.bottleneck.conv1.conv.weight"]) < 1.25 * 0.05


@pytest.mark.parametrize(("output_init", "confident"), [("large", True), ("small", False)])
def test_the_papers_small_steps_reach_a_confident_cavity_only_from_a_large_output(output_init, confident):
    settings = Settings(optimiser="adam", channels=(16, 16, 16), structures="lv", output_init=output_init)
    trainer = Trainer(settings, torch.device("cpu"))
    disc = torch.tensor(np.hypot(*np.mgrid[-16:16, -16:16]) < 6).float().expand(2, 1, 32, 32)
    for _ in range(150):
        trainer.backward(Batch(disc, disc, torch.ones(2, 1)))
        trainer.optimiser.step(1e-4)
    assert (logits_of(trainer.network, disc).softmax(dim=1)[:, 1:][disc > 0].mean() > 0.72) == confident


def test_a_gpu_that_torch_cannot_run_is_passed_over_and_said_so(monkeypatch):
    def no_kernel(gpu):
        if gpu.index != 1:
            raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(device, "_run_a_kernel", no_kernel)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert device.choose_device("auto") == torch.device("cuda", 1)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert device.describe_device(device.choose_device("auto")) == (
        "cpu (the installed torch cannot use the GPU: CUDA error: no kernel image is available)"
    )
    with pytest.raises(UserError, match="no kernel image"):
        device.choose_device("cuda")


def test_sites_on_one_machine_take_its_working_gpus_by_turns(monkeypatch):
    def second_is_broken(gpu):
        if gpu.index == 1:
            raise RuntimeError("CUDA error")

    monkeypatch.setattr(device, "_run_a_kernel", second_is_broken)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [device.choose_device(turn=turn).index for turn in range(5)] == [0, 2, 2, 0, 2]
    assert device.choose_device("cuda:0", turn=2).index == 0


@pytest.mark.parametrize(("optimiser", "left"), [("muon", 1 - 0.1 * 5 * 0.01), ("adam", 1)])
def test_weight_decay_shrinks_only_the_kernels_that_muon_trains(optimiser, left):
    settings = Settings(channels=(16, 16, 16), optimiser=optimiser, weight_decay=0.1)
    trainer = Trainer(settings, torch.device("cpu"))
    before = get_weights(trainer.network)
    for parameter in trainer.parameters:
        parameter.grad = torch.zeros_like(parameter)
    trainer.optimiser.step(0.01)
    after = get_weights(trainer.network)
    for layer, share in {"input_block.conv1": 1, "input_block.conv2": left, "output_block.conv": 1}.items():
        name = f"unet.{layer}.conv.weight"
        np.testing.assert_allclose(after[name], share * before[name], rtol=1e-6)


def test_an_optimiser_that_is_stored_and_restored_takes_the_same_steps():
    resumed, unbroken = (Trainer(Settings(channels=(16, 16, 16)), torch.device("cpu")) for _ in range(2))
    for _ in range(3):
        for one, other in zip(resumed.parameters, unbroken.parameters, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        resumed.optimiser.step(0.01)
        unbroken.optimiser.step(0.01)
        resumed.optimiser.set_state(resumed.optimiser.state())
    torch.testing.assert_close(resumed.parameters, unbroken.parameters)
