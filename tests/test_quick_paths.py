"""What makes segmenting quick changes no result."""

import numpy as np
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from fedlv.anatomy import CAVITY
from fedlv.learning.network import logits_of, set_weights
from fedlv.learning.package import Model
from fedlv.segmentation.cleanup import tidied
from fedlv.segmentation.probabilities import Probabilities


def test_folded_norms_and_batches_over_frames_give_the_plain_networks_answer(demo, monkeypatch):
    monkeypatch.setattr("fedlv.learning.device._has_bfloat16", lambda device: False)
    model = Model.load(demo / "global")
    plain = model.description.network.build().eval()
    set_weights(plain, model.weights)
    levels = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 64), np.uint8)
    found = Probabilities(model.description.network, model.weights, torch.device("cpu"))(levels)
    for frame, stack in zip(found, levels, strict=True):
        expected = logits_of(plain, torch.tensor(stack[:, None] / 255).float()).softmax(dim=1)[:, 1:]
        assert np.allclose(frame, expected.detach(), atol=1e-4)


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=6)))
def test_a_tidy_cavity_is_one_piece_without_holes_in_each_slice(drawn):
    cavity = tidied(drawn.astype(np.uint8) * CAVITY.value, [CAVITY]) > 0
    assert cavity.any() == drawn.any()
    for plane, before in zip(cavity, drawn, strict=True):
        assert ndimage.label(plane)[1] <= 1
        assert np.array_equal(plane, ndimage.binary_fill_holes(plane & before))
