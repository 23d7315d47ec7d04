"""The steps of an ablation: each recipe and seed is a trial. Results are kept, so an interrupted one goes on."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from defectflow.files import write_atomically
from defectflow.project import digest
from defectflow.report import ablation as report
from defectflow.results import from_json
from defectflow.results.research import AblationResult, AblationRow, SeedStatistics
from defectflow.steps.job import Job
from defectflow.steps.trials import COUNTED_FROM_SCORE, TrialDetails, TrialReport, TrialSpec, start_trial
from defectflow.stores.tracking import Run


class Ablation:
    """An ablation whose trials are child runs of one MLflow run. Each of `recipes` may carry changes of its own."""

    def __init__(self, job: Job, parent: Run, recipes: Sequence[str], seeds: int) -> None:
        self._job = job
        self._parent = parent
        self._trials = {digest(recipe, offset): (recipe, offset) for offset in range(seeds) for recipe in recipes}
        self._waiting = [key for key in self._trials if not self._details_file(key).exists()]

    def next_trial(self) -> TrialSpec | None:
        """Start the next trial, or return None once all have started."""
        if not self._waiting:
            return None
        key = self._waiting.pop(0)
        recipe, offset = self._trials[key]
        project = self._job.project.with_recipe(recipe)
        seed = project.params.train.seed + offset
        job = replace(self._job, project=project.changed({"train.seed": seed}))
        return start_trial(job, self._parent, f"{recipe}-seed{seed}", key)

    def record(self, spec: TrialSpec, get_report: Callable[[], TrialReport]) -> None:
        """Keep a trial's details. A trial that crashes ends the ablation."""
        write_atomically(self._details_file(spec.key), json.dumps(asdict(get_report().details)))

    def summarise(self) -> AblationResult:
        """Make a row for each recipe, and write the ablation's page and spreadsheet."""
        trials = [(recipe, self._load(key)) for key, (recipe, _) in self._trials.items()]
        by_recipe: dict[str, list[TrialDetails]] = {}
        for recipe, trial in trials:
            by_recipe.setdefault(recipe, []).append(trial)
        rows = [_row(recipe, own) for recipe, own in by_recipe.items()]
        histories = [(recipe, [epoch.figures() for epoch in trial.epochs]) for recipe, trial in trials]
        page = self._write("html", report.page(rows, histories, self._job.dataset_hash, COUNTED_FROM_SCORE))
        table = self._write("csv", report.spreadsheet(rows))
        return AblationResult(self._job.dataset_hash, self._parent.id, str(page), str(table), rows)

    def _details_file(self, key: str) -> Path:
        return self._job.folder / f"{key}.json"

    def _load(self, key: str) -> TrialDetails:
        return from_json(TrialDetails, json.loads(self._details_file(key).read_bytes()))

    def _write(self, suffix: str, text: str) -> Path:
        path = self._job.project.state / "reports" / f"ablation-{self._parent.id[:8]}.{suffix}"
        write_atomically(path, text)
        self._parent.log_text(text, f"ablation.{suffix}")
        return path


def _row(recipe: str, trials: Sequence[TrialDetails]) -> AblationRow:
    figures = {key: _statistics(trial.figures[key] for trial in trials) for key in trials[0].figures}
    return AblationRow(recipe, len(trials), trials[0].start, figures)


def _statistics(values: Iterable[float | None]) -> SeedStatistics:
    measured = [value for value in values if value is not None and not math.isnan(value)]
    return SeedStatistics(
        mean=statistics.fmean(measured) if measured else None,
        spread=statistics.stdev(measured) if len(measured) > 1 else None,
    )
