import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.exposure import match_histograms

from fedlv.histogram import histogram_of
from fedlv.learning.augment import random_views
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box
from fedlv.learning.loss import segmentation_loss
from fedlv.learning.network import build_network, get_weights, local_layer_names, logits_of
from fedlv.learning.trainer import Trainer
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


@pytest.mark.parametrize("augment", [False, True])
def test_views_move_image_and_label_together(augment):
    windows = torch.zeros(64, 3, 64, 64)
    windows[:, :2, 26:36, 30:42] = 1
    images, targets = random_views(windows, np.random.default_rng(0), augment=augment)
    assert images[:, 0][targets[:, 0] > 0.99].min() > images[:, 0][targets[:, 0] == 0].max()
    assert (targets.sum(dim=(1, 2, 3)) < 60).any(), "some crops must miss the heart"


@given(st.integers(0, 1000))
def test_a_cavity_only_label_never_teaches_that_myocardium_is_background(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(2, 3, 8, 8, generator=generator)
    targets = torch.zeros(2, 2, 8, 8)
    targets[:, 0, 2:5, 2:5] = targets[0, 1, 5:7] = 1
    swapped = logits.clone()
    swapped[1] = logits[1, [2, 1, 0]]

    def change(known):
        return float(segmentation_loss(logits, targets, known) - segmentation_loss(swapped, targets, known))

    assert change(torch.tensor([True, False])) == pytest.approx(0, abs=1e-6)
    assert abs(change(torch.tensor([True, True]))) > 1e-6


def test_local_layers_are_the_ones_that_each_method_names():
    network = build_network((8, 16, 16))
    everything = set(get_weights(network))
    assert local_layer_names(network, "batch_norm") == {name for name in everything if ".norm" in name}
    assert {name.split(".")[1] for name in local_layer_names(network, "top")} == {"upsamples", "output_block"}
    assert (local_layer_names(network, "all"), local_layer_names(network, "none")) == (everything, set())


def test_the_papers_small_steps_reach_a_confident_cavity():
    settings = Settings(optimiser="adam", learning_rate=1e-4, channels=(16, 16, 16), crop_size=32)
    trainer = Trainer(settings, torch.device("cpu"))
    disc = torch.tensor(np.hypot(*np.mgrid[-16:16, -16:16]) < 6).float().expand(2, 1, 32, 32)
    targets = torch.cat([disc, torch.zeros_like(disc)], dim=1)
    for _ in range(150):
        trainer.step(disc, targets, torch.tensor([True, True]), settings.learning_rate)
    assert logits_of(trainer.network, disc).softmax(dim=1)[:, 1:2][disc > 0].mean() > 0.72
