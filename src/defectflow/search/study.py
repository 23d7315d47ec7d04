"""Which trial comes next, and what each gave. All of it is in a journal, so a killed search goes on where it was."""

import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from defectflow.config.search import SearchParams
from defectflow.config.train import NMS_SETTINGS
from defectflow.search import pruning
from defectflow.search.controller import PpoSampler
from defectflow.search.distributions import decode, distributions, encode, suggest

Settings = dict[str, Any]
"""Values of `train` settings, by their names without the section."""
_RANDOM_TRIALS = 5  # before TPE takes over
_MOST_ATTEMPTS = 3
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


class Proposal(NamedTuple):
    number: int
    settings: Settings
    hopeless: bool
    """It has been under way in too many searches that were killed, and may be what kills them."""


class _NoLock:
    """The project's run lock guards the journal. Optuna's own would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Search:
    def __init__(
        self, journal: Path, params: SearchParams, seed: int, current: Settings, champion: Settings | None
    ) -> None:
        """Trial 0 has the `current` settings, and trial 1 the `champion`'s if they differ."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._params, self._space = params, {k: v for k, v in params.dimensions.items() if k not in NMS_SETTINGS}
        self._distributions = distributions(self._space)
        whole_lines = journal.read_bytes().rfind(b"\n") + 1 if journal.exists() else 0
        with journal.open("ab") as file:
            file.truncate(whole_lines)  # a full disk can leave half a line
        storage = JournalStorage(JournalFileBackend(str(journal), _NoLock()))  # type: ignore[arg-type]
        self._study = optuna.create_study(
            storage=storage,
            pruner=optuna.pruners.NopPruner(),
            study_name="search",
            direction="maximize",
            load_if_exists=True,
        )
        self._study.sampler = self._sampler(seed)
        self._started = time.monotonic() - self._study.user_attrs.get("seconds", 0)

        changes = {key: value for key, value in (champion or {}).items() if value != current[key]}
        if champion and "recipe" in changes:  # that recipe's row would overrule the values that the two share
            changes = champion
        starts = [("current", {}), ("champion", changes)][: 1 + bool(changes)]
        for origin, own in starts[len(self._study.trials) :]:
            settings = {key: current[key] for key in self._space} | own
            self._study.enqueue_trial(encode(settings, self._space), {"origin": origin, "settings": settings})
        identity = storage.get_study_id_from_name("search")
        self._interrupted = [
            optuna.Trial(self._study, storage.get_trial_id_from_study_id_trial_number(identity, trial.number))
            for trial in self._study.get_trials(False, [TrialState.RUNNING])
        ]
        self._running: dict[int, optuna.Trial] = {}

    def ask(self) -> Proposal | None:
        """None once the budget is spent."""
        if not self._interrupted and self._spent():
            return None
        trial = self._interrupted.pop(0) if self._interrupted else self._study.ask()
        given = trial.user_attrs.get("settings")
        for name in self._distributions if given is None else encode(given, self._space):
            suggest(trial, name, self._distributions[name])
        trial.set_user_attr("settings", settings := decode(trial.params, self._space) if given is None else given)
        trial.set_user_attr("attempts", attempts := trial.user_attrs.get("attempts", 0) + 1)
        self._running[trial.number] = trial
        return Proposal(trial.number, settings, attempts > _MOST_ATTEMPTS)

    def tell(self, number: int, result: Mapping[str, Any]) -> None:
        """`result` has a `state`. Unless that is failed, it has a `value`, its `rungs` and whether it is `too_slow`."""
        trial = self._running.pop(number)
        trial.set_user_attr("result", result)
        with warnings.catch_warnings(action="ignore"):
            for rung, value in enumerate(result.get("rungs", ())):
                pruning.report(trial, rung, value)
            trial.set_constraint("latency", float(result.get("too_slow", False)))
        self._study.set_user_attr("seconds", time.monotonic() - self._started)
        state = next(state for state, name in _STATES.items() if name == result["state"])
        self._study.tell(trial, result["value"] if state == TrialState.COMPLETE else None, state)

    def trials(self) -> list[dict[str, Any]]:
        """The finished ones: each result with its `number`, `origin` and `settings`."""
        return [_record(trial) for trial in self._study.get_trials(False, list(_STATES))]

    def best(self) -> dict[str, Any] | None:
        """Of equals, the earliest, so that the current settings give way only to better ones."""
        fit = (trial for trial in self.trials() if trial["state"] == "complete" and not trial["too_slow"])
        return max(fit, key=lambda trial: trial["value"], default=None)

    def rivals(self) -> list[list[float]] | None:
        """For a `Pruner`. A trial that is too slow to win stops no other."""
        scores = [trial["rungs"] for trial in self.trials() if trial.get("rungs") and not trial["too_slow"]]
        return scores if self._params.pruning else None

    def importances(self) -> dict[str, float]:
        """Largest first. Few trials are complete, so those at the first rung are compared where there are any."""
        whole = [trial for trial in self._study.get_trials(False, list(_STATES)) if trial.value is not None]
        whole = [trial for trial in whole if trial.params.keys() == self._distributions.keys()]
        early = all(trial.intermediate_values for trial in whole)
        study = optuna.create_study(direction="maximize")
        for trial in whole:
            value = trial.intermediate_values[1] if early else trial.value
            study.add_trial(optuna.create_trial(params=trial.params, distributions=trial.distributions, value=value))
        if len({trial.value for trial in study.trials}) < 2 or not self._distributions:
            return {}
        with warnings.catch_warnings(action="ignore"):
            return {name: float(share) for name, share in optuna.importance.get_param_importances(study).items()}

    def _spent(self) -> bool:
        begun = sum(trial.state != TrialState.WAITING for trial in self._study.get_trials(False))
        minutes = (time.monotonic() - self._started) / 60
        late = begun > 0 and self._params.minutes is not None and minutes >= self._params.minutes
        return late or begun >= self._params.most_trials or (begun > 0 and not self._distributions)

    def _sampler(self, seed: int) -> BaseSampler:
        if self._params.sampler == "ppo" and self._distributions:
            return PpoSampler(self._distributions, seed)
        # With its first seed again, a resumed sampler would draw its first trials again.
        seed = (seed * 7919 + len(self._study.trials)) % 2**32
        if self._params.sampler == "random":
            return RandomSampler(seed)
        return TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)


def _record(trial: FrozenTrial) -> dict[str, Any]:
    notes: dict[str, Any] = trial.user_attrs
    own = {"number": trial.number, "origin": notes.get("origin", "drawn"), "settings": notes["settings"]}
    return own | dict(notes["result"])


def as_overrides(settings: Settings) -> dict[str, Any]:
    return {f"train.{key}": value for key, value in settings.items()}
