"""Which trial comes next, and what each gave. All of it is in a journal, so a killed search goes on where it was."""

import time
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from defectflow.config.search import SearchParams
from defectflow.config.space import Settings
from defectflow.config.train import NMS_SETTINGS
from defectflow.results import from_json
from defectflow.results.research import TrialOrigin
from defectflow.search import pruning
from defectflow.search.controller import PpoSampler
from defectflow.search.distributions import decode, distributions, encode, suggest
from defectflow.search.outcomes import Complete, Failed, Outcome, Pruned

_NAME = "search"
_RANDOM_TRIALS = 5  # before TPE takes over
_MOST_ATTEMPTS = 3
_STATES = {Complete: TrialState.COMPLETE, Pruned: TrialState.PRUNED, Failed: TrialState.FAIL}
_OUTCOMES: dict[str, type[Outcome]] = {"complete": Complete, "pruned": Pruned, "failed": Failed}


@dataclass(frozen=True)
class Proposal:
    """The settings that a study wants tried next."""

    number: int
    settings: Settings
    given_up: bool
    """It has been under way in too many searches that were killed, and may be what kills them."""


@dataclass(frozen=True)
class FinishedTrial:
    """A trial whose outcome is in the journal."""

    number: int
    origin: TrialOrigin
    settings: Settings
    run_id: str
    outcome: Outcome


@dataclass(frozen=True)
class BestTrial(FinishedTrial):
    """The complete trial with the highest mAP50 among those that keep the latency limit."""

    outcome: Complete


class Study:
    """An Optuna study, kept in a journal file.

    Trial 0 has the `current` settings, and trial 1 the `champion`'s if they differ. The sampler draws the rest.
    """

    def __init__(
        self, journal: Path, params: SearchParams, seed: int, current: Settings, champion: Settings | None
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._params = params
        self._space = {key: values for key, values in params.dimensions.items() if key not in NMS_SETTINGS}
        self._distributions = distributions(self._space)
        storage = _open_journal(journal)
        self._study = optuna.create_study(
            storage=storage,
            pruner=optuna.pruners.NopPruner(),
            study_name=_NAME,
            direction="maximize",
            load_if_exists=True,
        )
        self._study.sampler = self._sampler(seed)
        self._started = time.monotonic() - self._study.user_attrs.get("seconds", 0)
        self._enqueue_first_trials(current, champion or {})
        study_id = storage.get_study_id_from_name(_NAME)
        self._interrupted = [
            optuna.Trial(self._study, storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))
            for trial in self._study.get_trials(False, [TrialState.RUNNING])
        ]
        self._running: dict[int, optuna.Trial] = {}

    def ask(self) -> Proposal | None:
        """Propose an interrupted trial again, or else a new one. Returns None once no more may start."""
        if not self._interrupted and self._is_over():
            return None
        trial = self._interrupted.pop(0) if self._interrupted else self._study.ask()
        given = trial.user_attrs.get("settings")
        for name in self._distributions if given is None else encode(given, self._space):
            suggest(trial, name, self._distributions[name])
        settings = decode(trial.params, self._space) if given is None else given
        attempts = trial.user_attrs.get("attempts", 0) + 1
        trial.set_user_attr("settings", settings)
        trial.set_user_attr("attempts", attempts)
        self._running[trial.number] = trial
        return Proposal(trial.number, settings, given_up=attempts > _MOST_ATTEMPTS)

    def tell(self, number: int, run_id: str, outcome: Outcome) -> None:
        """Record how a proposed trial ended, with the id of its MLflow run."""
        trial = self._running.pop(number)
        trial.set_user_attr("run_id", run_id)
        trial.set_user_attr("outcome", asdict(outcome))
        with warnings.catch_warnings(action="ignore"):
            for rung, score in enumerate(_rung_scores(outcome)):
                pruning.report(trial, rung, score)
            trial.set_constraint("latency", float(_is_too_slow(outcome)))
        self._study.set_user_attr("seconds", time.monotonic() - self._started)
        self._study.tell(trial, outcome.map50 if isinstance(outcome, Complete) else None, _STATES[type(outcome)])

    def trials(self) -> list[FinishedTrial]:
        """Return the finished trials, in the order of their numbers."""
        return [_read(trial) for trial in self._finished()]

    def best(self) -> BestTrial | None:
        """Return the best trial so far. Of equals it is the earliest, so the current settings win a tie."""
        eligible = (
            BestTrial(trial.number, trial.origin, trial.settings, trial.run_id, trial.outcome)
            for trial in self.trials()
            if isinstance(trial.outcome, Complete) and not trial.outcome.too_slow
        )
        return max(eligible, key=lambda trial: trial.outcome.map50, default=None)

    def rung_scores(self) -> list[list[float]]:
        """Return the scores that a `Pruner` holds a new trial against. A trial too slow to win stops no other."""
        scores = (_rung_scores(trial.outcome) for trial in self.trials() if not _is_too_slow(trial.outcome))
        return [own for own in scores if own]

    def importances(self) -> dict[str, float]:
        """Return each searched setting's share of the importance, largest first.

        Few trials are complete, so their scores at the first rung are compared where all of them have one.
        """
        scored = [trial for trial in self._finished() if trial.value is not None]
        in_space = [trial for trial in scored if trial.params.keys() == self._distributions.keys()]
        at_first_rung = all(trial.intermediate_values for trial in in_space)
        study = optuna.create_study(direction="maximize")
        for trial in in_space:
            value = trial.intermediate_values[1] if at_first_rung else trial.value
            study.add_trial(optuna.create_trial(params=trial.params, distributions=trial.distributions, value=value))
        if len({trial.value for trial in study.trials}) < 2 or not self._distributions:
            return {}
        with warnings.catch_warnings(action="ignore"):
            return {name: float(share) for name, share in optuna.importance.get_param_importances(study).items()}

    def _finished(self) -> list[FrozenTrial]:
        return self._study.get_trials(False, list(_STATES.values()))

    def _enqueue_first_trials(self, current: Settings, champion: Settings) -> None:
        changes = {key: value for key, value in champion.items() if value != current[key]}
        if "recipe" in changes:  # that recipe's row would overrule the values that the two share
            changes = champion
        searched = {key: current[key] for key in self._space}
        first = [("current", searched)]
        if changes:
            first.append(("champion", searched | changes))
        for origin, settings in first[len(self._study.trials) :]:
            self._study.enqueue_trial(encode(settings, self._space), {"origin": origin, "settings": settings})

    def _is_over(self) -> bool:
        begun = sum(trial.state != TrialState.WAITING for trial in self._study.get_trials(False))
        if not begun:
            return False
        minutes = (time.monotonic() - self._started) / 60
        out_of_time = self._params.minutes is not None and minutes >= self._params.minutes
        return out_of_time or begun >= self._params.most_trials or not self._distributions

    def _sampler(self, seed: int) -> BaseSampler:
        if self._params.sampler == "ppo" and self._distributions:
            return PpoSampler(self._distributions, seed)
        # With its first seed again, a resumed sampler would draw its first trials again.
        seed = (seed * 7919 + len(self._study.trials)) % 2**32
        if self._params.sampler == "random":
            return RandomSampler(seed)
        return TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)


class _NoLock:
    """The project's run lock guards the journal. Optuna's own would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _open_journal(path: Path) -> JournalStorage:
    whole_lines = path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0
    with path.open("ab") as file:
        file.truncate(whole_lines)  # a full disk can leave half a line
    return JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]


def _read(trial: FrozenTrial) -> FinishedTrial:
    stored = trial.user_attrs
    outcome = from_json(_OUTCOMES[stored["outcome"]["state"]], stored["outcome"])
    return FinishedTrial(trial.number, stored.get("origin", "drawn"), stored["settings"], stored["run_id"], outcome)


def _rung_scores(outcome: Outcome) -> list[float]:
    return [] if isinstance(outcome, Failed) else outcome.rung_scores


def _is_too_slow(outcome: Outcome) -> bool:
    return isinstance(outcome, Complete) and outcome.too_slow
