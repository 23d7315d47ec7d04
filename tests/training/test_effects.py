"""Each setting does what it says, or is refused; and only what training reads trains anew."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from defectflow.config.effects import ignored, without_effect
from defectflow.config.loading import flatten
from defectflow.config.recipes import BASELINES, RECIPES
from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.steps import trial_settings
from defectflow.steps.preflight import require_ablatable, require_trainable
from defectflow.steps.train import training_digest
from defectflow.training import loop
from defectflow.training.batches import Batches
from defectflow.training.learning_rate import LearningRateCurve
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.trainer import Trainer
from tests.making import first_batch, first_request, marked_parts, part, write

QUICK = {"epochs": 2, "batch_size": 4, "input_size": 96, "weights": "random", "device": "cpu"}


def project_with(folder, *settings):
    write(folder / "params.yaml", "model.name: welds")
    return Project.open(folder, settings)


def planned(parts, good_classes=(), **settings):
    return TrainingData(parts, parts, make_plan(parts, good_classes, TrainParams(**QUICK | settings)))


@pytest.mark.parametrize(
    ("flips", "turns", "poses", "mirrored"), [(False, False, 1, 0), (False, True, 4, 0), (True, True, 8, 4)]
)
def test_crops_are_mirrored_only_with_flips(tmp_path, flips, turns, poses, mirrored):
    image = np.zeros((96, 96, 3), np.uint8)
    for channel, (x, y) in enumerate([(34, 34), (54, 34), (34, 54)]):
        image[y : y + 8, x : x + 8, channel] = 255
    write(tmp_path / "x.png", image)
    parts = [part([("mark", 34, 34, 62, 62)], root=tmp_path, size=(96, 96))] * 64
    plan = planned(parts, flips=flips, turns=turns, vary_light=False, batch_size=64).plan
    batches = Batches(parts, plan, 10**8)
    seen = set()
    for crop in batches[first_request(parts, plan)][0][0].numpy():
        third, second, corner = (np.argwhere(crop[..., channel] > 200).mean(0) for channel in range(3))
        seen.add(tuple(np.round((np.array([second, third]) - corner) / 20).astype(int).flat))
    upright = np.linalg.det([[0, 1], [1, 0]])
    assert len(seen) == poses
    assert sum(np.linalg.det(np.reshape(pose, (2, 2))) * upright < 0 for pose in seen) == mirrored


@pytest.mark.parametrize(
    "unread",
    [
        {"int8": False},
        {"device": "auto"},
        {"nms": "gaussian", "nms_sigma": 0.1},
        {"nms_iou": 0.1, "voting": False},
        {"anchors": 5},
        {"strides": (8, 16)},  # as the plan chooses
    ],
    ids=str,
)
def test_what_training_does_not_read_keeps_the_checkpoint(tmp_path, unread):
    parts = marked_parts(tmp_path)

    def checkpoint_name(**settings):
        project = project_with(tmp_path).changed({f"train.{k}": v for k, v in (QUICK | settings).items()})
        return training_digest(project, planned(parts, **settings))

    assert checkpoint_name(**unread) == checkpoint_name() != checkpoint_name(zoom=2)


def test_good_classes_train_anew_since_they_choose_the_best_epoch(tmp_path):
    parts = marked_parts(tmp_path)
    names = {training_digest(project_with(tmp_path), planned(parts, good)) for good in [(), ("mark",)]}
    assert len(names) == 2


def test_nms_settings_reach_the_card_and_never_the_training(tmp_path, monkeypatch):
    parts = marked_parts(tmp_path)
    cards = []
    monkeypatch.setattr(loop.Miner, "false_alarms", lambda _, inspector, epoch: cards.append(inspector.card) or {})
    usual = planned(parts)
    changed = planned(parts, nms="linear", nms_iou=0.01, voting=False)
    scores = [
        [epoch.validation.map50_95 for epoch in loop.train(training_data, tmp_path / f"{name}.pt")]
        for name, training_data in [("usual", usual), ("changed", changed)]
    ]
    assert scores[0] == scores[1] and cards[0] == cards[1] == usual.plan.card
    assert changed.plan.card == replace(usual.plan.card, nms="linear", nms_iou=0.01, voting=False)


def one_step(parts, settings):
    """All that a recipe makes of fixed inputs: its network's shapes, a batch, the loss on it, and its rates."""
    plan = planned(parts, **settings).plan
    trainer = Trainer(plan, None)
    curve = LearningRateCurve(plan.recipe, plan.recipe.learning_rate, pretrained=not trainer.random_because)
    trainer.network.backbone.freeze(curve.start_epoch(0))
    losses = trainer.step(*first_batch(parts, plan), 0.01)
    rates = []
    for step in range(0, 9000, 1000):
        trainer.network.backbone.freeze(curve.start_epoch(step / 9000))
        curve.end_epoch(step, 1.0)
        rates.append(curve.rate(step, step / 9000))
    trainer.step(*first_batch(parts, plan), 0.01)  # the backbone may have been frozen in the first
    weights = [(weight.shape, weight.requires_grad, weight.sum().item()) for weight in trainer.network.parameters()]
    return weights, losses, rates


OTHER_VALUES = {
    "width": 0.5,
    "depth": 3,
    "assigner": "neighbours",
    "anchors": 2,
    "balance_loss": True,
    "ignore_iou": 0.01,
    "iou_objectness": True,
    "box_loss": "iou",
    "alpha": 1.5,
    "favour_small_boxes": True,
    "box_weight": 7,
    "class_weight": 3,
    "object_weight": 3,
    "randaugment_m": 9,
    "randaugment_ops": ("rotate",),
    "plateau_steps": 1000,
    "plateau_factor": 0.9,
    "frozen_stride": 8,
    "backbone_rate": 0.7,
    "frozen_share": 0.5,
    "unfrozen_rate": 0.5,
}
SMALL = {"width": 0.125, "weights": "pretrained"}


@pytest.mark.parametrize(
    "base",
    [
        {"weights": "pretrained"},
        *(
            pytest.param(base, marks=pytest.mark.slow)
            for base in [
                {"neck": "none", "box_weight": 0, "randaugment_n": 2, "randaugment_ops": ("equalize", "mixup")},
                {"neck": "pan", "strides": (16,), "assigner": "best-anchor", "object_weight": 0},
                {"neck": "yolov3", "frozen_share": 0.2, "weights": "pretrained", "box_loss": "alpha-ciou"},
                {"recipe": "ssd", "backbone": "mobilenetv4"},
                {"recipe": "metal-yolov3", **SMALL},
                {"recipe": "yolov2-tiny", **SMALL},
                {"recipe": "m-yolo", "weights": "pretrained"},
                {"recipe": "rivet-yolov5", **SMALL},
            ]
        ),
    ],
    ids=str,
)
def test_the_settings_called_without_effect_are_those_that_change_nothing(tmp_path, base):
    parts = marked_parts(tmp_path, 4)
    parts[0] = replace(parts[0], classes=np.array(["other"]))
    recipe = TrainParams(**QUICK | base)
    others = {name: not getattr(recipe, name) if value is True else value for name, value in OTHER_VALUES.items()}
    others["neck"] = "none" if recipe.neck == "light" else "light"
    others = {name: value for name, value in others.items() if value != getattr(recipe, name)}
    usual = one_step(parts, base)
    unchanged = {name for name, value in others.items() if one_step(parts, base | {name: value}) == usual}
    assert unchanged == without_effect(recipe).keys() & others.keys()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("train.depth=2", "train.depth has no effect: neither the mobilenetv4 backbone"),
        ("train.anchors=5 train.alpha=2", "train.assigner is aligned.*train.box_loss is ciou.*Remove them"),
        ("train.recipe=rivet-yolov5 train.nms_iou=0.3", "train.nms is gaussian"),
        ("train.weights=random train.frozen_share=0.2", "never frozen"),
        ("train.alpha=2 search.trials=3", "train.alpha has no effect"),
        ("search.trials=3 search.space={anchors:[2,3]}", "anchors in search.space has no effect"),
        ("search.trials=3 train.box_loss=alpha-ciou search.space={alpha:[2,3],box_loss:[iou]}", "alpha in search"),
        ("search.trials=3 train.assigner=aligned search.space={anchors:[2],recipe:[yolov3]}", "anchors in search"),
        ("train.depth=1 train.anchors=3 train.nms_sigma=0.5", None),
        ("train.recipe=yolov3 train.assigner=aligned", None),
        ("train.weights=random train.frozen_stride=0", None),
        ("train.assigner=neighbours train.anchors=5", None),
        ("search.trials=3 train.nms_sigma=0.2", None),
        ("search.trials=3 search.sampler=ppo train.randaugment_m=2", None),
        ("search.trials=3 search.space={anchors:[2,3],recipe:[default,yolov3]}", None),
        ("search.trials=3 train.unfrozen_rate=1 search.space={frozen_share:{low:0,high:0.5}}", None),
    ],
)
def test_a_setting_without_effect_is_refused_with_the_cause(tmp_path, settings, cause):
    project = project_with(tmp_path, *(setting.replace(":", ": ") for setting in settings.split()))
    with pytest.raises(InputError, match=cause) if cause else nullcontext():
        require_trainable(project)


@pytest.mark.parametrize("recipe", sorted(RECIPES.keys() - set(BASELINES)))
def test_every_recipe_is_accepted_also_with_the_defaults_written_out(tmp_path, recipe):
    defaults = {f"train.{key}": value for key, value in TrainParams().model_dump().items()}
    for project in (project_with(tmp_path), project_with(tmp_path).changed(defaults)):
        assert ignored(project.changed({"train.recipe": recipe}).params.train) == {}


@pytest.mark.parametrize(
    ("entries", "overrides", "cause"),
    [
        (["yolov3", "default:anchors=5"], [], "anchors in default:anchors=5 has no effect"),
        (["ssd", "default"], ["train.anchors=5"], "train.anchors has no effect"),
        (["rivet-yolov5"], ["train.nms_iou=0.2"], "train.nms_iou has no effect"),
        (["yolov3", "default"], ["train.anchors=5"], None),
        (["rivet-yolov5"], [], None),
    ],
)
def test_an_ablation_refuses_what_no_entry_would_use(tmp_path, entries, overrides, cause):
    write(tmp_path / "params.yaml", "model.name: welds\ntrain.nms_iou: 0.3")
    with pytest.raises(InputError, match=cause) if cause else nullcontext():
        require_ablatable(Project.open(tmp_path, overrides), entries, overrides)


def test_a_winners_lines_are_accepted_when_they_are_set(tmp_path):
    project = project_with(tmp_path, "train.nms_iou=0.3")
    drawn = {"box_loss": "giou", "alpha": 2.0, "nms": "gaussian", "nms_sigma": 0.2}
    lines = yaml.safe_load(trial_settings.yaml_lines(project, trial_settings.adoptable(project, drawn)))
    assert lines == {"train.box_loss": "giou", "train.nms": "gaussian", "train.nms_sigma": 0.2, "train.nms_iou": None}
    require_trainable(project.changed(lines))


def test_a_champion_that_differs_only_in_settings_without_effect_costs_no_trial(tmp_path, monkeypatch):
    project = project_with(tmp_path)
    stored = flatten(project.changed({"train.depth": 2, "train.anchors": 5}).params)
    registry = SimpleNamespace(versions=lambda: [SimpleNamespace(aliases=["champion"], settings=stored)])
    monkeypatch.setattr(trial_settings, "Registry", lambda project: registry)
    current = project.params.train.model_dump(mode="json")
    assert trial_settings.champion_settings(project).items() < current.items()
