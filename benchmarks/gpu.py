"""Training speed and validation accuracy on a GPU, through the loop and the export that `run` uses.

Usage: python -m benchmarks.gpu DATASET CONVERTED.json [SETTING=VALUE...]    with the file from `defectflow convert`
"""

import math
import sys
import tempfile
from pathlib import Path

import torch

from defectflow.config.loading import load_params
from defectflow.data.dataset import Dataset
from defectflow.evaluation.metrics import Metrics
from defectflow.export.accept import best_graph
from defectflow.training import loop
from defectflow.training.devices import own_gpu
from defectflow.training.plan import TrainingData
from defectflow.training.trained import best_network


def main() -> None:
    params = load_params(None, ["train.device=cuda", *sys.argv[3:]])
    training_data = TrainingData.of(Dataset.load(Path(sys.argv[2]), Path(sys.argv[1])), params.train)
    with tempfile.TemporaryDirectory() as scratch, own_gpu("cuda"):
        checkpoint = Path(scratch, "checkpoint.pt")
        first, *_, last = loop.train(training_data, checkpoint)
        _, scored = best_graph(best_network(training_data.plan, checkpoint), training_data, params.gate)
    size = training_data.plan.batch_size
    images = (
        math.ceil(len(training_data.training) / size) * size * training_data.plan.crops_per_image * (last.number - 1)
    )
    print(
        torch.cuda.get_device_name(),
        f"{last.number} epochs of {training_data.plan.crop} px in {last.seconds:.0f} s",
    )
    print(f"{images / (last.seconds - first.seconds):.0f} images a second after the first epoch")
    print(
        scored.card.precision,
        Metrics(scored.evidence).headlines(),
    )


if __name__ == "__main__":
    main()
