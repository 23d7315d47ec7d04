import getpass
import json
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.results import to_json
from defectflow.results.models import Event, VersionFacts
from defectflow.stores import lock
from defectflow.stores.champion import registry_summary
from defectflow.stores.connection import connect, tracking_uri
from defectflow.stores.history import Succession
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from tests.making import contents
from tests.stores.versions import decided, promote, submit


def aliases(registry):
    return {alias: version.version for version in registry.versions() for alias in version.aliases}


def story(registry):
    return [(event.action, event.version, event.reason) for event in registry.history()]


def test_promote_reject_promote_roll_back(project):
    assert [submit(project, outcome).version for outcome in ("promoted", "rejected", "promoted")] == [1, None, 2]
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
    registry.approve(submit(project, "promoted").version, "4 is sound")
    assert [registry.rollback("") for _ in range(2)] == [2, 1]


def test_a_challenger_becomes_champion_only_with_a_reason(project):
    registry, version = Registry(project), submit(project, "inconclusive").version
    assert registry.champion() is None and registry.versions()[0].aliases == ["challenger"]
    for number, reason, cause in [(version, " ", "needs a reason"), (7, "why not", "no version 7")]:
        with pytest.raises(InputError, match=cause):
            registry.approve(number, reason)
    registry.approve(version, "Checked on 500 parts")
    assert registry.versions()[0].aliases == ["champion"]
    assert story(registry) == [("approved", 1, "Checked on 500 parts")]


@pytest.mark.parametrize(
    "crash_at", ["create_model_version", "set_registered_model_tag", "set_registered_model_alias", None]
)
def test_a_promotion_that_is_retried_after_a_crash_registers_once(project, monkeypatch, crash_at):
    run, registry = Run.start(project, "test", {}), Registry(project)
    if crash_at:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(MlflowClient, crash_at, lambda *_, **__: 1 / 0)
            submit(project, "promoted", run)
        assert (registry.champion(), registry.history()) == (None, [])
    assert [submit(project, "promoted", run).version for _ in range(2)] == [1, 1]
    assert (registry.champion(), len(registry.versions()), len(registry.history())) == (1, 1, 1)


def test_a_promotion_checks_that_the_champion_is_the_one_it_was_compared_with(project):
    submit(project, "promoted")
    submit(project, "promoted")
    registry = Registry(project)
    with pytest.raises(ServiceError, match="changed from version 1 to 2"):
        registry.register(Run.start(project, "test", {}).id, decided("promoted"), 1, VersionFacts())
    assert (registry.champion(), len(registry.versions())) == (2, 2)


def test_a_dead_holders_lock_is_taken_over_and_a_slow_holder_writes_nothing(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(project))
    client = connect(project)
    client.create_registered_model("welds.lock", description="dead")
    clock = iter(range(10**6))
    monkeypatch.setattr(lock, "time", SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda _: None))
    assert submit(project, "promoted").version == 1 and next(clock) > lock.LEASE
    assert [model.name for model in client.search_registered_models()] == ["welds"]

    clock = iter(range(0, 10**6, 20))
    with pytest.raises(ServiceError, match="too slowly"):
        submit(project, "promoted")
    assert Registry(project).champion() == 1


def test_a_copied_project_keeps_its_files_and_never_writes_to_the_original(project, tmp_path):
    run = Run.start(project, "test", {})
    run.log_text("first", "dataset.json")
    submit(project, "promoted", run)
    copy, before = Project.open(shutil.copytree(project.root, tmp_path / "copy")), contents(project.root)
    second = Run.start(copy, "test", {})
    second.log_text("second", "dataset.json")
    submit(copy, "promoted", second)
    assert contents(project.root) == before
    shutil.rmtree(project.root)
    assert Registry(copy).download(1, "dataset.json", tmp_path / "out").read_text() == "first"


@pytest.mark.parametrize("crash_at", ["delete_registered_model_alias", "delete_registered_model_tag"])
def test_a_crash_after_the_alias_has_moved_is_made_good_by_the_retry(project, monkeypatch, crash_at):
    submit(project, "inconclusive")
    run = Run.start(project, "test", {})
    registry = Registry(project)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(MlflowClient, crash_at, lambda *_, **__: 1 / 0)
        submit(project, "promoted", run)
    assert story(registry) == [("promoted", 2, "It was promoted.")]
    assert not submit(project, "promoted", run).is_unchanged
    assert story(registry) == [("promoted", 2, "It was promoted.")] and aliases(registry) == {"champion": 2}


def test_a_new_champion_ends_the_challenge(project):
    registry = Registry(project)
    for outcome in ("promoted", "inconclusive", "promoted"):
        submit(project, outcome)
    assert aliases(registry) == {"champion": 3}
    submit(project, "inconclusive")
    registry.approve(2, "It did better on the line")
    assert aliases(registry) == {"champion": 2} and registry_summary(project).champion == 2


def test_after_a_rollback_only_a_person_makes_a_champion(project):
    registry = Registry(project)
    submit(project, "promoted", model="a")
    submit(project, "promoted", model="b")
    registry.rollback("Escapes")
    for model, version, cause in [("b", 2, "withdrew version 2"), ("c", 3, "rollback to version 1")]:
        held = submit(project, "promoted", model=model)
        assert (held.decision.outcome, held.version) == ("inconclusive", version) and cause in held.decision.reasons[0]
        assert aliases(registry) == {"champion": 1, "challenger": version}
    registry.approve(3, "Checked")
    assert submit(project, "promoted", model="d").version == registry.champion() == 4
    assert submit(project, "promoted", model="b").decision.outcome == "inconclusive"


def test_one_model_has_one_version(project):
    registry = Registry(project)
    submit(project, "promoted", model="a")
    for outcome in ("promoted", "inconclusive"):
        again = submit(project, outcome, model="a")
        assert (again.is_unchanged, again.decision.outcome, again.version) == (True, "promoted", 1)
    rejected = submit(project, "rejected", model="a")
    assert (rejected.is_unchanged, rejected.version, rejected.same_as) == (False, None, 1)
    assert [submit(project, outcome, model="b").version for outcome in ("inconclusive", "promoted")] == [2, 2]
    assert [version.outcome for version in registry.versions()] == ["promoted"] * 2
    assert aliases(registry) == {"champion": 2} and len(registry.history()) == 2


def test_the_history_keeps_every_move_by_hand(project):
    registry = Registry(project)
    client = connect(project)
    submit(project, "promoted")
    submit(project, "promoted")
    client.set_registered_model_alias("welds", "champion", "1")
    assert [(action, version) for action, version, _ in story(registry)][1:] == [("promoted", 2), ("moved", 1)]
    assert submit(project, "promoted").decision.outcome == "inconclusive", "moving it back is a rollback"
    client.set_registered_model_alias("welds", "champion", "3")
    registry.catch_up()
    client.delete_model_version("welds", "3")
    assert registry.rollback("3 is gone") == 1
    assert [event.version for event in registry.history()] == [1, 2, 1, 3, None, 1]


def test_approving_an_earlier_champion_is_going_back(project):
    submit(project, "promoted", model="a")
    submit(project, "promoted", model="b")
    registry = Registry(project)
    registry.approve(1, "Version 2 lets pores through")
    assert "withdrew version 2" in submit(project, "promoted", model="b").decision.reasons[0]
    assert submit(project, "promoted", model="c").decision.outcome == "inconclusive"
    assert registry.champion() == 1


def test_a_rollback_does_not_undo_a_move_back_by_hand(project):
    for _ in range(3):
        submit(project, "promoted")
    connect(project).set_registered_model_alias("welds", "champion", "2")
    assert Registry(project).rollback("") == 1


def test_a_deleted_champion_is_replaced_by_a_person_while_an_earlier_one_exists(project):
    client = connect(project)
    submit(project, "promoted")
    submit(project, "promoted")
    client.delete_model_version("welds", "2")
    held = submit(project, "promoted")
    assert held.decision.outcome == "inconclusive" and "champion was deleted" in held.decision.reasons[0]
    client.delete_model_version("welds", "1")
    assert submit(project, "promoted").version == Registry(project).champion() == 4


def test_tags_that_people_add_or_spoil_do_no_harm(project):
    promote(project)
    client = connect(project)
    client.set_model_version_tag("welds", "1", "line", "north")
    client.set_model_version_tag("welds", "1", "test", "looks good")
    (listed,) = to_json(Registry(project).versions())
    assert (listed["line"], listed["dataset"], listed["has_weights"]) == ("north", "d", False)
    assert "test" not in listed


def test_a_history_from_the_first_release_gains_its_moves_by_hand_and_loses_its_crashes(project):
    client = connect(project)
    client.create_registered_model("welds")
    for _ in range(3):
        client.create_model_version("welds", "gone")
    for number, (previous, version) in enumerate([(None, 1), (1, 2), (1, 2), (1, 3)]):
        event = {"time": "t", "action": "promoted", "version": version, "previous": previous, "who": "", "reason": ""}
        client.set_registered_model_tag("welds", f"history.{number:06}", json.dumps(event))
    client.set_registered_model_alias("welds", "champion", "3")
    moves = [(action, version) for action, version, _ in story(Registry(project))]
    assert moves == [("promoted", 1), ("promoted", 2), ("moved", 1), ("promoted", 3)]


@given(st.lists(st.booleans(), max_size=30))
def test_a_rollback_never_returns_to_what_an_earlier_one_withdrew(steps):
    events = [Event("t", "promoted", 1, None, "", "")]
    withdrawn = set()
    for number, goes_back in enumerate(steps, 2):
        champion = events[-1].version
        earlier = Succession.of(events).earlier_champions()
        assert earlier == sorted({event.version for event in events} - withdrawn - {champion}, reverse=True)
        if goes_back and earlier:
            withdrawn.add(champion)
            events.append(Event("t", "rollback", earlier[0], champion, "", ""))
        else:
            events.append(Event("t", "approved", number, champion, "", ""))
        assert bool(Succession.of(events).objection(None, [])) == (events[-1].action == "rollback")
