"""Plans, batches and budgets for data that is unlike the shared datasets."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from defectflow.config.train import TrainParams
from defectflow.config.train_groups import AugmentationSettings, BudgetSettings
from defectflow.training import loop
from defectflow.training.augment import Augmenter
from defectflow.training.batches import Batches
from defectflow.training.budget import MOST_STEPS, FixedBudget, OpenBudget
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.parent import Parent
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.validation import Validator
from defectflow.training.weights import save_network
from tests.making import marked_parts, part, write

FRAME_4K = (3840, 2160)
PIN = ("pin", 90, 50, 100, 60)


@pytest.mark.parametrize(
    ("size", "other_size", "box", "count"),
    [
        pytest.param((640, 640), (640, 640), (50, 50, 550, 550), 1, id="a class with one large box"),
        pytest.param((1024, 128), (128, 1024), (10, 50, 110, 900), 2, id="a few strips that stand"),
        pytest.param(FRAME_4K, FRAME_4K, (100, 50, 2100, 2050), 20, id="specks and huge boxes in 4K"),
    ],
)
def test_a_large_class_is_learned_beside_a_small_one_in_steps_of_bounded_size(tmp_path, size, other_size, box, count):
    for name, (width, height) in [("small.png", size), ("large.png", other_size)]:
        write(tmp_path / name, np.zeros((height, width), np.uint8))
    parts = [part([PIN], root=tmp_path, file="small.png", size=size)] * (32 - count)
    parts += [part([("large", *box)], root=tmp_path, file="large.png", size=other_size)] * count
    plan = make_plan(parts, (), TrainParams(vary_light=False))
    batches = Batches(parts, plan, 10**9)
    learned = Counter()
    for request in plan.sampler(parts).requests(0, {}):
        for images, targets in batches[request]:
            assert math.prod(images.shape[:3]) <= 3.2e6 and targets[:, 0].max() < len(images)
            learned.update(plan.card.classes[row] for row in targets[:, 1].int().tolist() if row >= 0)
    assert learned["large"] >= 2 and learned["pin"] >= 2


def test_a_second_cameras_large_frames_keep_their_small_defects():
    small_frames = [part([("dent", 90, 50, 140, 100)], size=(640, 480))] * 60
    specks, patches = ([part([("spot", 0, 0, side, side)], size=FRAME_4K)] * 40 for side in (20, 400))
    assert make_plan(small_frames + specks, (), TrainParams()).card.input_size == 1536
    assert make_plan(small_frames + patches, (), TrainParams()).card.input_size == 256


@pytest.mark.parametrize("seed", range(8))
def test_a_turned_box_covers_its_mark_and_is_never_dropped_as_background(seed):
    image = np.zeros((96, 512), np.uint8)
    image[42:54, 16:496] = 255
    augmenter = Augmenter(AugmentationSettings(rotation=90, vary_light=False))
    augmenter.seed(seed)
    turned, rows = augmenter((image, np.array([[0.0, 16, 42, 496, 54]])), None, np.random.default_rng(seed))
    ((_, x0, y0, x1, y1),) = rows
    ys, xs = np.nonzero(turned > 200)
    assert x0 - 1 <= xs.min() and xs.max() <= x1 and [y0, y1] == pytest.approx([ys.min(), ys.max() + 1], abs=2)


def test_a_huge_dataset_has_short_epochs_unless_they_are_the_budget():
    parts = [part([PIN], size=FRAME_4K)] * 2000
    plan = make_plan(parts, (), TrainParams(minutes=10))
    first, second = (list(plan.sampler(parts).requests(epoch, {})) for epoch in range(2))
    assert len(first) * plan.crops_per_image == plan.steps_per_epoch(len(parts)) <= 200
    drawn = {index for request in first + second for index, _ in request.images}
    assert len(drawn) > 1.7 * plan.images_per_epoch(len(parts)) and max(drawn) > 1900
    assert replace(plan, recipe=TrainParams(epochs=3)).images_per_epoch(len(parts)) == len(parts)


def test_validation_of_large_frames_is_short_and_often_enough_and_keeps_a_rare_class():
    names = ["pin"] * 7 + ["rare"] + ["pin"] * 500
    parts = [part([(name, *PIN[1:])], str(n), file=f"{n}.png", size=FRAME_4K) for n, name in enumerate(names)]
    validator = Validator(parts, 3840, 32 * 96 * 96)
    assert len(validator._examples) == 30 and "7.png" in {each.file for each in validator._examples}
    assert validator.is_due(1700, validated_at=200)


def epochs_with(scores):
    return [
        Epoch(number, 0.5, number, 0.1, {}, None if score is None else ValidationScores(score, score))
        for number, score in enumerate(scores, 1)
    ]


def test_the_cool_down_starts_at_the_limit_though_no_validation_is_due():
    assert OpenBudget(MOST_STEPS // 2, inherited=False).after(epochs_with([0.1, None])).cooling


def test_a_warm_start_that_is_still_rising_out_of_its_dip_has_not_levelled_off():
    budget = FixedBudget(BudgetSettings(epochs=6), 100, inherited=True)
    assert budget.cut_short(epochs_with([0.8, 0.72, 0.74, 0.77, 0.79, 0.81]))
    assert not budget.cut_short(epochs_with([0.8, 0.8, 0.81, 0.8, 0.81, 0.815]))


def test_a_warm_start_with_a_new_class_waits_as_long_as_a_fresh_one(tmp_path):
    parts = marked_parts(tmp_path, 4)
    plan = make_plan(parts, (), TrainParams(batch_size=4, input_size=96, weights="champion", device="cpu"))
    save_network(plan.network("random"), plan, tmp_path / "weights", tmp_path / "plan")
    classes = plan.card.classes
    parent = Parent(tmp_path / "weights", classes, plan.recipe.strides, {name: [name] for name in classes})
    refined, extended = (
        next(loop.train(TrainingData(parts, parts, plan, parent, is_new), tmp_path / f"{is_new}.pt")).progress
        for is_new in (False, True)
    )
    assert refined > 3 * extended
