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
from defectflow.training.plan import Course


def main() -> None:
    params = load_params(None, ["train.device=cuda", *sys.argv[3:]])
    course = Course.of(Dataset.load(Path(sys.argv[2]), Path(sys.argv[1])), params.train)
    with tempfile.TemporaryDirectory() as scratch, own_gpu("cuda"):
        first, *_, last = loop.train(course, checkpoint := Path(scratch, "checkpoint.pt"))
        _, trial = best_graph(loop.best_network(course.plan, checkpoint), course, params.gate)
    size = course.plan.batch_size
    images = math.ceil(len(course.training) / size) * size * course.plan.crops_per_image * (last["epoch"] - 1)
    print(torch.cuda.get_device_name(), f"{last['epoch']} epochs of {course.plan.crop} px in {last['seconds']:.0f} s")
    print(f"{images / (last['seconds'] - first['seconds']):.0f} images a second after the first epoch")
    print(trial.card.precision, Metrics(trial.evidence(course.validation, trial.card.good_classes)).headlines())


if __name__ == "__main__":
    main()
