"""A site's script from MONAI's documented defaults: its UNet, Dice loss, Adam and dictionary transforms.

It learns the cavity alone, which every site labels, from the same crops that fedlv validates on.
"""

import os
from pathlib import Path

import nvflare.client as flare
import torch
from client import KEYS, SETTINGS, cropped_scans, rounds
from monai import transforms as mt
from monai.data import CacheDataset, DataLoader
from monai.losses import DiceLoss
from monai.metrics import DiceMetric
from network import DocumentedNetwork

from fedlv.data.site import open_site


def scans_of(site, subset):
    for scan in cropped_scans(site, subset, SETTINGS.crop_size):
        yield {"image": scan["image"], "label": (scan["label"][:, :1] > 0.5).float()}


@torch.no_grad()
def validate(network, scans):
    network.eval()
    metric = DiceMetric()
    for scan in scans:
        metric((network(scan["image"]) > 0).movedim(0, -1)[None], scan["label"].movedim(0, -1)[None])
    return float(metric.aggregate())


def main():
    flare.init()
    site = open_site(Path(os.environ["FEDLV_SITES"], flare.get_site_name()))
    slices = [
        {"image": image, "label": label}
        for scan in scans_of(site, "train")
        for image, label in zip(scan["image"], scan["label"], strict=True)
    ]
    transform = mt.Compose([mt.EnsureTyped(KEYS), mt.RandFlipd(KEYS, 0.5, 0), mt.RandRotate90d(KEYS, 0.5)])
    loader = DataLoader(CacheDataset(slices, transform, progress=False), batch_size=16, shuffle=True)
    validation, network = list(scans_of(site, "validation")), DocumentedNetwork()
    loss, optimiser = DiceLoss(sigmoid=True, batch=True), torch.optim.Adam(network.parameters(), 1e-3)
    for _ in rounds(network, validate, validation, loader):
        for batch in loader:
            optimiser.zero_grad()
            loss(network(batch["image"]), batch["label"]).backward()
            optimiser.step()


if __name__ == "__main__":
    main()
