"""What pruning and a teacher give, beside the whole network and a narrower one, at equal processor time.

Usage: python -m benchmarks.smaller DATASET CONVERTED.json TEACHER WORK [SETTING=VALUE...]

CONVERTED.json is from `defectflow convert`. TEACHER is the `training` folder of a run on the same splits. Scores are of
the exported file, on validation. It can be stopped and continued.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cv2
import torch

from defectflow.config.loading import load_params
from defectflow.config.schema import Params
from defectflow.data.dataset import Dataset
from defectflow.evaluation.metrics import Metrics
from defectflow.export.accept import unchecked_graph
from defectflow.stores.version_files import PLAN_FILE, WEIGHTS_FILE
from defectflow.training import loop
from defectflow.training.checkpoint import Checkpoint
from defectflow.training.parent import Parent
from defectflow.training.plan import TrainingData
from defectflow.training.pruning import prune
from defectflow.training.teacher import Teacher
from defectflow.training.trained import best_network
from defectflow.training.weights import load_network, save_network


def scores(network: torch.nn.Module, training_data: TrainingData, params: Params) -> str:
    """Export a network, and return the cells of its row from mAP50 on."""
    graph, scored = unchecked_graph(network, training_data, params.gate)
    metrics = Metrics(scored.evidence)
    accuracy = f"{metrics.map50:.3f} | {metrics.map50_95:.3f}"
    return f"{accuracy} | {scored.card.precision} | {len(graph) / 1e6:.2f} | {scored.predictions.latency_ms[0]:.1f}"


def measure(title: str, training_data: TrainingData, params: Params, work: Path) -> None:
    """Train and export, unless that has been done, and print a row."""
    row = work / f"{title}.txt"
    if not row.exists():
        checkpoint = work / f"{title}.pt"
        *_, last = loop.train(training_data, checkpoint)
        cells = scores(best_network(training_data.plan, checkpoint), training_data, params)
        row.write_text(f"| {title} | {last.seconds:.0f} | {Checkpoint.load(checkpoint).loop.step} | {cells} |")
    print(row.read_text(), flush=True)


def narrow_start(pruned: TrainingData, work: Path) -> Parent:
    """Make a network of the pruned one's sizes before any training, from each pretrained layer's first channels."""
    plan = pruned.plan
    torch.manual_seed(plan.recipe.seed)
    network = plan.network(plan.recipe.weights)
    prune(network, plan)
    save_network(network, plan, work / "narrow.safetensors", work / "narrow.json")
    sources = {name: [name] for name in plan.card.classes}
    return Parent(work / "narrow.safetensors", plan.card.classes, plan.recipe.strides or (), sources, plan.recipe.prune)


def main() -> None:
    source, converted, trained, work = (Path(argument).resolve() for argument in sys.argv[1:5])
    work.mkdir(parents=True, exist_ok=True)
    params = load_params(None, ["train.minutes=15", "train.prune=0.5", "train.device=cpu", *sys.argv[5:]])
    dataset = Dataset.load(converted, source)
    pruned = TrainingData.of(dataset, params.train)
    whole = params.train.model_copy(update={"prune": 0.0})
    classes = {name: [name] for name in pruned.plan.card.classes}
    teacher = Teacher("the teacher", trained / WEIGHTS_FILE, trained / PLAN_FILE, classes)

    print("| Network | Seconds | Steps | mAP50 | mAP50-95 | Ships in | MB | ms |")
    measure("Whole", TrainingData.of(dataset, whole), params, work)
    measure("Pruned", pruned, params, work)
    measure("Pruned and taught", replace(pruned, teacher=teacher), params, work)
    measure("Narrow from the start", replace(pruned, parent=narrow_start(pruned, work)), params, work)
    network, plan = load_network(teacher.weights, teacher.plan)
    print(f"| The teacher | | | {scores(network, replace(pruned, plan=plan), params)} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    # With processor time for a clock, other work on the machine shortens no training.
    with mock.patch("time.monotonic", time.process_time), mock.patch("time.perf_counter", time.process_time):
        main()
