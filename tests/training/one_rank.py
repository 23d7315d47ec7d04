"""A process of a training that reports its own weights. Each has a clock of its own speed."""

import itertools
import pickle
import sys
import time
from pathlib import Path

import torch

from defectflow.training import loop
from defectflow.training.rank import join

folder = Path(sys.argv[1])
ranks = join(folder, "cpu")
ticks = itertools.count(step=1 + 2 * ranks.rank)
time.monotonic = lambda: next(ticks)
training = loop._Loop(pickle.loads((folder / "data").read_bytes()), None, ranks)
while training.state.progress < 1:
    training.run_epoch(())
weights = [weight.detach() for weight in training._trainer.network.parameters()]
results = {"weights": weights, "epochs": repr(training.state.epochs), "requests": repr(training._requests)}
torch.save(results | {"pruned_at": training.state.pruned_at}, folder / f"{ranks.rank}.pt")
torch.distributed.destroy_process_group()
