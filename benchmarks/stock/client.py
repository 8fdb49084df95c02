"""A site's script as a competent MONAI user writes one for NVFlare's Client API.

Network, precision, crop, batch, loss, optimiser, augmentations and validation are fedlv's.
"""

import math
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import nvflare.client as flare
import torch
from monai import transforms as mt
from monai.data import CacheDataset, DataLoader, set_track_meta
from monai.metrics import DiceMetric
from monai.networks.utils import one_hot
from network import StockNetwork
from torch.utils.data import RandomSampler

from fedlv.anatomy import structures_named
from fedlv.data.site import open_site
from fedlv.data.splits import split_subjects
from fedlv.learning import augment
from fedlv.learning.crops import cavity_centre, content_box
from fedlv.learning.loss import segmentation_loss
from fedlv.learning.network import logits_of
from fedlv.learning.optimiser import Optimiser
from fedlv.learning.package import preprocessing_for
from fedlv.methods import method_for
from fedlv.settings import Settings

SETTINGS = Settings(matching="none")
VALUES = [structure.value for structure in structures_named(SETTINGS.structures)]
KEYS = ["image", "label"]


def cropped_scans(site, subset, size):
    """Reading happens once, before the timed rounds, so it borrows fedlv's readers."""
    subjects = split_subjects(site.rows, SETTINGS.split_seed)[subset]
    preprocessing = preprocessing_for(SETTINGS, None)
    for scan in site.reader().each(scan for scan in site.scans if scan.subject in subjects):
        window = preprocessing.window(
            cavity_centre(scan.mask), scan.spacing, content_box(scan.voxels), (size, size)
        )
        image = torch.tensor(preprocessing.levels(scan.voxels, window))[:, None] / 255
        label = torch.stack([torch.tensor(window.sample(scan.mask == value)) for value in VALUES], dim=1)
        known = np.stack(
            [scan.labelled.get(name, np.zeros(len(image), bool)) for name in SETTINGS.structures], 1
        )
        yield {"image": image, "label": label, "known": torch.tensor(known)}


def training_loader(site):
    size = SETTINGS.crop_size

    def affine(shift):
        return mt.RandAffined(
            KEYS,
            spatial_size=(size, size),
            prob=1,
            rotate_range=math.pi,
            scale_range=(augment.ZOOM,) * 2,
            translate_range=(shift * size / 2,) * 2,
            padding_mode="zeros",
            cache_grid=True,
        )

    transform = mt.Compose(
        [
            mt.EnsureTyped(KEYS, track_meta=False),
            mt.OneOf([affine(augment.NEAR), affine(1.2)], [1 - augment.FAR_SHARE, augment.FAR_SHARE]),
            mt.RandFlipd(KEYS, prob=0.5, spatial_axis=0),
            mt.RandAdjustContrastd(
                "image", prob=1, gamma=(math.exp(-augment.GAMMA), math.exp(augment.GAMMA))
            ),
            mt.RandScaleIntensityd("image", augment.GAIN, prob=1),
            mt.RandShiftIntensityd("image", augment.OFFSET, prob=1),
            mt.RandGaussianNoised("image", prob=0.5, std=augment.NOISE),
        ]
    )
    slices = [
        {"image": image, "label": label, "known": known}
        for scan in cropped_scans(site, "train", augment.CONTEXT * size)
        for image, label, known in zip(scan["image"], scan["label"], scan["known"], strict=True)
    ]
    dataset = CacheDataset(slices, transform, progress=False, copy_cache=False)
    labelled = SimpleNamespace(labelled=np.stack([each["known"] for each in slices]))
    drawn = math.ceil(method_for(SETTINGS).share_of_a_pass(labelled) * len(slices))  # as many as fedlv draws
    sampler = RandomSampler(dataset, num_samples=drawn)
    return DataLoader(dataset, batch_size=SETTINGS.batch_size, sampler=sampler)


@torch.inference_mode()
def validate(network, scans):
    network.eval()
    metric = DiceMetric()
    for scan in scans:
        predicted = one_hot(logits_of(network, scan["image"]).argmax(dim=1, keepdim=True), 1 + len(VALUES))[
            :, 1:
        ]
        metric(predicted.movedim(0, -1)[None], (scan["label"] > 0.5).movedim(0, -1)[None])
    return float(metric.aggregate("mean_batch")[0])


def rounds(network, score, scans, loader):
    """Each round's model, loaded and scored. Once the caller has trained, the weights are sent back."""
    while flare.is_running():
        model = flare.receive()
        received = time.time()
        network.load_state_dict(model.params)
        dice = score(network, scans)
        with Path(os.environ["ROUND_LOG"]).open("a") as log:
            log.write(f"{model.current_round} {received} {dice} {len(scans)}\n")
        network.train()
        yield model
        meta = {"NUM_STEPS_CURRENT_ROUND": len(loader)}
        flare.send(flare.FLModel(params=network.state_dict(), metrics={"dice": dice}, meta=meta))


def main():
    set_track_meta(False)  # MetaTensors would slow every layer
    flare.init()
    name = flare.get_site_name()
    site = open_site(Path(os.environ["FEDLV_SITES"], name))
    loader, validation = training_loader(site), list(cropped_scans(site, "validation", SETTINGS.crop_size))
    network = StockNetwork().to(memory_format=torch.channels_last)
    optimiser = Optimiser(network, SETTINGS)
    for model in rounds(network, validate, validation, loader):
        rate = SETTINGS.learning_rate * (1 + math.cos(math.pi * model.current_round / model.total_rounds)) / 2
        for batch in loader:
            segmentation_loss(logits_of(network, batch["image"]), batch["label"], batch["known"]).backward()
            optimiser.step(rate)


if __name__ == "__main__":
    main()
