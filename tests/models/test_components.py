import math
from typing import get_args

import numpy as np
import pytest
import torch
from torchvision import ops

from defectflow.config.train import TrainParams
from defectflow.config.train_groups import BoxLoss
from defectflow.models.box_losses import BOX_LOSSES, BoxPairs
from defectflow.models.build import build_loss, build_network
from defectflow.models.layers import Mish
from defectflow.models.papers.anchors import cluster
from defectflow.models.papers.assigners import best_anchor, neighbours
from defectflow.models.papers.balance import box_weights, class_weights
from defectflow.training.augment import Augmenter
from defectflow.training.learning_rate import LearningRateCurve
from tests.making import part

ANCHORS = [(4, 4), (8, 8), (16, 8), (12, 24), (24, 24), (40, 20), (48, 48), (30, 60), (60, 60)]


def box_loss(kind, boxes, truth, strides, alpha):
    return BOX_LOSSES[kind](BoxPairs(boxes, truth, strides), alpha)


def detection_losses(predictions, targets, area, recipe):
    return build_loss(recipe)(predictions, targets, area)


def test_every_box_loss_that_can_be_set_exists():
    assert BOX_LOSSES.keys() == set(get_args(BoxLoss))


@pytest.mark.parametrize(
    ("kind", "oracle"),
    [
        ("iou", lambda boxes, truth: 1 - ops.box_iou(boxes, truth).diagonal()),
        ("giou", ops.generalized_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_losses_and_their_gradients_equal_torchvisions(kind, oracle):
    corner, size = torch.rand(2, 2, 500, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 50
    boxes, truth = torch.cat([corner, corner + size + 1], 2)
    ours, theirs = box_loss(kind, boxes.requires_grad_(), truth, None, 3), oracle(boxes, truth)
    assert torch.allclose(ours, theirs, atol=1e-6)
    assert torch.allclose(*(torch.autograd.grad(each.sum(), boxes)[0] for each in (ours, theirs)), atol=1e-6)


def test_the_other_losses_equal_their_formulas():
    """A 4 × 2 box against a 2 × 2 one in its left half: IoU 1/2, centres 1 apart, in a hull of 4 × 2."""
    boxes, truth = torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[0.0, 0, 2, 2]])
    v = 4 / math.pi**2 * (math.atan(1) - math.atan(2)) ** 2
    expected = 1 - 0.5**3 + (1 / 20) ** 3 + (v * v / (0.5 + v)) ** 3
    assert box_loss("alpha-ciou", boxes, truth, None, 3).item() == pytest.approx(expected, abs=1e-6)
    assert box_loss("squared", boxes, truth, torch.tensor([8.0]), 3).item() == pytest.approx(1 / 64 + math.log(2) ** 2)


def test_the_exported_mish_is_mish():
    values = torch.linspace(-100, 100, 2001)
    assert torch.allclose(Mish().eval()(values), torch.nn.functional.mish(values), atol=1e-5)


def blank_predictions(recipe, classes=2):
    """Every logit is 0, so every box is its anchor, in the centre of its cell."""
    network = build_network(recipe, classes, "random", 64, ANCHORS)
    for weight in network.heads.parameters():
        weight.data.zero_()
    return network.predict(torch.zeros(1, 64, 64, 3))


def test_the_anchor_assigners():
    predictions = blank_predictions(TrainParams(recipe="yolov3", width=0.1, depth=0.1))
    targets, iou = torch.tensor([[0.0, 1, 15, 23, 39, 47]]), torch.zeros(1, len(predictions.cells))
    assert predictions.cells[best_anchor(predictions, targets, iou).cell].tolist() == [[24, 40, 16, 24, 24]]
    cells = predictions.cells[neighbours(predictions, targets, iou).cell]
    assert {(x, y) for x, y, stride, *_ in cells.tolist() if stride == 16} == {(24, 40), (40, 40), (24, 24)}
    assert {tuple(size) for size in cells[:, 3:].tolist()} == set(ANCHORS[1:])


def test_the_anchor_loss_equals_its_formula():
    recipe = TrainParams(recipe="yolov3", width=0.1, depth=0.1, ignore_iou=0.6, box_weight=10)
    predictions, targets = blank_predictions(recipe), torch.tensor([[0.0, 1, 14, 28, 38, 52], [0, 0, 16, 0, 64, 48]])
    overlapping = (ops.box_iou(targets[:, 2:], predictions.boxes[0]) > 0.6).any(0).sum()
    losses = {name: term.item() for name, term in detection_losses(predictions, targets[:1], 64 * 64, recipe).items()}
    assert losses["class_loss"] == pytest.approx(2 * math.log(2))
    assert losses["box_loss"] == pytest.approx(10 * (2 / 16) ** 2 * (2 - 24 * 24 / 64**2))
    assert losses["object_loss"] == pytest.approx(len(predictions.cells) * math.log(2))
    halved = recipe.model_copy(update={"ignore_iou": 0.3})
    assert overlapping and detection_losses(predictions, targets[:1], 1, halved)["object_loss"] < losses["object_loss"]
    assert "class_loss" not in detection_losses(blank_predictions(recipe, 1), targets[1:], 64 * 64, recipe)


def test_anchors_cluster_by_iou_and_not_by_distance():
    random = np.random.default_rng(0)
    sizes = np.repeat([[4, 4], [12, 4], [200, 200]], 100, 0) * random.uniform(0.9, 1.1, (300, 2))
    anchors, fit = cluster(sizes.astype(np.float32), 3)
    assert np.array(anchors) == pytest.approx(np.array([[4, 4], [12, 4], [200, 200]]), rel=0.03)
    assert cluster(sizes, 1)[1] < cluster(sizes, 2)[1] < fit > 0.9
    assert len(cluster(sizes[:2], 9)[0]) == 9


def test_balanced_anchors_lie_midway_between_a_common_and_a_rare_class():
    parts = [part([("pit", 0, 0, 10, 10)] * 9), part([("fold", 0, 0, 30, 30)])]
    sizes = np.concatenate([each.boxes[:, 2:] for each in parts])
    assert class_weights(parts) == pytest.approx({"fold": 5, "pit": 5 / 9})
    assert cluster(sizes, 1)[0] == [(12, 12)]
    assert cluster(sizes, 1, box_weights(parts)) == ([(20, 20)], pytest.approx((1 / 4 + 4 / 9) / 2))


def test_a_balanced_loss_counts_a_box_by_the_weight_of_its_class():
    recipe = TrainParams(recipe="yolov3", width=0.1, depth=0.1, ignore_iou=1)
    predictions = blank_predictions(recipe)
    targets = torch.tensor([[0.0, 0, 14, 28, 38, 52], [0, 1, 16, 0, 60, 48]])
    first, second = (build_loss(recipe)(predictions, row[None], 64 * 64)["box_loss"].item() for row in targets)
    losses = build_loss(recipe, (0.5, 3.5))(predictions, targets, 64 * 64)
    assert losses["box_loss"].item() == pytest.approx((0.5 * first + 3.5 * second) / 4)
    assert losses["class_loss"].item() == pytest.approx(2 * math.log(2))
    assert losses["object_loss"].item() == pytest.approx((len(predictions.cells) - 2 + 4) * math.log(2) / 4)


def test_the_panel_papers_learning_rate():
    recipe = TrainParams(recipe="metal-yolov3")
    curve = LearningRateCurve(recipe, recipe.learning_rate, pretrained=True)
    assert curve.start_epoch(0.2) and curve.rate(8000, 0.2) == 0.001
    assert not curve.start_epoch(0.24) and curve.rate(9000, 0.24) == pytest.approx(0.0001)
    rates, step = [], 10_000
    curve.end_epoch(step, 1.0)
    while not curve.should_stop(step):
        rates.append(curve.rate(step, 0.5))
        step += 1000
        curve.end_epoch(step, 1.0)
    assert step == 20_000 and rates == pytest.approx([1e-4 * 0.3 ** (n // 3) for n in range(10)])
    assert not LearningRateCurve(recipe, 1, pretrained=False).start_epoch(0), "random weights skip the frozen phase"


@pytest.mark.parametrize("name", Augmenter(TrainParams(randaugment_n=1)).operations)
def test_boxes_follow_every_randaugment_operation(name):
    def sample(x):
        image = np.full((64, 96), 60, np.uint8)
        image[20:40, x : x + 30] = 230
        image[30, x + 15] = 180
        return image, np.array([[1.0, x, 20, x + 30, 40]])

    augmenter, random, changed = Augmenter(TrainParams(randaugment_n=1)), np.random.default_rng(0), False
    augmenter.seed(0)
    for _ in range(8):
        image, rows = augmenter.operations[name](sample(33), lambda: sample(30), random)
        grey = image.reshape(64, 96, -1)[..., 0].astype(int)
        changed |= not np.array_equal(grey, sample(33)[0])
        if name in ("rotate", "mixup") or name.startswith(("shear", "translate")):
            ys, xs = np.nonzero(grey > 120)
            extent = [*rows[:, 1:3].min(0), *rows[:, 3:].max(0)]
            assert [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] == pytest.approx(extent, abs=2)
        elif name == "mosaic":
            assert all(grey[round(y0) : round(y1), round(x0) : round(x1)].min() >= 180 for _, x0, y0, x1, y1 in rows)
        else:
            assert rows.tolist() == sample(33)[1].tolist()
        assert set(rows[:, 0]) <= {1, -2}
    assert changed != (name in ("identity", "color")), "a grey image has no colour to change"
