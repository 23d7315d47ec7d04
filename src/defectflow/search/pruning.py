"""Successive halving, judged where the trial runs. A worker needs no access to the study, only its rivals' scores."""

from collections.abc import Mapping, Sequence

import optuna

_ETA = 3
RUNGS = (_ETA**-2, _ETA**-1)
"""The shares of its schedule at which a trial must be in the best third to go on."""


def report(trial: optuna.Trial, rung: int, value: float) -> bool:
    """Whether the trial should stop."""
    trial.report(value, _ETA**rung)
    return trial.should_prune()


class Pruner:
    """`rivals` are the earlier trials' validation mAP50 at each rung that they reached."""

    def __init__(self, rivals: Sequence[Sequence[float]]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=_ETA)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        for scores in rivals:
            rival = study.ask()
            for rung, value in enumerate(scores):
                report(rival, rung, value)
        self._trial = study.ask()
        self.scores: list[float] = []
        self.pruned = False

    def should_stop(self, epoch: Mapping[str, float]) -> bool:
        for rung in range(len(self.scores), sum(mark <= epoch["progress"] < 1 for mark in RUNGS)):
            self.scores.append(epoch["val_map50"])
            if report(self._trial, rung, epoch["val_map50"]):
                self.pruned = True
                break
        return self.pruned
