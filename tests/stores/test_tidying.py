"""Deleting things in MLflow, and what its pages show."""

import getpass
import shutil

import pytest

from defectflow.errors import ServiceError
from defectflow.project import Project
from defectflow.runtime import Card
from defectflow.serving.watching import ModelWatcher
from defectflow.steps.gate import GateResult
from defectflow.steps.job import Job, tracked
from defectflow.steps.register import register
from defectflow.stores.connection import connect
from defectflow.stores.experiments import list_runs
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry
from tests.stores.versions import (
    FIGURES,
    collect_garbage,
    decided,
    promote,
    promote_as_first_release,
    run_with_model,
    submit,
    write_tiny_model,
)


def job_in(project, name="a"):
    folder = project.state / "jobs/run" / name
    folder.mkdir(parents=True)
    return Job(project, "d.dir", project.data, folder)


def delete(project, run, what):
    client = connect(project)
    if what == "run":
        client.delete_run(run.id)
    else:
        client.delete_experiment(client.get_run(run.id).info.experiment_id)


@pytest.mark.parametrize("what", [pytest.param("run", marks=pytest.mark.slow), "experiment"])
def test_versions_outlive_their_runs_also_in_a_moved_project(project, tmp_path, what):
    runs = [promote_as_first_release(project)]
    Registry(project).catch_up()
    runs.append(promote(project))
    for run in runs if what == "run" else runs[:1]:
        delete(project, run, what)
    collect_garbage(project)
    assert list_runs(project, deleted_too=True) == []

    moved = Project.open(shutil.move(project.root, tmp_path / "50%25 moved?"))
    registry = Registry(moved)
    assert pull(registry, tmp_path / "model") == 2
    assert registry.rollback("") == pull(registry, tmp_path / "model") == 1
    assert Card.load(tmp_path / "model").lineage["run_id"] == runs[0].id
    assert [registry.download(n, "dataset.json", tmp_path).read_text() for n in (1, 2)] == [run.id for run in runs]
    assert ["exposure.npz" in registry.files(n) for n in (1, 2)] == [True, False]
    promote(moved)
    assert pull(registry, tmp_path / "model", 3) == 3 and not project.root.exists()


def test_a_version_keeps_its_weights_and_plan_outside_the_folder_that_ships(project, tmp_path):
    run = run_with_model(project)
    run.log_text("the weights", "training/weights.safetensors")
    run.log_text("the plan", "training/plan.json")
    submit(project, "promoted", run)
    delete(project, run, "run")
    collect_garbage(project)
    registry = Registry(project)
    kept = registry.fetch_training(1, tmp_path / "kept")
    assert (kept.weights.read_text(), kept.plan.read_text()) == ("the weights", "the plan")
    assert registry.versions()[0].has_weights
    pull(registry, tmp_path / "model")
    assert not {"weights.safetensors", "plan.json"} & {path.name for path in (tmp_path / "model").rglob("*")}


def test_a_rollback_passes_over_versions_that_are_deleted_or_have_lost_their_files(project, tmp_path):
    runs = [promote_as_first_release(project) for _ in range(4)]
    connect(project).delete_model_version("welds", "3")
    delete(project, runs[1], "run")
    collect_garbage(project)
    registry = Registry(project)
    registry.catch_up()
    assert registry.rollback("") == 1
    with pytest.raises(ServiceError, match="version 2 of welds are gone"):
        pull(registry, tmp_path / "model", 2)


@pytest.mark.parametrize(("what", "for_good"), [("run", False), ("experiment", False), ("experiment", True)])
def test_a_retry_survives_the_deletion_of_its_failed_run(project, what, for_good):
    job = job_in(project)
    with pytest.raises(ZeroDivisionError), tracked(job):
        trial = job.tracked_run("trial", "trial-0", job.run())
        raise ZeroDivisionError
    for run in [job.run(), trial] if what == "run" else [trial]:
        delete(project, run, what)
    assert (len(list_runs(project)), len(list_runs(project, deleted_too=True))) == (0, 2)
    if for_good:
        collect_garbage(project)
    with tracked(job):
        job.tracked_run("trial", "trial-0", job.run()).log_metrics({"loss": 1})
    assert len(list_runs(project)) == 2 and connect(project).get_run(job.run().id).info.status == "FINISHED"


def test_a_run_is_filed_as_model_training_and_says_what_became_of_its_model(project):
    client = connect(project)
    names = []
    for name in "ab":
        job = job_in(project, name)
        write_tiny_model(job.model)
        decision = decided("promoted")
        decision.reasons.append("![x](http://127.0.0.1/x) <b>")
        registration = register(
            job, Card.load(job.model), GateResult(decision, FIGURES, 1), Registry(project).champion()
        )
        names.append(client.get_run(job.run().id).info.run_name.rsplit("-", 2)[0])
    assert names == ["welds-v1-promoted", "welds-v1-unchanged"]
    assert "same model as the champion, version 1" in registration.decision.reasons[0]
    tags = list_runs(project)[-1].tags
    assert (tags["mlflow.user"], tags["mlflow.source.name"]) == (getpass.getuser(), "defectflow")
    assert tags["mlflow.note.content"].startswith("welds, version 1: promoted.")
    assert not any(mark in tags["mlflow.note.content"] for mark in ("[", "<", "://"))
    assert client.get_experiment_by_name("welds").tags["mlflow.experimentKind"] == "custom_model_development"


def test_a_served_model_follows_the_registry_and_stays_when_its_version_is_deleted(project):
    promote(project)
    watcher = ModelWatcher(Registry(project))
    promote(project)
    watcher.look()
    assert (watcher.model.identity["version"], watcher.fault) == (2, None)
    connect(project).delete_model_version("welds", "2")
    watcher.look()
    assert watcher.model.identity["version"] == 2 and "no champion" in watcher.fault
