"""Successive halving, decided where the trial runs. A worker needs the earlier trials' scores, and not the study."""

from collections.abc import Sequence

import optuna

from defectflow.training.epochs import Epoch

_ETA = 3
RUNGS = (_ETA**-2, _ETA**-1)
"""The shares of its budget at which a trial must be in the best third to go on."""


def report(trial: optuna.Trial, rung: int, value: float) -> bool:
    """Tell Optuna a trial's score at a rung, and return whether the trial should stop."""
    trial.report(value, _ETA**rung)
    return trial.should_prune()


class Pruner:
    """Stops a trial that lags behind. `earlier_scores` has each earlier trial's validation mAP50 at its rungs."""

    def __init__(self, earlier_scores: Sequence[Sequence[float]]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=_ETA)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        for scores in earlier_scores:
            earlier = study.ask()
            for rung, value in enumerate(scores):
                report(earlier, rung, value)
        self._trial = study.ask()
        self.scores: list[float] = []
        self.pruned = False

    def should_stop(self, epoch: Epoch) -> bool:
        """Score the trial at each rung that `epoch` has passed, and return whether it lags behind at one."""
        if epoch.validation is None:  # an epoch that passes a rung is always validated
            return False
        passed = sum(share <= epoch.progress < 1 for share in RUNGS)
        for rung in range(len(self.scores), passed):
            self.scores.append(epoch.validation.map50)
            if report(self._trial, rung, epoch.validation.map50):
                self.pruned = True
                break
        return self.pruned
