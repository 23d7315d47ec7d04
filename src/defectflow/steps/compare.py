"""Comparing finished runs, from the validation detections and labels that each has logged."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.errors import InputError
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.scorecard import Scorecard
from defectflow.files import write_atomically
from defectflow.project import Project
from defectflow.report import comparison
from defectflow.report.plots import CURVES
from defectflow.results.research import ComparedRun, ComparisonResult
from defectflow.stores.experiments import Listing, list_runs
from defectflow.stores.registry import CHALLENGER, CHAMPION, Registry
from defectflow.stores.tracking import PARENT, VALIDATED, VALIDATION_FOLDER, Run

MAX_RUNS = 12
_LATEST = 4
_MIN_ID = 6
_SETTINGS = ("train.", "data.", "rules.", "plan.input_size", "gate.escape_cost", "code")


@dataclass(frozen=True)
class _StoredRun:
    listing: Listing
    predictions: Predictions
    labels: Dataset
    history: list[dict[str, float]]

    @cached_property
    def examples(self) -> dict[str, Example]:
        """The run's validation examples, by the digests of their images."""
        return {example.digest: example for example in self.labels.examples}


def compare(project: Project, names: Sequence[str]) -> ComparisonResult:
    """Score the named runs on the validation images that they share, and write the comparison's page."""
    runs = [_load(project, listing) for listing in _choose(project, names)]
    shared = sorted(set.intersection(*(set(run.examples) for run in runs)))
    # Labels are the first run's, unless it has merged the classes and another has not.
    reference = min(runs, key=lambda run: run.predictions.card.class_agnostic)
    one_class = any(run.predictions.card.class_agnostic for run in runs)
    scorecards = [
        Scorecard.of(_evidence(run, reference, shared, one_class)) if shared else Scorecard({}, {}) for run in runs
    ]
    differing = _differing_settings([run.listing for run in runs])
    compared = [_compared(run, own, scorecards[0], differing) for run, own in zip(runs, scorecards, strict=True)]
    notes = _notes(runs, reference, shared)
    path = project.state / "reports" / f"compare-{time.strftime('%Y%m%d-%H%M%S')}.html"
    result = ComparisonResult(compared, len(shared), comparable=not notes, notes=notes, report=str(path))
    write_atomically(path, comparison.page(result, [run.history for run in runs]))
    return result


def _differing_settings(listings: list[Listing]) -> list[str]:
    keys = sorted({key for listing in listings for key in listing.params if key.startswith(_SETTINGS)})
    return [key for key in keys if len({listing.params[key] for listing in listings if key in listing.params}) > 1]


def _compared(run: _StoredRun, own: Scorecard, first: Scorecard, settings: list[str]) -> ComparedRun:
    return ComparedRun(
        name=run.listing.name,
        run_id=run.listing.id,
        dataset=run.listing.tags["dataset"],
        settings={key: run.listing.params.get(key, "") for key in settings},
        figures=own.figures(),
        differences={} if own is first else own.minus(first),
        megabytes=run.predictions.megabytes,
        latency_ms=run.predictions.latency_ms[0],
        training_seconds=run.listing.metrics["seconds"],
    )


def _choose(project: Project, names: Sequence[str]) -> list[Listing]:
    runs = list_runs(project)
    if names:
        chosen = {run.id: run for name in names for run in _named(project, runs, name)}
    else:
        latest = [run for run in runs if VALIDATED in run.tags][:_LATEST]
        champion = [run for run in _aliased(project, runs, CHAMPION) if VALIDATED in run.tags]
        chosen = {run.id: run for run in (*champion, *reversed(latest))}
    if not chosen:
        raise InputError("There is no finished run to compare yet. Next: defectflow run")
    if len(chosen) > MAX_RUNS:
        raise InputError(f"That makes {len(chosen)} runs, and at most {MAX_RUNS} can be compared. Name fewer.")
    return list(chosen.values())


def _aliased(project: Project, runs: list[Listing], alias: str) -> list[Listing]:
    """The run of the version with this alias, unless that run was deleted."""
    ids = [version.run_id for version in Registry(project).versions() if alias in version.aliases]
    return [run for run in runs if run.id in ids]


def _named(project: Project, runs: list[Listing], name: str) -> list[Listing]:
    """A search or an ablation stands for its complete trials."""
    if name.lower() in (CHAMPION, CHALLENGER):
        found = _aliased(project, runs, name.lower())
    else:
        found = [run for run in runs if run.name == name or (len(name) >= _MIN_ID and run.id.startswith(name.lower()))]
    if not found:
        latest = ", ".join(run.name for run in runs[:5]) or "none"
        raise InputError(f"{project.params.model.name} has no run or alias {name:.100}. Its latest runs: {latest}.")
    if len(found) > 1:
        raise InputError(f"{name:.100} could be any of the runs {', '.join(r.id[:8] for r in found)}. Give its id.")
    family = [run for run in reversed(runs) if found[0].id in (run.id, run.tags.get(PARENT)) and VALIDATED in run.tags]
    if not family:
        raise InputError(f"The run {found[0].name} has no validation detections: it was pruned, or has not finished.")
    return family


def _load(project: Project, listing: Listing) -> _StoredRun:
    run = Run(project, listing.id)
    points = {key: run.history(key) for key in CURVES}
    steps = sorted({step for history in points.values() for step in history})
    history = [{"epoch": step, **{key: h[step] for key, h in points.items() if step in h}} for step in steps]
    with tempfile.TemporaryDirectory() as scratch:
        folder = run.download(VALIDATION_FOLDER, Path(scratch))
        predictions = Predictions.load(folder / "detections.npz")
        labels = Dataset.load(folder / "labels.json", folder)
    return _StoredRun(listing, predictions, labels, history)


def _evidence(run: _StoredRun, reference: _StoredRun, shared: list[str], one_class: bool) -> Evidence:
    inspections = dict(zip(run.examples, run.predictions.inspections, strict=True))
    predictions = replace(run.predictions, inspections=[inspections[digest] for digest in shared])
    examples = [reference.examples[digest] for digest in shared]
    evidence = predictions.evidence(
        examples, reference.labels.good_classes, one_class, reference.predictions.card.rules
    )
    return evidence.one_class or evidence


def _notes(runs: list[_StoredRun], reference: _StoredRun, shared: list[str]) -> list[str]:
    """Say why the runs cannot be compared like for like."""
    if not shared:
        return ["These runs are not comparable: they share no validation image."]
    notes = []
    if len({run.listing.tags["dataset"] for run in runs}) > 1:
        notes.append("The runs learned from different dataset versions, so a difference may come from the data.")
    most = max(len(run.examples) for run in runs)
    if most > len(shared):
        notes.append(f"They share only {len(shared)} of up to {most} validation images.")
    cards = [run.predictions.card for run in runs]
    if any(card.rules != reference.predictions.card.rules for card in cards):
        notes.append(f"Their rules differ. Each keeps its own, and is held to those of {reference.listing.name}.")
    if len({card.finds_classes for card in cards}) > 1:
        notes.append("Not all of them were taught boxes, so only their verdicts can be compared.")
    elif len({card.class_agnostic for card in cards}) > 1:
        notes.append("Not all of them name classes, so all are scored as if there were one class of defect.")
    elif len({card.classes for card in cards}) > 1:
        notes.append("They learned different classes. A class that a run never learned has an AP of 0 there.")
    alike = [run for run in runs if run.predictions.card.class_agnostic == reference.predictions.card.class_agnostic]
    relabelled = sum(len({_boxes(run.examples[digest]) for run in alike}) > 1 for digest in shared)
    if relabelled:
        notes.append(
            f"{relabelled} shared images were relabelled. All are scored on the labels of {reference.listing.name}."
        )
    return notes


def _boxes(example: Example) -> frozenset[tuple[str, tuple[float, ...]]]:
    return frozenset(zip(example.classes.tolist(), map(tuple, example.boxes.round(1).tolist()), strict=True))
