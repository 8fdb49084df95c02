"""The arithmetic that a training step does each second on one core, now and at an earlier commit.

The convolutions are counted. The time is the whole step's, with the loss and the optimiser.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from versions import PRESENT, Version

STEPS = 40


def default_step():
    """A function that takes one step of whichever fedlv is imported, on a random batch."""
    import torch

    from fedlv.learning import cache
    from fedlv.learning.trainer import Trainer
    from fedlv.settings import Settings

    settings = Settings()
    trainer, size, count = Trainer(settings, torch.device("cpu")), settings.crop_size, settings.batch_size
    images, shares = torch.rand(count, 1, size, size), torch.rand(count, 3, size, size) / 3
    if not hasattr(cache, "Batch"):  # the first release
        return lambda: trainer.step(images, shares[:, :2], torch.ones(count, dtype=torch.bool), 1e-3)

    def step():
        trainer.backward(cache.Batch(images, shares, torch.ones(count, 3, dtype=torch.bool)))
        trainer.optimiser.step(1e-3)

    return step


def measure():
    from torch.utils.flop_counter import FlopCounterMode

    step, seconds = default_step(), []
    for _ in range(STEPS):
        began = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - began)
    with FlopCounterMode(display=False) as counter:
        step()
    gflop = sum(n for op, n in counter.get_flop_counts()["Global"].items() if "conv" in str(op)) / 1e9
    print(json.dumps({"gflop": gflop, "ms": 1000 * median(seconds), "gflop/s": gflop / median(seconds)}))


def site_environment(version):
    """What that version's `run` gives each of many sites."""
    sources = version.tree.glob("custom/fedlv/*/*.py")
    (path,) = (each for each in sources if "def shared_machine_environment" in each.read_text())
    script = (
        f"import json; from fedlv.{path.parent.name}.{path.stem} import Settings, shared_machine_environment;"
        "print(json.dumps(shared_machine_environment(Settings(sites=['one']))))"
    )
    found = subprocess.run([sys.executable, "-c", script], env=version.env, capture_output=True, check=True)
    return json.loads(found.stdout) | {"OMP_NUM_THREADS": "1"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--repeats", type=int, default=3)
    options, figures = parser.parse_args(), defaultdict(list)
    with TemporaryDirectory() as name:
        envs = {
            each.name: site_environment(each) for each in (PRESENT, Version.at(options.commit, Path(name)))
        }
        for version, env in [*envs.items()] * options.repeats:
            command = [sys.executable, "-c", "import step; step.measure()"]
            done = subprocess.run(
                command, cwd=Path(__file__).parent, env=env, stdout=subprocess.PIPE, check=True
            )
            figures[version].append(json.loads(done.stdout))
    for version, runs in figures.items():
        print(version, {key: round(median(run[key] for run in runs), 1) for key in runs[0]})


if __name__ == "__main__":
    main()
