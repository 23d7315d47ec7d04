"""The steps of a search: handing out trials, taking their results, and naming the winner."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from defectflow.config.effects import ignored, without_effect
from defectflow.config.loading import as_yaml, flatten
from defectflow.config.train import TrainParams
from defectflow.errors import InputError, ServiceError
from defectflow.files import staged, write_atomically
from defectflow.project import Project, digest, servers
from defectflow.report import search as report
from defectflow.search.study import Search, Settings, as_overrides
from defectflow.steps import trials
from defectflow.steps.job import Job, progress
from defectflow.steps.train import training_digest
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from defectflow.training.plan import TrainingData

# A trial takes these from the current settings, even if it is the champion's.
_NOT_INHERITED = ("epochs", "minutes", "seed", "weights", "device", "int8", "class_agnostic")


def search_job(job: Job) -> Job:
    """Its folder is named after all that the trials depend on, and is kept until another search starts."""
    project = job.project
    learned = training_digest(project, TrainingData.of(job.dataset, project.params.train))
    where = project.params.model.name, servers()
    start = project.params.train.model_dump(exclude={"weights", "device", "int8"})
    name = digest(learned, start, project.params.search.model_dump(mode="json"), _latency_limit(project), where)
    own = replace(job, folder=project.state / "jobs" / "search" / name)
    with staged(own.folder / "dataset.json") as draft:
        shutil.copyfile(job.folder / "dataset.json", draft)
    own.abandon_others()
    return own


class Searching:
    def __init__(self, job: Job, parent: Run) -> None:
        self._job, self._parent, params = job, parent, job.project.params
        parent.log_params(flatten(params) | {"search.space": params.search.dimensions})
        current = params.train.model_dump(mode="json")
        self._search = Search(job.folder / "journal", params.search, params.train.seed, current, _champion(job.project))

    def next_order(self) -> trials.TrialSpec | None:
        while proposal := self._search.ask():
            key, best = f"trial-{proposal.number}", self._search.best()
            try:
                if proposal.hopeless:
                    raise InputError("The search was killed each time that it ran this trial.")
                project = self._shortened(_with(self._job.project, proposal.settings))
            except InputError as error:
                self._fail(proposal.number, self._job.tracked_run(key, key, self._parent), error)
                continue
            terms = {"rivals": self._search.rivals(), "to_beat": best["value"] if best else -1}
            job, limit = replace(self._job, project=project), _latency_limit(project) or math.inf
            return trials.order(job, self._parent, key, key, max_latency_ms=limit, **terms)
        return None

    def take(self, order: trials.TrialSpec, result: Callable[[], dict[str, Any]]) -> None:
        """A trial that crashes has failed, and the rest go on. A service that fails would fail them all."""
        number = int(order.key.removeprefix("trial-"))
        try:
            record = {key: value for key, value in result().items() if key not in ("epochs", "figures", "start")}
        except (ServiceError, OSError):
            raise
        except Exception as error:
            self._fail(number, Run(self._job.project, order.run_id), error)
        else:
            self._search.tell(number, record | {"run_id": order.run_id})
            progress.info(f"Trial {number}: {record['state']} at validation mAP50 {record['value']:.3f}.")

    def summarise(self) -> dict[str, Any]:
        found, best, project = list(map(_public, self._search.trials())), self._search.best(), self._job.project
        if all(trial["state"] == "failed" for trial in found):
            raise InputError(f"Every trial failed. The first: {found[0]['error']}")
        result: dict[str, Any] = {
            "dataset": self._job.dataset_hash,
            "run_id": self._parent.id,
            "trials": found,
            "best": None,
            "lines": "",
        }
        if best:
            best |= {"settings": _adoptable(project, best["settings"] | best.get("tuned", {}))}
            result |= {"best": _public(best), "lines": _lines(project, best["settings"])}
            self._parent.log_metrics({"best_map50": best["value"], "best_trial": best["number"]})
        page = report.page(result, self._search.importances())
        write_atomically(path := project.state / "reports" / f"search-{self._parent.id[:8]}.html", page)
        self._parent.log_text(page, "search.html")
        return result | {"report": str(path)}

    def _shortened(self, project: Project) -> Project:
        """With the trial's share of the schedule that its settings would get in full."""
        full, share = (
            TrainingData.of(self._job.dataset, project.params.train).plan.recipe,
            project.params.search.share,
        )
        epochs = full.epochs and math.ceil(full.epochs * share)
        return project.changed({"train.epochs": epochs, "train.minutes": full.minutes and full.minutes * share})

    def _fail(self, number: int, run: Run, error: Exception) -> None:
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        run.log_tags({"state": "failed", "error": message[:1000]})
        run.set_status("FAILED")
        self._search.tell(number, {"state": "failed", "error": message[:1000], "run_id": run.id})
        progress.info(f"Trial {number} failed. {message:.300}")


def with_winner(job: Job, found: dict[str, Any]) -> Job:
    if not found["best"]:
        raise InputError(f"{report.conclusion(found)} The trials are in {found['report']}")
    return replace(job, project=job.project.changed(found["best"]["params"]))


def _with(project: Project, settings: Settings) -> Project:
    changed = project.changed(as_overrides(settings))
    if changed.params.train.class_agnostic != project.params.train.class_agnostic:
        raise InputError("Its recipe changes train.class_agnostic, so its mAP cannot be compared with the others'.")
    return changed


def _champion(project: Project) -> Settings | None:
    champion = next((v for v in Registry(project).versions() if "champion" in v["aliases"]), {})
    stored = {key.removeprefix("train."): v for key, v in champion.get("settings", {}).items() if key[:6] == "train."}
    if stored.get("class_agnostic") != project.params.train.class_agnostic:
        return None
    known = {key: value for key, value in stored.items() if key in TrainParams.model_fields}
    inherited = {key: value for key, value in known.items() if key not in _NOT_INHERITED}
    idle = without_effect(project.params.train.model_copy(update=inherited))
    return {key: value for key, value in inherited.items() if key not in idle}


def _adoptable(project: Project, settings: Settings) -> Settings:
    """A trial's settings in a form that `run` accepts: none without effect, and the user's own such ones unset."""
    idle = without_effect(_with(project, settings).params.train)
    effective = {key: value for key, value in settings.items() if key not in idle}
    return effective | dict.fromkeys(ignored(_with(project, effective).params.train))


def _latency_limit(project: Project) -> float | None:
    return project.params.search.max_latency_ms or project.params.gate.max_latency_ms


def _public(trial: dict[str, Any]) -> dict[str, Any]:
    shown = (
        "number",
        "state",
        "value",
        "origin",
        "seconds",
        "latency_ms",
        "too_slow",
        "tuned_value",
        "error",
        "run_id",
    )
    return {"params": as_overrides(trial["settings"]), **{key: trial.get(key) for key in shown}}


def _lines(project: Project, settings: Settings) -> str:
    """What must change in params.yaml to train the winner. In this form they may follow a `train:` section."""
    unchanged = _with(project, {"recipe": settings.get("recipe", project.params.train.recipe)}).params.train
    now = unchanged.model_dump(mode="json") | {"recipe": project.params.train.recipe}
    return "\n".join(f"train.{key}: {as_yaml(value)}" for key, value in settings.items() if value != now[key])
