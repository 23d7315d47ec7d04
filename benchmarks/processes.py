"""Whether two processes train as well as one, and how fast.

Usage: python -m benchmarks.processes DATASET CONVERTED.json SEEDS train.epochs=N [SETTING=VALUE...]

CONVERTED.json is from `defectflow convert`. Either way has all of the cores, so run nothing else beside it.
"""

import sys
import tempfile
import time
from pathlib import Path

from defectflow.config.loading import load_params
from defectflow.data.dataset import Dataset
from defectflow.training import loop
from defectflow.training.launch import train_together
from defectflow.training.plan import TrainingData
from defectflow.training.validation import fitness


def measure(training_data: TrainingData, processes: int) -> None:
    """Train, and print a row."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint.pt")
        if processes > 1:
            epochs = list(train_together(training_data, checkpoint, processes))
        else:
            epochs = list(loop.train(training_data, checkpoint))
    best = max((epoch.validation for epoch in epochs if epoch.validation), key=fitness)
    seconds = f"{epochs[-1].seconds:.0f} | {time.monotonic() - start:.0f}"
    seed = training_data.plan.recipe.seed
    print(f"| {processes} | {seed} | {seconds} | {best.map50:.3f} | {best.map50_95:.3f} |", flush=True)


def main() -> None:
    dataset = Dataset.load(Path(sys.argv[2]).resolve(), Path(sys.argv[1]).resolve())
    print("| Processes | Seed | Seconds of training | With the start | mAP50 | mAP50-95 |")
    for seed in range(int(sys.argv[3])):
        recipe = load_params(None, ["train.processes=2", *sys.argv[4:], f"train.seed={seed}"]).train
        for processes in (1, recipe.processes):
            measure(TrainingData.of(dataset, recipe), processes)


if __name__ == "__main__":
    main()
