"""Fitting the `hough` recipe, by a search over its few parameters on training images."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import optuna

from defectflow.data.sizing import scaled_sides
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import predict_examples
from defectflow.models.papers.hough import CircleFinder, HoughParameters
from defectflow.runtime import Inspector
from defectflow.training.epochs import Epoch, ValidationScores
from defectflow.training.plan import TrainingData
from defectflow.training.validation import Validator, fitness, of_every_kind

_DRAWS_IN_EPOCH = 10
_USUAL_EPOCHS = 6
_MOST_IMAGES = 100  # on which a draw is scored
_FIRST_EDGES = (15.0, 45.0, 135.0)  # tried first, since most draws find nothing, and give the search no lead
_RADIUS_PERCENTILES = (2, 98)
_RADIUS_LEEWAY = 1.25  # the circle that shows may lie inside its box, or around it


@dataclass(frozen=True)
class CircleFit:
    """The best finder after an epoch of the search."""

    finder: CircleFinder
    epoch: Epoch


def fit_circles(training_data: TrainingData) -> Iterator[CircleFit]:
    """Search for the recipe's budget, and yield after each epoch of draws. Validation is shown, and has no say."""
    recipe = training_data.plan.recipe
    search = _Search(training_data)
    card = training_data.plan.training_card()
    validator = Validator(training_data.validation, card.input_size, pixels_per_step=1)
    epochs = recipe.epochs or (math.inf if recipe.minutes else _USUAL_EPOCHS)
    most_seconds = 60 * (recipe.minutes or math.inf)
    start = time.monotonic()
    number = 0
    progress = 0.0
    while progress < 1:
        number += 1
        finder = search.run_epoch(deadline=start + most_seconds)
        scores = validator.scores(Inspector(card, finder))
        seconds = time.monotonic() - start
        progress = min(max(number / epochs, seconds / most_seconds), 1.0)
        yield CircleFit(finder, Epoch(number, progress, seconds, learning_rate=0.0, losses={}, validation=scores))


class _Search:
    """Optuna's TPE, which maximises what chooses a network's best epoch. The radii follow from the boxes."""

    def __init__(self, training_data: TrainingData) -> None:
        training = training_data.training
        self._card = training_data.plan.training_card()
        self._sample = of_every_kind(training, _MOST_IMAGES)
        names = np.concatenate([example.classes for example in training])
        self._class_shares = np.array([np.mean(names == name) for name in self._card.classes], np.float32)
        radii = scaled_sides(training, self._card.input_size).mean(1) / 2
        small, large = np.percentile(radii, _RADIUS_PERCENTILES)
        self._least_radius = max(math.floor(small / _RADIUS_LEEWAY), 1)
        self._most_radius = math.ceil(large * _RADIUS_LEEWAY) + 1
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=training_data.plan.recipe.seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        for edge in _FIRST_EDGES:
            self._study.enqueue_trial({"blur": 1.5, "edge": edge, "votes": 12, "reach": 1.0})

    def run_epoch(self, deadline: float) -> CircleFinder:
        """Try at least one more draw, and none after the `deadline`. Returns the best finder so far."""
        for _ in range(_DRAWS_IN_EPOCH):
            self._study.optimize(self._score, n_trials=1)
            if time.monotonic() >= deadline:
                break
        return self._finder(self._study.best_trial)

    def _finder(self, trial: optuna.trial.BaseTrial) -> CircleFinder:
        parameters = HoughParameters(
            blur=trial.suggest_float("blur", 1, 4, log=True),
            edge=trial.suggest_float("edge", 5, 200, log=True),
            votes=trial.suggest_int("votes", 8, 60, log=True),
            least_radius=self._least_radius,
            most_radius=self._most_radius,
            reach=trial.suggest_float("reach", 1 / _RADIUS_LEEWAY, _RADIUS_LEEWAY),
        )
        return CircleFinder(parameters, self._class_shares)

    def _score(self, trial: optuna.Trial) -> float:
        predictions = predict_examples(Inspector(self._card, self._finder(trial)), self._sample)
        metrics = Metrics(predictions.evidence(self._sample, self._card.good_classes))
        return fitness(ValidationScores(metrics.map50 or 0.0, metrics.map50_95 or 0.0))
