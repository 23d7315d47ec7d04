import getpass
import shutil
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from defectflow.errors import InputError, ServiceError
from defectflow.evaluation.gate import Decision
from defectflow.project import Project
from defectflow.stores import locking
from defectflow.stores.connection import connect, tracking_uri
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from tests.making import contents


def submit(project, outcome, run=None):
    registry, run = Registry(project), run or Run.start(project, "test", {})
    return registry.register(
        run.id, Decision(outcome, 1, [f"It was {outcome}."], []), registry.champion(), {"dataset": "d"}
    )


def story(registry):
    return [(event.action, event.version, event.reason) for event in registry.history()]


def test_promote_reject_promote_roll_back(project):
    assert [submit(project, outcome) for outcome in ("promoted", "rejected", "promoted")] == [1, None, 2]
    registry = Registry(project)
    assert registry.rollback("Escapes on line 2") == registry.champion() == 1
    assert story(registry) == [
        ("promoted", 1, "It was promoted."),
        ("promoted", 2, "It was promoted."),
        ("rollback", 1, "Escapes on line 2"),
    ]
    assert all(event.who == getpass.getuser() and event.time.endswith("+00:00") for event in registry.history())
    with pytest.raises(InputError, match="no earlier champion"):
        registry.rollback("again")


def test_rollbacks_go_further_back_and_skip_what_was_rolled_back(project):
    registry = Registry(project)
    for _ in range(3):
        submit(project, "promoted")
    registry.rollback("3 is bad")
    submit(project, "promoted")
    assert [registry.rollback("") for _ in range(2)] == [2, 1]


def test_a_challenger_becomes_champion_only_with_a_reason(project):
    registry, version = Registry(project), submit(project, "inconclusive")
    assert registry.champion() is None and registry.versions()[0]["aliases"] == ["challenger"]
    for number, reason, cause in [(version, " ", "needs a reason"), (7, "why not", "no version 7")]:
        with pytest.raises(InputError, match=cause):
            registry.approve(number, reason)
    registry.approve(version, "Checked on 500 parts")
    assert registry.versions()[0]["aliases"] == ["champion"]
    assert story(registry) == [("approved", 1, "Checked on 500 parts")]


@pytest.mark.parametrize(
    "crash_at", ["create_model_version", "set_registered_model_tag", "set_registered_model_alias", None]
)
def test_a_promotion_that_is_retried_after_a_crash_registers_once(project, monkeypatch, crash_at):
    run, registry = Run.start(project, "test", {}), Registry(project)
    if crash_at:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(MlflowClient, crash_at, lambda *_: 1 / 0)
            submit(project, "promoted", run)
        assert (registry.champion(), registry.history()) == (None, [])
    assert [submit(project, "promoted", run) for _ in range(2)] == [1, 1]
    assert (registry.champion(), len(registry.versions()), len(registry.history())) == (1, 1, 1)


def test_a_promotion_checks_that_the_champion_is_the_one_it_was_compared_with(project):
    submit(project, "promoted")
    submit(project, "promoted")
    registry = Registry(project)
    with pytest.raises(ServiceError, match="changed from version 1 to 2"):
        registry.register(Run.start(project, "test", {}).id, Decision("promoted", 5, [], []), 1, {})
    assert (registry.champion(), len(registry.versions())) == (2, 2)


def test_a_dead_holders_lock_is_taken_over_and_a_slow_holder_writes_nothing(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(project))
    client = connect(project)
    client.create_registered_model("welds.lock", description="dead")
    clock = iter(range(10**6))
    monkeypatch.setattr(locking, "time", SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda _: None))
    assert submit(project, "promoted") == 1 and next(clock) > locking.LEASE
    assert [model.name for model in client.search_registered_models()] == ["welds"]

    clock = iter(range(0, 10**6, 20))
    with pytest.raises(ServiceError, match="too slowly"):
        submit(project, "promoted")
    assert Registry(project).champion() == 1


def test_a_copied_project_keeps_its_files_and_never_writes_to_the_original(project, tmp_path):
    run = Run.start(project, "test", {})
    run.log_text("first", "note.txt")
    submit(project, "promoted", run)
    copy, before = Project.open(shutil.copytree(project.root, tmp_path / "copy")), contents(project.root)
    Run.start(copy, "test", {}).log_text("second", "note.txt")
    assert contents(project.root) == before
    shutil.rmtree(project.root)
    assert Registry(copy).download(1, "note.txt", tmp_path / "out").read_text() == "first"
