"""Comparing finished runs, from the validation detections and labels that each has logged."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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
from defectflow.stores.registry import CHALLENGER, CHAMPION, Registry
from defectflow.stores.tracking import PARENT, VALIDATED, VALIDATION_FOLDER, Listing, Run, list_runs

MAX_RUNS = 12
_LATEST = 4
_MIN_ID = 6
_SETTINGS = ("train.", "data.", "plan.input_size", "gate.escape_cost", "code")


@dataclass(frozen=True)
class _Entry:
    listing: Listing
    predictions: Predictions
    labels: Dataset
    history: list[dict[str, float]]

    @property
    def examples(self) -> dict[str, Example]:
        return {example.digest: example for example in self.labels.examples}


def compare(project: Project, names: Sequence[str]) -> dict[str, Any]:
    """Returns what `compare --json` prints, and writes the page."""
    entries = [_load(project, listing) for listing in _choose(project, names)]
    shared = sorted(set.intersection(*(set(entry.examples) for entry in entries)))
    # Labels are the first run's, unless it has merged the classes and another has not.
    reference = min(entries, key=lambda entry: entry.predictions.card.class_agnostic)
    one_class = any(entry.predictions.card.class_agnostic for entry in entries)
    scorecards = [
        Scorecard.of(_evidence(e, reference.labels, shared, one_class)) if shared else Scorecard({}, {})
        for e in entries
    ]
    keys = sorted({key for entry in entries for key in entry.listing.params if key.startswith(_SETTINGS)})
    differing = [key for key in keys if len({e.listing.params[key] for e in entries if key in e.listing.params}) > 1]
    runs = [
        {
            "name": entry.listing.name,
            "run_id": entry.listing.id,
            "dataset": entry.listing.tags["dataset"],
            "settings": {key: entry.listing.params.get(key, "") for key in differing},
            "figures": own.figures(),
            "differences": {}
            if own is scorecards[0]
            else {key: d._asdict() for key, d in own.minus(scorecards[0]).items()},
            "megabytes": entry.predictions.megabytes,
            "latency_ms": entry.predictions.latency_ms[0],
            "training_seconds": entry.listing.metrics["seconds"],
        }
        for entry, own in zip(entries, scorecards, strict=True)
    ]
    notes = _notes(entries, reference, shared)
    result = {"runs": runs, "shared_images": len(shared), "comparable": not notes, "notes": notes}
    path = project.state / "reports" / f"compare-{time.strftime('%Y%m%d-%H%M%S')}.html"
    write_atomically(path, comparison.page(result, [entry.history for entry in entries]))
    return result | {"report": str(path)}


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
    ids = [version["run_id"] for version in Registry(project).versions() if alias in version["aliases"]]
    return [run for run in runs if run.id in ids]


def _named(project: Project, runs: list[Listing], name: str) -> list[Listing]:
    """A search or an ablation stands for its complete trials."""
    if (alias := name.lower()) in (CHAMPION, CHALLENGER):
        found = _aliased(project, runs, alias)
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


def _load(project: Project, listing: Listing) -> _Entry:
    run = Run(project, listing.id)
    points = {key: run.history(key) for key in CURVES}
    steps = sorted({step for history in points.values() for step in history})
    history = [{"epoch": step, **{key: h[step] for key, h in points.items() if step in h}} for step in steps]
    with tempfile.TemporaryDirectory() as scratch:
        folder = run.download(VALIDATION_FOLDER, Path(scratch))
        return _Entry(
            listing, Predictions.load(folder / "detections.npz"), Dataset.load(folder / "labels.json", folder), history
        )


def _evidence(entry: _Entry, labels: Dataset, shared: list[str], one_class: bool) -> Evidence:
    found, examples = (
        dict(zip(entry.examples, entry.predictions.inspections, strict=True)),
        {p.digest: p for p in labels.examples},
    )
    predictions = replace(entry.predictions, inspections=[found[digest] for digest in shared])
    evidence = predictions.evidence([examples[digest] for digest in shared], labels.good_classes, one_class)
    return evidence.one_class or evidence


def _notes(entries: list[_Entry], reference: _Entry, shared: list[str]) -> list[str]:
    """Why the runs cannot be compared like for like."""
    if not shared:
        return ["These runs are not comparable: they share no validation image."]
    notes, cards = [], [entry.predictions.card for entry in entries]
    if len({entry.listing.tags["dataset"] for entry in entries}) > 1:
        notes.append("The runs learned from different dataset versions, so a difference may come from the data.")
    if (most := max(len(entry.examples) for entry in entries)) > len(shared):
        notes.append(f"They share only {len(shared)} of up to {most} validation images.")
    if len({card.class_agnostic for card in cards}) > 1:
        notes.append("Not all of them name classes, so all are scored as if there were one class of defect.")
    elif len({card.classes for card in cards}) > 1:
        notes.append("They learned different classes. A class that a run never learned has an AP of 0 there.")
    alike = [
        entry.examples
        for entry in entries
        if entry.predictions.card.class_agnostic == reference.predictions.card.class_agnostic
    ]
    if relabelled := sum(len({_boxes(examples[digest]) for examples in alike}) > 1 for digest in shared):
        notes.append(
            f"{relabelled} shared images were relabelled. All are scored on the labels of {reference.listing.name}."
        )
    return notes


def _boxes(example: Example) -> frozenset[tuple[Any, ...]]:
    return frozenset(zip(example.classes.tolist(), map(tuple, example.boxes.round(1).tolist()), strict=True))
