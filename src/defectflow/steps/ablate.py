"""The steps of an ablation: each recipe and seed is a trial. Results are kept, so an interrupted one goes on."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path

from defectflow.evaluation.bootstrap import Estimate
from defectflow.evaluation.gains import gain, precisions
from defectflow.evaluation.predictions import Figures, Predictions
from defectflow.files import write_atomically
from defectflow.project import digest
from defectflow.report import ablation as report
from defectflow.results import from_json
from defectflow.results.research import AblationResult, AblationRow, FigureDifference, SeedStatistics
from defectflow.steps.job import Job
from defectflow.steps.trials import COUNTED_FROM_SCORE, TrialDetails, TrialReport, TrialSpec, start_trial
from defectflow.stores.tracking import Run


@dataclass(frozen=True)
class _FinishedTrial:
    details: TrialDetails
    precisions: dict[str, Estimate]
    class_agnostic: bool

    @property
    def figures(self) -> Figures:
        """The trial's own, and after them those by folder."""
        own = self.details.figures
        return own | {key: estimate.value for key, estimate in self.precisions.items() if key not in own}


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
        """Keep a trial's predictions, and then its details, which mark it as done. One that crashes ends it all."""
        trial = get_report()
        assert trial.predictions, "an ablation prunes no trial"
        trial.predictions.save(self._predictions_file(spec.key))
        write_atomically(self._details_file(spec.key), json.dumps(asdict(trial.details)))

    def summarise(self) -> AblationResult:
        """Make a row for each recipe, and write the ablation's page and spreadsheet."""
        trials = [(recipe, self._load(key)) for key, (recipe, _) in self._trials.items()]
        by_recipe: dict[str, list[_FinishedTrial]] = {}
        for recipe, trial in trials:
            by_recipe.setdefault(recipe, []).append(trial)
        rows = [_row(recipe, by_recipe) for recipe in by_recipe]
        histories = [(recipe, [epoch.figures() for epoch in trial.details.epochs]) for recipe, trial in trials]
        page = self._write("html", report.page(rows, histories, self._job.dataset_hash, COUNTED_FROM_SCORE))
        table = self._write("csv", report.spreadsheet(rows))
        return AblationResult(self._job.dataset_hash, self._parent.id, str(page), str(table), rows)

    def _details_file(self, key: str) -> Path:
        return self._job.folder / f"{key}.json"

    def _predictions_file(self, key: str) -> Path:
        return self._job.folder / f"{key}.npz"

    def _load(self, key: str) -> _FinishedTrial:
        details = from_json(TrialDetails, json.loads(self._details_file(key).read_bytes()))
        predictions = Predictions.load(self._predictions_file(key))
        dataset = self._job.dataset
        validation = dataset.split("val")
        evidence = predictions.evidence(validation, dataset.good_classes)
        return _FinishedTrial(details, precisions(evidence, validation), predictions.card.class_agnostic)

    def _write(self, suffix: str, text: str) -> Path:
        path = self._job.project.state / "reports" / f"ablation-{self._parent.id[:8]}.{suffix}"
        write_atomically(path, text)
        self._parent.log_text(text, f"ablation.{suffix}")
        return path


def _row(recipe: str, by_recipe: Mapping[str, Sequence[_FinishedTrial]]) -> AblationRow:
    trials = by_recipe[recipe]
    first = trials[0]
    figures = {key: _statistics(trial.figures[key] for trial in trials) for key in first.figures}
    earlier = takewhile(lambda name: name != recipe, by_recipe)
    alike = [name for name in earlier if by_recipe[name][0].class_agnostic == first.class_agnostic]
    gains = {name: _gains(trials, by_recipe[name]) for name in alike} if len(trials) > 1 else {}
    return AblationRow(recipe, len(trials), first.details.start, figures, gains)


def _gains(own: Sequence[_FinishedTrial], other: Sequence[_FinishedTrial]) -> dict[str, FigureDifference]:
    return {
        key: gain([trial.precisions[key] for trial in own], [trial.precisions[key] for trial in other])
        for key in own[0].precisions
    }


def _statistics(values: Iterable[float | None]) -> SeedStatistics:
    measured = [value for value in values if value is not None and not math.isnan(value)]
    return SeedStatistics(
        mean=statistics.fmean(measured) if measured else None,
        spread=statistics.stdev(measured) if len(measured) > 1 else None,
    )
