"""One core's share of a round's arithmetic, repeated on ready tensors: compute_only.py RUN LOG CORE CORES."""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from fedlv.learning.augment import random_views
from fedlv.learning.cache import SliceCache
from fedlv.learning.network import logits_of
from fedlv.learning.trainer import Trainer, batches_of
from fedlv.learning.validation import BATCH_SIZE
from fedlv.settings import Settings

run, log = map(Path, sys.argv[1:3])
core, cores = map(int, sys.argv[3:])
settings, cpu, rng = Settings(), torch.device("cpu"), np.random.default_rng(0)
training, validation = [], []
for site in sorted(run.glob("sites/*")):
    slices, held_out = (SliceCache([site / "cache" / name], cpu) for name in ("train.bin", "validation.bin"))
    training += [(slices, rows) for rows in batches_of(len(slices), settings.batch_size, rng)]
    validation += [(held_out, rows) for rows in held_out.in_order(BATCH_SIZE)]
training = [
    (*random_views(slices.load(rows), rng, augment=True), torch.as_tensor(slices.has_myocardium[rows]))
    for slices, rows in training[core::cores]
]
validation = [slices.load(rows)[:, :1].contiguous() for slices, rows in validation[core::cores]]
trainer = Trainer(settings, cpu)
while True:
    with log.open("a") as file:
        file.write(f"{core} {time.time()}\n")
    trainer.network.train()
    for batch in training:
        trainer.step(*batch, settings.learning_rate)
    trainer.network.eval()
    with torch.inference_mode():
        for images in validation:
            logits_of(trainer.network, images)
