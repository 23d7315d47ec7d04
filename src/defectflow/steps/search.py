"""The steps of a search: handing out trials, recording their outcomes, and naming the winner."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace

from defectflow.config.loading import flatten
from defectflow.errors import InputError, ServiceError
from defectflow.files import staged, write_atomically
from defectflow.project import Project, digest, servers
from defectflow.report import search as report
from defectflow.results.research import SearchResult, TrialResult
from defectflow.search.outcomes import Complete, Failed, Pruned
from defectflow.search.study import FinishedTrial, Study
from defectflow.steps.job import Job, progress
from defectflow.steps.train import training_digest
from defectflow.steps.trial_settings import adoptable, as_overrides, champion_settings, with_settings, yaml_lines
from defectflow.steps.trials import SearchRules, TrialReport, TrialSpec, start_trial
from defectflow.stores.tracking import Run
from defectflow.training.plan import TrainingData

_KEY_PREFIX = "trial-"
_LONGEST_ERROR = 1000


def search_job(job: Job) -> Job:
    """Make the job in which a search keeps its journal.

    Its folder is named after all that the trials depend on, and is kept until another search starts.
    """
    project = job.project
    name = digest(
        training_digest(project, TrainingData.of(job.dataset, project.params.train)),
        project.params.train.model_dump(exclude={"weights", "device", "processes", "int8"}),
        project.params.search.model_dump(mode="json"),
        _latency_limit(project),
        project.params.model.name,
        servers(),
    )
    own = replace(job, folder=project.state / "jobs" / "search" / name)
    with staged(own.folder / "dataset.json") as draft:
        shutil.copyfile(job.folder / "dataset.json", draft)
    own.abandon_others()
    return own


class Search:
    """A search whose trials are child runs of one MLflow run. It goes on from its job's journal."""

    def __init__(self, job: Job, parent: Run) -> None:
        self._job = job
        self._parent = parent
        params = job.project.params
        parent.log_params(flatten(params) | {"search.space": params.search.dimensions})
        current = params.train.model_dump(mode="json")
        champion = champion_settings(job.project)
        self._study = Study(job.folder / "journal", params.search, params.train.seed, current, champion)

    def next_trial(self) -> TrialSpec | None:
        """Start the next trial that can run, or return None once no more may start."""
        for proposal in iter(self._study.ask, None):
            key = f"{_KEY_PREFIX}{proposal.number}"
            try:
                if proposal.given_up:
                    raise InputError("The search was killed each time that it ran this trial.")
                project = with_settings(self._job.project, proposal.settings)
            except InputError as error:
                self._fail(proposal.number, self._job.tracked_run(key, key, self._parent), error)
                continue
            return start_trial(replace(self._job, project=project), self._parent, key, key, self._rules())
        return None

    def record(self, spec: TrialSpec, get_report: Callable[[], TrialReport]) -> None:
        """Record a trial's outcome. One that crashes has failed, and the rest go on, unless a service is the cause."""
        number = int(spec.key.removeprefix(_KEY_PREFIX))
        try:
            outcome = get_report().outcome
        except (ServiceError, OSError):
            raise
        except Exception as error:
            self._fail(number, Run(self._job.project, spec.run_id), error)
        else:
            self._study.tell(number, spec.run_id, outcome)
            progress.info(f"Trial {number}: {outcome.state} at validation mAP50 {outcome.map50:.3f}.")

    def summarise(self) -> SearchResult:
        """Name the winner, and write the search's page."""
        project = self._job.project
        trials = [_result(trial) for trial in self._study.trials()]
        if all(trial.state == "failed" for trial in trials):
            raise InputError(f"Every trial failed. The first: {trials[0].error}")
        winner = None
        lines = ""
        if best := self._study.best():
            tuned = best.outcome.tuned.settings if best.outcome.tuned else {}
            settings = adoptable(project, best.settings | tuned)
            winner = _result(replace(best, settings=settings))
            lines = yaml_lines(project, settings)
            self._parent.log_metrics({"best_map50": best.outcome.map50, "best_trial": best.number})
        path = project.state / "reports" / f"search-{self._parent.id[:8]}.html"
        result = SearchResult(self._job.dataset_hash, self._parent.id, trials, winner, lines, str(path))
        page = report.page(result, self._study.importances())
        write_atomically(path, page)
        self._parent.log_text(page, "search.html")
        return result

    def _rules(self) -> SearchRules:
        params = self._job.project.params.search
        best = self._study.best()
        return SearchRules(
            share=params.share,
            earlier_scores=self._study.rung_scores() if params.pruning else None,
            best_map50=best.outcome.map50 if best else -math.inf,
            max_latency_ms=_latency_limit(self._job.project) or math.inf,
        )

    def _fail(self, number: int, run: Run, error: Exception) -> None:
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        outcome = Failed(message[:_LONGEST_ERROR])
        run.log_tags({"state": outcome.state, "error": outcome.error})
        run.set_status("FAILED")
        self._study.tell(number, run.id, outcome)
        progress.info(f"Trial {number} failed. {message:.300}")


def with_winner(job: Job, found: SearchResult) -> Job:
    """Return the job with the settings that won the search. It is an error if none did."""
    if not found.best:
        raise InputError(f"{report.conclusion(found)} The trials are in {found.report}")
    return replace(job, project=job.project.changed(found.best.params))


def _latency_limit(project: Project) -> float | None:
    return project.params.search.max_latency_ms or project.params.gate.max_latency_ms


def _result(trial: FinishedTrial) -> TrialResult:
    outcome = trial.outcome
    known = TrialResult(
        params=as_overrides(trial.settings),
        number=trial.number,
        state=outcome.state,
        origin=trial.origin,
        run_id=trial.run_id,
    )
    match outcome:
        case Failed():
            return replace(known, error=outcome.error)
        case Pruned():
            return replace(known, value=outcome.map50, seconds=outcome.seconds, too_slow=False)
        case Complete():
            return replace(
                known,
                value=outcome.map50,
                seconds=outcome.seconds,
                latency_ms=outcome.latency_ms,
                too_slow=outcome.too_slow,
                tuned_value=outcome.tuned.map50 if outcome.tuned else None,
            )
