"""What fedlv writes in plain torch, to start quickly, equals what MONAI and torch's Adam compute."""

import subprocess
import sys

import pytest
import torch
from monai.losses import DiceLoss
from monai.networks.nets import DynUNet

from fedlv.learning.loss import dice_loss
from fedlv.learning.network import get_weights, set_weights
from fedlv.learning.packed_unet import PackedUNet
from fedlv.learning.trainer import Trainer
from fedlv.settings import Settings


@pytest.mark.parametrize("channels", [(4, 6, 8), (4, 6, 8, 10, 12)])
def test_the_default_network_is_dynunet(channels):
    halvings = [2] * (len(channels) - 1)
    ours = PackedUNet(channels, 3).unet
    theirs = DynUNet(
        2, 4, 12, [3] * len(channels), [1, *halvings], halvings, channels, norm_name="batch", act_name="relu"
    )
    set_weights(ours, get_weights(theirs))
    images = torch.rand(2, 4, 32, 32)
    assert list(get_weights(ours)) == list(get_weights(theirs))
    assert torch.equal(ours(images), theirs(images))


def test_the_dice_loss_is_monais():
    predicted, targets = torch.rand(2, 4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(
        dice_loss(predicted, targets), DiceLoss(batch=True, smooth_nr=1, smooth_dr=1)(predicted, targets)
    )


def test_adam_is_torchs():
    ours, theirs = (
        Trainer(Settings(optimiser="adam", channels=(4, 4, 4)), torch.device("cpu")) for _ in range(2)
    )
    reference = torch.optim.Adam(theirs.parameters, lr=0.01, betas=Settings().betas)
    for _ in range(3):
        for one, other in zip(ours.parameters, theirs.parameters, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        reference.step()
        ours.optimiser.step(0.01)
        ours.optimiser.set_state(ours.optimiser.state())
    torch.testing.assert_close(ours.parameters, theirs.parameters)


def test_a_site_trains_without_importing_monai_or_the_compiler():
    script = """
import sys, torch
import fedlv.federation.executor
from fedlv.learning.cache import Batch
from fedlv.learning.trainer import Trainer
from fedlv.settings import Settings
trainer, images = Trainer(Settings(structures="lv"), torch.device("cpu")), torch.ones(2, 1, 32, 32)
trainer.backward(Batch(images, images, torch.ones(2, 1)))
trainer.optimiser.step(0.01)
print(sorted({"monai", "torch._dynamo", "matplotlib", "highdicom"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
