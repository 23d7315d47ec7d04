import math

import numpy as np
import pytest

from defectflow.config.train import TrainParams
from defectflow.config.train_groups import BudgetSettings
from defectflow.training import budget, loop
from defectflow.training.budget import MOST_STEPS, FixedBudget, OpenBudget
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.plan import TrainingData, make_plan
from tests.making import marked_parts

STEPS = 20  # in an epoch


def history(score, budget):
    """Follow a budget through a training whose validation mAP50 is `score` of the steps."""
    epochs = []
    validated = 0
    while not epochs or epochs[-1].progress < 1:
        steps = STEPS * (len(epochs) + 1)
        position = budget.position(steps, 0)
        due = steps >= 1.4 * validated or position.spent >= 1
        validated = steps if due else validated
        scores = ValidationScores(score(steps), 0.6 * score(steps)) if due else None
        epochs.append(Epoch(len(epochs) + 1, position.spent, steps, 1 - position.on_curve, {}, scores))
        budget = budget.after(epochs)
    return epochs, budget.cut_short(epochs)


@pytest.mark.parametrize("seed", range(12))
def test_an_open_budget_ends_cooled_and_near_what_three_times_as_long_gives(seed):
    random = np.random.default_rng(seed)
    ceiling = random.uniform(0.3, 1)
    pace = math.exp(random.uniform(math.log(20), math.log(1500)))
    silence = random.uniform(0, 2000) * (seed % 2)

    def score(steps):
        return ceiling * (1 - math.exp(-max(steps - silence, 0) / pace))

    epochs, cut_short = history(score, OpenBudget(STEPS, inherited=False))
    steps = STEPS * len(epochs)
    assert score(3 * steps) - score(steps) < 0.02 and not cut_short
    assert epochs[-1].learning_rate == pytest.approx(0) and epochs[len(epochs) // 2].learning_rate == pytest.approx(0.7)


def test_easy_data_stops_soon_and_a_score_of_nothing_or_no_number_stops_too():
    lengths = [STEPS * len(history(lambda _, s=s: s, OpenBudget(STEPS, False))[0]) for s in (1.0, 0.0, math.nan)]
    assert lengths[0] < 600 and 3000 < lengths[1] == lengths[2] < 8000


def test_more_time_is_said_to_help_only_while_the_score_still_rises():
    def rising(steps):
        return math.log2(steps) / 16

    epochs, cut_short = history(rising, OpenBudget(STEPS, False))
    assert cut_short and MOST_STEPS < STEPS * len(epochs) < 2.2 * MOST_STEPS
    fixed = FixedBudget(BudgetSettings(epochs=50), STEPS)
    assert [history(score, fixed)[1] for score in (rising, lambda steps: min(steps / 100, 0.8))] == [True, False]


def test_an_open_ended_training_resumes_within_its_cool_down(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MOST_STEPS", 6)
    parts = marked_parts(tmp_path)
    plan = make_plan(parts, (), TrainParams(batch_size=4, input_size=96, weights="random", device="cpu"))
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
    data = TrainingData(parts, parts, plan)
    whole = list(loop.train(data, tmp_path / "a.pt"))
    next(epoch for epoch in loop.train(data, tmp_path / "b.pt") if epoch.number == len(whole) - 1)
    resumed = list(loop.train(data, tmp_path / "b.pt"))
    assert [epoch.losses for epoch in resumed] == [epoch.losses for epoch in whole]
    assert whole[-2].progress > 2 / 3 and whole[-2].seconds_left > whole[-1].seconds_left == 0
