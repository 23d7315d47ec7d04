from itertools import pairwise

import numpy as np
import pytest
import torch

from defectflow.config.gate import GateParams
from defectflow.config.recipes import BASELINES, HOUGH, RECIPES
from defectflow.config.train import TrainParams
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import predict_examples
from defectflow.export.accept import best_graph
from defectflow.export.folder import write_model
from defectflow.export.graph import to_onnx
from defectflow.models.build import build_network, count_parameters
from defectflow.runtime import Inspector
from defectflow.runtime.detections import Candidates, suppress
from defectflow.runtime.inspector import onnx_network
from defectflow.training import loop
from defectflow.training.checkpoint import Checkpoint
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.trained import best_network, starting_point
from defectflow.training.trainer import Trainer
from defectflow.training.validation import torch_network
from tests.making import first_batch, marked_parts

SMALL = {"width": 0.125, "depth": 0.33, "input_size": 96, "batch_size": 8, "weights": "random", "device": "cpu"}
PARENTS = {
    "yolov3-m": "yolov3",
    "yolov3-c": "yolov3",
    "yolov3-mc": "yolov3-c",
    "yolov3-p2": "yolov3",
    "yolov3-wk": "yolov3",
    "yolov3-dw": "yolov3",
    "metal-yolov3": "yolov3-c",
    "yolov2-tiny": "yolov2",
    "m-yolo": "yolov2",
    "fm-yolo": "m-yolo",
    "fgm-yolo": "fm-yolo",
    "yolo-lite": "yolov2-tiny",
    "tiny-yolo-dense": "yolov2-tiny",
    "yolov2-reduced": "yolov2",
    "yolov2-vehicle": "yolov2-reduced",
    "yolov5-ra": "yolov5",
    "yolov5-ra-aciou": "yolov5-ra",
    "rivet-yolov5": "yolov5-ra-aciou",
}
ONE_PER_FAMILY = ("yolov3-mc", "fgm-yolo", "rivet-yolov5")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    marked = marked_parts(tmp_path_factory.mktemp("marks"))
    for each in marked[::2]:
        each.classes[:] = "even"
    for index, each in enumerate(marked):
        each.boxes[:, 2:] += index  # sizes that differ, for anchors to be chosen from
    return marked


def parameters(name):
    return count_parameters(TrainParams(recipe=name), 5)


def test_the_papers_sizes():
    assert int(4 * parameters("yolov3-mc") / 2**20) == 234
    assert round(parameters("yolov2") / 1e6, 1) == 50.6
    assert [round(parameters("yolov2") / parameters(name)) for name in ("m-yolo", "fgm-yolo")] == [22, 16]
    with torch.device("meta"):
        network = build_network(TrainParams(recipe="yolov3-p2"), 5, "random", 416, [(1, 1)] * 12)
        levels = network.neck(network.backbone(torch.zeros(1, 3, 416, 416)))
    assert [level.shape[2:] for level in levels] == [(104, 104), (52, 52), (26, 26), (13, 13)]


def convolution(inputs, outputs, side):
    """Its weights, with the two of batch norm for each channel."""
    return (inputs * side**2 + 2) * outputs


def test_the_rivals_sizes_follow_from_their_descriptions():
    assert parameters("yolov3-wk") == parameters("yolov3")
    shortcuts = sum(convolution(width, width // 2, 1) for width in (256, 512, 1024))
    assert parameters("yolov3-dw") == parameters("yolov3") + shortcuts

    assert parameters("yolov2-reduced") == parameters("yolov2") - 2 * convolution(1024, 1024, 3)
    third_level = convolution(256, 16, 1) + 16 * 4**2 * 3**2 * 1024
    assert parameters("yolov2-vehicle") == parameters("yolov2-reduced") + third_level

    outputs = 5 * (5 + 5)  # for each anchor a box, an objectness and the classes
    six_layers = sum((9 * a + 1) * b for a, b in pairwise((3, 16, 32, 64, 128, 128, 256)))
    assert parameters("yolo-lite") == six_layers + (256 + 1) * outputs
    stem = sum(convolution(a, b, 3) for a, b in pairwise((3, 16, 32, 64, 128, 256, 512)))
    dense = sum(convolution(512 + 64 * layer, 256, 1) + convolution(256, 64, 3) for layer in range(4))
    assert parameters("tiny-yolo-dense") == stem + dense + (768 + 1) * outputs
    assert parameters("hough") == 6


def behaviour(parts, **settings):
    """Two steps, with and without boxes. Returns their losses and what the row's NMS makes of two boxes."""
    plan = make_plan(parts, (), TrainParams(**SMALL | settings))
    trainer, (images, targets) = Trainer(plan, None), first_batch(parts, plan)
    losses = trainer.step(images, targets, 0.001)
    assert all(weight.grad is not None for weight in trainer.network.parameters()), "every layer is in use"
    empty = trainer.step(images, targets[:0], 0.001)
    assert losses["loss"] > 0 and np.isfinite(empty["loss"])

    network = trainer.network.eval()
    boxes, scores = torch_network(network)(images.numpy()[:2])
    assert boxes.shape == (*scores.shape[:2], 4) and scores.shape[::2] == (2, len(plan.card.classes))
    pair = np.array([[0, 0, 10, 10], [1, 0, 11, 10]], np.float32)
    return losses["loss"], len(
        suppress(Candidates(pair, np.full((2, len(plan.card.classes)), 0.9, np.float32), 96), plan.card)
    )


@pytest.mark.parametrize("name", [name for name in RECIPES if name != HOUGH])
def test_every_row_runs_and_differs_from_its_parent(parts, name):
    parent = PARENTS.get(name, "yolov3" if name == "default" else "default")
    shared = {"anchors": 1} if name == "yolov3-wk" else {}  # fewer anchors than boxes, or weights could not matter
    own = behaviour(parts, recipe=name, **shared)
    assert own == behaviour(parts, recipe=name, **shared)
    assert own != behaviour(parts, recipe=parent, **shared)


@pytest.mark.parametrize(
    "change",
    [
        {"box_loss": "squared"},
        {"box_loss": "alpha-ciou"},
        {"activation": "mish"},
        {"neck": "pan"},
        {"strides": (4, 8)},
        {"backbone": "resnet18"},
        {"assigner": "neighbours"},
        {"nms": "linear"},
        {"mosaic": 1},
        {"mixup": 1},
        {"rotation": 20},
        {"randaugment_n": 2},
    ],
    ids=str,
)
def test_the_components_work_on_the_default_detector(parts, change):
    assert behaviour(parts, **change) != behaviour(parts)


def test_a_pretrained_backbone_is_frozen_first_and_a_random_one_says_why(parts, tmp_path):
    plan = make_plan(parts, (), TrainParams(recipe="m-yolo", input_size=96, batch_size=4, epochs=2, frozen_share=0.5))
    start, moved = plan.network("pretrained").backbone.state_dict(), []
    for _ in loop.train(TrainingData(parts, parts[:1], plan), tmp_path / "a.pt"):
        now = Checkpoint.load(tmp_path / "a.pt").trainer.weights
        moved.append(any(not torch.equal(now[f"backbone.{key}"], value) for key, value in start.items()))
    assert moved == [False, True] and starting_point(tmp_path / "a.pt") == "pretrained weights"
    narrow = make_plan(parts, (), TrainParams(recipe="m-yolo", width=0.25))
    assert "width and depth" in Trainer(narrow, None).random_because


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ONE_PER_FAMILY else pytest.mark.slow)
        for name in RECIPES
        if name not in BASELINES
    ],
)
def test_every_yolo_overfits_through_its_exported_file(tmp_path, name):
    """With the row's own network, losses, augmentation and NMS, and the quicker optimiser."""
    epochs = 20 if name == "m-yolo" else 12  # the smallest network is the slowest to learn
    recipe = TrainParams(recipe=name, **SMALL, epochs=epochs, optimiser="muon", learning_rate=0.01, schedule="linear")
    parts = marked_parts(tmp_path)
    parts = [each.as_one_class(()) for each in parts] if recipe.class_agnostic else parts
    plan = make_plan(parts, (), recipe)
    list(loop.train(training_data := TrainingData(parts * 16, parts, plan), tmp_path / "a.pt"))
    network = best_network(plan, tmp_path / "a.pt")
    graph, scored = best_graph(network, training_data, GateParams())
    write_model(graph, scored.card, tmp_path / "model")
    assert Metrics(predict_examples(Inspector.load(tmp_path / "model"), parts).evidence(parts, ())).map50 >= 0.9

    images = first_batch(parts, plan)[0].numpy()
    boxes, scores = torch_network(network)(images)
    folded_boxes, folded_scores, _ = onnx_network(to_onnx(network))(images)
    assert np.abs(folded_scores - scores).max() < 1e-4
    assert np.abs(folded_boxes.clip(0, 96) - boxes.clip(0, 96)).max() / 96 < 1e-4
