"""Pruning and distillation."""

import copy
from dataclasses import replace
from itertools import islice

import pytest
import torch

from defectflow.config.gate import GateParams
from defectflow.config.loading import load_params
from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.export.accept import best_graph
from defectflow.export.graph import to_onnx
from defectflow.export.quantise import quantised
from defectflow.models.channels import BLOCK, remove_channels
from defectflow.project import Project
from defectflow.runtime.inspector import onnx_network
from defectflow.steps.preflight import require_ablatable, require_trainable
from defectflow.training import loop
from defectflow.training.budget import OpenBudget
from defectflow.training.checkpoint import Checkpoint
from defectflow.training.distillation import Distillation
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.parent import Parent, class_sources
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.teacher import Teacher, teachable
from defectflow.training.trained import best_network
from defectflow.training.trainer import Trainer
from defectflow.training.transfer import fits, inherited_network, rate_share
from defectflow.training.weights import load_network, save_network
from tests.making import first_batch, marked_parts, write

QUICK = {"epochs": 3, "batch_size": 4, "input_size": 96, "weights": "random", "device": "cpu"}
TINY = {"backbone": "tiny", "width": 0.125}
CPU = torch.device("cpu")


@pytest.fixture
def parts(tmp_path):
    return marked_parts(tmp_path)


def planned(parts, classes=("mark",), **settings):
    plan = make_plan(parts, (), TrainParams(**QUICK | settings))
    return replace(plan, card=replace(plan.card, classes=tuple(classes)))


def images():
    return torch.randint(256, (2, 64, 96, 3), generator=torch.Generator().manual_seed(1), dtype=torch.uint8)


def size(network):
    return sum(weight.numel() for weight in network.parameters())


def lively(plan):
    """A random network whose batch statistics fit its features, so that its outputs follow the image."""
    torch.manual_seed(0)
    network = plan.network("random").train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network(images())
    return network.eval()


def as_teacher(network, plan, folder, sources=None):
    save_network(network, plan, folder / "weights", folder / "plan.json")
    return Teacher("it", folder / "weights", folder / "plan.json", sources or {"mark": ["mark"]})


@pytest.mark.parametrize(
    "settings",
    [
        {"strides": (8, 16, 32)},
        pytest.param({"backbone": "resnet18"}, marks=pytest.mark.slow),
        pytest.param({"assigner": "neighbours", "strides": (4, 8)}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_channels_that_do_nothing_are_the_ones_removed(parts, settings):
    network = lively(planned(parts, **settings))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data[::2] = layer.bias.data[::2] = 0
    whole = copy.deepcopy(network)
    remove_channels(network, 0.5, (sum(each.sum() for each in network(images())[:2]) for _ in range(1)))
    assert size(network) < 0.3 * size(whole)
    assert len(list(network.parameters())) == len(list(whole.parameters())), "the heads still share their filters"
    for pruned, before in zip(network(images())[:2], whole(images())[:2], strict=True):
        assert torch.allclose(pruned, before, rtol=1e-3, atol=1e-4)


def test_a_pruned_training_resumes_is_stored_and_exports(parts, tmp_path):
    data = TrainingData(parts, parts[:2], planned(parts, prune=0.4, epochs=3))
    list(loop.train(data, tmp_path / "a.pt"))
    next(loop.train(data, tmp_path / "b.pt"))
    assert Checkpoint.load(tmp_path / "b.pt").trainer.is_pruned
    list(loop.train(data, tmp_path / "b.pt"))
    save_network(best_network(data.plan, tmp_path / "b.pt"), data.plan, tmp_path / "weights", tmp_path / "plan.json")
    network, _ = load_network(tmp_path / "weights", tmp_path / "plan.json")
    outputs = network(images())
    assert all(map(torch.equal, outputs, best_network(data.plan, tmp_path / "a.pt")(images())))
    assert size(network) < 0.5 * size(data.plan.network("random"))
    assert all(each.num_features % BLOCK == 0 for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d))
    for exported, own in zip(onnx_network(to_onnx(network), threads=1)(images().numpy()), outputs, strict=True):
        assert torch.allclose(torch.from_numpy(exported), own, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_training_that_stops_before_pruning_goes_on_to_the_same_weights_and_ships(parts, tmp_path):
    data = TrainingData(parts, parts, planned(parts, prune=0.5, epochs=40, weights="pretrained", frozen_stride=4))
    list(loop.train(data, tmp_path / "a.pt"))
    next(loop.train(data, tmp_path / "b.pt"))
    assert not Checkpoint.load(tmp_path / "b.pt").trainer.is_pruned
    list(loop.train(data, tmp_path / "b.pt"))
    network, resumed = (best_network(data.plan, tmp_path / name) for name in ("a.pt", "b.pt"))
    assert all(map(torch.equal, network(images()), resumed(images())))
    graph, scored = best_graph(network, data, GateParams())
    assert scored.card.frame_check and len(graph) < len(to_onnx(data.plan.network("random"))) / 3
    assert not scored.evidence.escaped.any()
    small = onnx_network(quantised(to_onnx(network), data), threads=1)
    assert small(images().numpy())[2].shape == network(images())[2].shape


@pytest.mark.slow
def test_an_open_ended_training_is_pruned_once_and_resumes(parts, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "WHOLE_STEPS", 3)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
    data = TrainingData(parts, parts[:2], planned(parts, prune=0.5, epochs=None))
    whole = list(islice(loop.train(data, tmp_path / "a.pt"), 4))
    list(islice(loop.train(data, tmp_path / "b.pt"), 2))
    resumed = list(islice(loop.train(data, tmp_path / "b.pt"), 4))
    assert [(each.progress, each.losses) for each in resumed] == [(each.progress, each.losses) for each in whole]
    assert Checkpoint.load(tmp_path / "b.pt").loop.pruned_at == 3


def test_an_open_ended_training_believes_only_the_pruned_networks_scores():
    def cools_at(recovered_at):
        budget = OpenBudget(100, inherited=False, whole_steps=300)
        epochs = []
        while not budget.cooling:
            number = len(epochs) + 1
            score = 1.0 if number <= 3 else min(1.0, number / recovered_at)
            epochs.append(Epoch(number, 0, 0, 0, {}, ValidationScores(score, score)))
            budget = budget.after(epochs)
        return budget.held_steps

    assert [cools_at(1), cools_at(12)] == [500, 1200]


@pytest.mark.slow
def test_a_pruned_parent_is_inherited_whole_and_not_pruned_again(parts, tmp_path):
    then = planned(parts, prune=0.5)
    trained = lively(then)
    remove_channels(trained, 0.5)
    save_network(trained, then, tmp_path / "weights", tmp_path / "plan.json")
    now = planned(parts, ["burr", "mark"], prune=0.5)
    parent = Parent(
        tmp_path / "weights", ("mark",), then.recipe.strides, class_sources(then.card, now.card, {}, {}), 0.5
    )
    assert fits(parent, now) and rate_share(replace(parent, sources={"mark": ["mark"]}), then) < 1
    trainer = Trainer(now, None, parent)
    assert trainer.is_pruned
    assert torch.allclose(trainer.network.eval()(images())[1][..., 1], trained(images())[1][..., 0], rtol=1e-3)


@pytest.mark.slow
def test_a_pruned_parent_fits_other_strides_and_a_whole_one_is_pruned_at_the_full_rate(parts, tmp_path):
    then = planned(parts, prune=0.5, backbone="mobilenetv2")
    trained = lively(then)
    save_network(trained, then, tmp_path / "whole", tmp_path / "plan.json")
    parent = Parent(tmp_path / "whole", ("mark",), then.recipe.strides, {"mark": ["mark"]})
    assert fits(parent, then) and rate_share(parent, then) == 1 and not Trainer(then, None, parent).is_pruned
    remove_channels(trained, 0.5)
    teacher = as_teacher(trained, then, tmp_path)
    parent = replace(parent, weights=teacher.weights, prune=0.5)
    deeper = planned(parts, prune=0.5, backbone="mobilenetv2", strides=(8, 16, 32))
    assert fits(parent, deeper)
    assert torch.equal(next(inherited_network(parent, deeper).parameters()), next(trained.parameters()))
    assert "teacher_box_loss" in Trainer(deeper, None, parent, teacher).step(*first_batch(parts, deeper), 0.01)


def test_a_copy_of_the_teacher_has_nothing_to_learn_whatever_the_order_of_its_classes(parts, tmp_path):
    plan = planned(parts, "ab", strides=(8, 16, 32), **TINY)
    network = lively(plan)
    for head in network.heads:
        head.logits[-1].bias.data = torch.tensor([-1.0, -4.0])
    teacher = as_teacher(network, plan, tmp_path, {"a": ["a"], "b": ["b"]})
    lesson = Distillation(teacher, planned(parts, "bna", strides=(8, 16, 32), **TINY), CPU)
    outputs = network.predict(images())
    same = outputs._replace(logits=outputs.logits[..., [1, 0, 0]])
    assert all(abs(term) < 1e-3 for term in lesson.terms(images(), same).values())
    other = same._replace(boxes=same.boxes + 4, logits=same.logits.flip(2))
    assert all(term > 0.1 for term in lesson.terms(images(), other).values())


@pytest.mark.parametrize("settings", [{"input_size": 192}, {"strides": (4, 8), "assigner": "neighbours"}], ids=str)
def test_a_teacher_of_another_scale_or_kind_teaches_the_cells_under_its_boxes(parts, tmp_path, settings):
    its_plan = planned(parts, **TINY | settings)
    network = lively(its_plan)
    with torch.no_grad():  # every prediction is sure, and its box lies around its own cell
        for name, weight in network.heads.named_parameters():
            weight.fill_(0 if weight.dim() > 1 else 3 if "logits" in name else 0)
    plan = planned(parts, **TINY)
    lesson = Distillation(as_teacher(network, its_plan, tmp_path), plan, CPU)
    outputs = lively(plan).predict(images())

    def box_loss(shift):
        centres = outputs.cells[:, :2] + torch.tensor(shift)
        boxes = torch.cat([centres - 12, centres + 12], 1).expand_as(outputs.boxes)
        return lesson.terms(images(), outputs._replace(boxes=boxes))["teacher_box_loss"]

    assert 0 < box_loss((0, 0)) < min(map(box_loss, [(8, 0), (-8, 0), (0, 8), (0, -8)]))


def test_a_teacher_cannot_teach_a_new_class_or_the_halves_of_a_split_one():
    sources = {"merged": ["a", "b"], "new": [], "left": ["c"], "right": ["c"], "same": ["d"]}
    assert teachable(sources) == {"merged": ["a", "b"], "same": ["d"]}


@pytest.mark.parametrize(("typed", "value"), [("3", 3), (" '03' ", 3), ("Champion", "champion"), ("null", None)])
def test_a_teacher_is_a_number_or_the_champion(typed, value):
    assert load_params(None, [f"train.teacher={typed}"]).train.teacher == value


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("teacher=0", "number of a registered version"),
        ("teacher=resnet18", "number of a registered version"),
        ("teacher=1 recipe=yolov3", "assigner aligned"),
        ("prune=30", "less than or equal to 0.9"),
        ("prune=0.3 neck=pan", "train.prune needs"),
        ("prune=0.3 recipe=ssd", "train.prune needs"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        load_params(None, [f"train.{setting}" for setting in settings.split()])


def test_trials_have_no_teacher(tmp_path):
    write(tmp_path / "params.yaml", "model.name: welds\ntrain.teacher: 1")
    project = Project.open(tmp_path, [])
    require_trainable(project)
    with pytest.raises(InputError, match=r"A search cannot use train\.teacher"):
        require_trainable(project, searching=True)
    with pytest.raises(InputError, match=r"An ablation cannot use train\.teacher"):
        require_ablatable(project, ["default"], [])
