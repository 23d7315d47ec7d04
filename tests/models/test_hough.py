from dataclasses import replace

import cv2
import numpy as np
import pytest

from defectflow.config.effects import ignored
from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.models.papers.hough import CircleFinder, HoughParameters
from defectflow.project import Project
from defectflow.search.circles import fit_circles
from defectflow.training.plan import TrainingData, make_plan
from tests.making import part, write

PARAMETERS = HoughParameters(blur=1.5, edge=60, votes=15, least_radius=8, most_radius=24, reach=1)


def disc(x, y, radius, level=200):
    return cv2.circle(np.full((96, 96, 3), 100, np.uint8), (x, y), radius, (level,) * 3, -1, cv2.LINE_AA)


def discs(root, level, count=6):
    root.mkdir()
    parts = []
    for index in range(count):
        x, y, radius = 25 + 7 * index, 70 - 6 * index, 12 + index
        write(root / f"{index}.png", disc(x, y, radius, level))
        box = ("spot", x - radius, y - radius, x + radius + 1, y + radius + 1)
        parts.append(part([box], f"g{index}", root=root, file=f"{index}.png", size=(96, 96)))
    return parts


def fitted(training, validation, **settings):
    plan = make_plan(training, (), TrainParams(recipe="hough", input_size=96, **settings))
    return list(fit_circles(TrainingData(training, validation, plan)))


def test_a_circle_becomes_its_box_and_a_blank_image_has_none():
    finder = CircleFinder(PARAMETERS, np.array([0.75, 0.25], np.float32))
    boxes, scores = finder(disc(40, 50, 16)[None])
    assert boxes.tolist()[0] == [pytest.approx([24, 34, 57, 67], abs=2)]
    assert 0.25 < scores.sum() < 1 and scores[0, 0, 0] == pytest.approx(3 * scores[0, 0, 1])
    boxes, scores = finder(disc(40, 50, 16, level=100)[None])
    assert boxes.shape == (1, 0, 4) and scores.shape == (1, 0, 2)


def test_the_search_finds_discs_too_faint_for_usual_thresholds_and_never_looks_at_validation(tmp_path):
    faint = discs(tmp_path / "faint", level=112)
    assert not CircleFinder(PARAMETERS, np.ones(1, np.float32))(disc(40, 50, 16, level=112)[None])[0].size
    first, last = fitted(faint, faint, epochs=2)
    assert [first.epoch.progress, last.epoch.progress] == [0.5, 1] and last.epoch.validation.map50 == 1
    mislabelled = [replace(each, boxes=each.boxes[:, [1, 0, 3, 2]] / 4) for each in faint]
    other = fitted(faint, mislabelled, epochs=2)[-1]
    assert other.finder.parameters == last.finder.parameters and other.epoch.validation.map50 == 0


def test_a_time_budget_ends_the_search_within_an_epoch(tmp_path):
    parts = discs(tmp_path / "a", level=200, count=2)
    (only,) = fitted(parts, parts, epochs=50, minutes=1e-9)
    assert only.epoch.progress == 1 and only.finder.parameters.edge == 15, "that of the first draw"


def test_it_neither_ships_nor_takes_a_networks_settings(tmp_path):
    with pytest.raises(InputError, match="hough is a baseline"):
        Project.of(tmp_path, {"train.recipe": "hough"}).require_shippable()
    causes = ignored(TrainParams(recipe="hough", width=0.5, box_loss="giou", epochs=3, input_size=320))
    assert causes == dict.fromkeys(["width", "box_loss"], "hough has no network")
