"""What release 0.1.0 stored opens whole, and gives the verdicts that it gave."""

import json

import cv2
import pytest

from defectflow.data.dataset import Dataset
from defectflow.data.splits.ledger import Ledger
from defectflow.data.validation import validate
from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.results import to_json
from defectflow.steps.exposure import unseen_by
from defectflow.steps.job import Job
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry
from defectflow.stores.versioning import add_version, restore
from tests.making import contents, errors, found, write
from tests.released.files import assert_same_verdicts, unpack


@pytest.fixture
def plant(tmp_path):
    return unpack(tmp_path)


def test_the_pulled_model_gives_the_same_verdicts(plant):
    assert_same_verdicts(plant, plant / "pulled")


def test_the_registry_opens_whole_and_its_champion_gives_the_same_verdicts(plant):
    registry = Registry(Project.open(plant / "welds"))
    recorded = json.loads((plant / "models.json").read_text())
    assert registry.champion() == recorded["champion"] == 1
    assert recorded["versions"][0].items() <= to_json(registry.versions()[0]).items()
    assert [(event.time, event.who, event.reason) for event in registry.history()] == [
        (event["time"], "operator", event["reason"]) for event in recorded["history"]
    ]
    pull(registry, plant / "pulled")
    assert_same_verdicts(plant, plant / "pulled")


def test_its_version_has_no_trained_weights_and_says_why(plant):
    registry = Registry(Project.open(plant / "welds"))
    assert to_json(registry.versions()[0])["has_weights"] is False
    with pytest.raises(InputError, match=r"Version 1 of .* has no trained weights\. Defectflow 0\.1\.0 kept only"):
        registry.fetch_training(1, plant / "training")


def test_the_data_keeps_its_version_its_splits_and_its_labels(plant):
    project = Project.open(plant / "welds")
    version = json.loads((plant / "run.json").read_text())["dataset"]
    restore(project, version, plant / "restored")
    assert contents(plant / "restored") == contents(project.data)
    assert add_version(project) == version

    homes = {row["file"]: row["home"] for row in json.loads(project.ledger.read_text())["images"]}
    dataset, _ = validate(project.data, project.params, Ledger.load(project.ledger))
    assert not errors(dataset)
    assert {part.file: part.split for part in dataset.examples} == homes
    assert "no change" in found(dataset, "changes")[0].message


def test_a_copy_of_a_deleted_image_that_the_champion_saw_is_left_out_of_the_test(plant):
    project = Project.open(plant / "welds")
    seen = Dataset.load(Registry(project).download(1, "dataset.json", plant), project.data)
    deleted = seen.split("train")[0]
    unseen = {part.file for part in seen.split("test")}
    write(project.data / "copy.png", cv2.imread(str(deleted.path))[:, ::-1].copy())
    deleted.path.unlink()
    write(project.data / "test.txt", "\n".join(["copy.png", *unseen]))
    project = project.changed({"data.unlabelled": "good"})
    dataset, _ = validate(project.data, project.params, Ledger.load(project.ledger))
    assert "copy.png" in {part.file for part in dataset.split("test")}
    assert {part.file for part in unseen_by(Job(project, "", project.data, plant), dataset, 1)} == unseen
