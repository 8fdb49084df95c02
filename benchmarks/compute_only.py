"""One core's share of a round's arithmetic, on ready tensors: compute_only.py RUN CORE CORES ROUNDS.

Prints each round's seconds, by the clock and of processor time, as JSON.
"""

import json
import sys
import time
from pathlib import Path

import torch

from fedlv.learning.cache import SliceCache
from fedlv.learning.network import logits_of
from fedlv.learning.trainer import Trainer
from fedlv.learning.validation import BATCH_SIZE
from fedlv.methods import method_for
from fedlv.settings import Settings

run, (core, cores, rounds) = Path(sys.argv[1]), map(int, sys.argv[2:])
settings, cpu = Settings(), torch.device("cpu")
trainer, training, validation = Trainer(settings, cpu), [], []
for site in sorted(run.glob("sites/*")):
    slices, held_out = (SliceCache([site / "cache" / name], cpu) for name in ("train.bin", "validation.bin"))
    share = method_for(settings).share_of_a_pass(slices)
    training += trainer.batches(slices, epoch=0, stream=site.name, share=share)
    validation += [held_out.load(rows)[:, :1].contiguous() for rows in held_out.in_order(BATCH_SIZE)]
seconds = {"clock": [], "processor": []}
for _ in range(1 + rounds):
    began = {"clock": time.perf_counter(), "processor": time.process_time()}
    for batch in training[core::cores]:
        trainer.backward(batch)
        trainer.optimiser.step(settings.learning_rate)
    trainer.network.eval()
    with torch.inference_mode():
        for images in validation[core::cores]:
            logits_of(trainer.network, images)
    seconds["clock"].append(time.perf_counter() - began["clock"])
    seconds["processor"].append(time.process_time() - began["processor"])
print(json.dumps({kind: values[1:] for kind, values in seconds.items()}))  # the first round warms up
