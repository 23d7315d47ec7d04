"""Splitting anew, and what becomes of splits.json when runs are interrupted."""

import shutil

import pytest

from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.steps.resplit import resplit
from defectflow.steps.validate import validate
from defectflow.steps.version import version
from defectflow.stores.last_run import recall, remember
from tests.making import History, errors, found, plenty, write, write_dataset
from tests.stores.versions import run_result

LOTS = r"data.group_by=lot(\d+)_"


def lots(count=15, frames=4, start=0):
    return {f"lot{lot}_{frame}": [("crack", 10, 10, 40, 30)] for lot in range(start, count) for frame in range(frames)}


def splits(dataset):
    return {part.path.stem: part.split for part in dataset.examples}


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "params.yaml", "model.name: welds")
    write_dataset(tmp_path / "data", lots())
    return Project.open(tmp_path)


def history(project):
    versions = History(project.data)
    versions.ledger = project.ledger
    return versions


def test_a_late_group_by_names_resplit_which_mends_it(project):
    validated = history(project)
    validated()
    stopped = validated(LOTS)
    assert "defectflow resplit" in found(stopped, "regrouped")[0].message
    assert "removed" not in found(stopped, "changes")[0].message
    assert "left out" in found(stopped, "changes")[0].message
    anew = resplit(Project.open(project.root, [LOTS]))
    assert anew.summary().splits == {"train": 36, "val": 12, "test": 12}
    assert len({(part.part, part.split) for part in anew.examples}) == 15
    write_dataset(project.data, lots(18, start=15))
    assert splits(anew).items() <= splits(validated(LOTS)).items()


@pytest.mark.slow
def test_a_late_group_by_that_empties_no_split_stops_too(project):
    validated = history(project)
    validated()
    assert errors(validated(r"data.group_by=(lot\d+)_[01]")) == {"regrouped"}


@pytest.mark.slow
def test_a_new_ratio_names_resplit_and_the_test_keeps_what_no_model_has_seen(project):
    validated = history(project)
    before = splits(validated())
    assert "defectflow resplit" in found(validated("data.split=8:1:1"), "split-ratio")[0].message
    anew = resplit(project.changed({"data.split": "8:1:1"}))
    assert anew.summary().splits == {"train": 48, "val": 6, "test": 6}
    assert {before[part.path.stem] for part in anew.split("test")} == {"test"}


def test_declared_splits_that_leak_are_overruled_until_asked_for_again(project):
    declared = {"train": "01", "val": "2", "test": "3"}
    for split, frames in declared.items():
        write(project.data / f"{split}.txt", "\n".join(stem for stem in lots() if stem[-1] in frames))
    validated = history(project)
    assert "defectflow resplit" in found(validated(LOTS), "empty-split")[0].message
    anew = splits(resplit(Project.open(project.root, [LOTS])))
    assert None not in anew.values()
    assert splits(validated(LOTS)) == anew
    assert all(stem[-1] in declared[split] for stem, split in splits(resplit(project, keep_declared=True)).items())


@pytest.mark.slow
def test_resplit_changes_nothing_if_the_data_has_errors(project):
    history(project)()
    before = project.ledger.read_bytes()
    (project.data / "Annotations/lot0_0.xml").unlink()
    with pytest.raises(InputError, match=r"data\.unlabelled"):
        resplit(project)
    assert project.ledger.read_bytes() == before


def test_a_run_after_resplit_is_not_unchanged_and_one_after_a_confirmation_is(project):
    history(project)()
    remember(project.changed({"data.confirm_labels": "0123abcd"}), "status", run_result())
    history(project)()
    assert recall(project, "status")
    resplit(Project.open(project.root, [LOTS]))
    assert recall(project, "status") is None


def test_a_resumed_run_keeps_a_newer_ledger_and_follows_it(project, tmp_path_factory):
    job = version(project)
    validate(job)
    progress = write(job.folder / "run-id", "begun")

    teammate = Project.open(shutil.copytree(project.root, tmp_path_factory.mktemp("team") / "clone"))
    write_dataset(teammate.data, plenty(3))
    history(teammate)()
    shutil.copyfile(teammate.ledger, project.ledger)
    validate(job)
    assert "images/p0.png" in project.ledger.read_text()
    assert progress.exists(), "the splits are the same, so the run goes on"

    anew = resplit(project.changed({"data.split": "4:3:3"}))
    validate(job)
    assert splits(job.dataset) == splits(anew)
    assert not progress.exists()
