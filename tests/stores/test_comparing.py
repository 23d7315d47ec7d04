from dataclasses import replace

import pytest

from defectflow.evaluation.predictions import Predictions, ScoredModel
from defectflow.runtime import Card, Inspection
from defectflow.steps.compare import compare
from defectflow.steps.export import log_validation
from defectflow.stores.tracking import Run
from defectflow.training.plan import TrainingData
from tests.making import detections, marked_parts


def perfect_run(project, parts, dataset="one"):
    """Its model finds exactly the boxes of `examples`."""
    run = Run.start(project, "perfect", {"dataset": dataset})
    run.log_metrics({"seconds": 1})
    rows = [[(name, *box, 0.9) for name, box in zip(p.classes, p.boxes, strict=True)] for p in parts]
    found = [Inspection("NG" if each else "OK", detections(each)) for each in rows]
    trial = Predictions(Card(("mark",), 96), [part.file for part in parts], found, latency_ms=(1, 2), megabytes=1)
    log_validation(run, ScoredModel(trial, trial.evidence(parts, ())), TrainingData([], parts, None), project.root)
    return run.id


def test_runs_that_are_not_alike_are_scored_on_what_they_share_and_say_so(project, tmp_path):
    parts = marked_parts(tmp_path / "marks")
    first = perfect_run(project, parts[:6])
    assert compare(project, [first, perfect_run(project, parts[:6])]).comparable

    moved = replace(parts[2], boxes=parts[2].boxes + 20)
    result = compare(project, [first, perfect_run(project, [moved, *parts[3:]], "two")])
    assert not result.comparable and result.shared_images == 4
    versions, shared, relabelled = result.notes
    assert "different dataset versions" in versions and "only 4 of up to 6" in shared and "1 shared" in relabelled
    scores = [run.figures["map50"] for run in result.runs]
    assert scores[0] == pytest.approx(1) and scores[1] < 0.8, "both are held to the first run's labels"

    apart = compare(project, [first, perfect_run(project, parts[6:])])
    assert "share no validation image" in apart.notes[0] and not any(run.figures for run in apart.runs)
