"""The record of what a model has seen: what it leaves out of later tests, and what it costs to keep."""

import shutil

import pytest

from defectflow.project import Project
from defectflow.results.models import VersionFacts
from defectflow.steps.exposure import log_exposure, unseen_by
from defectflow.steps.validate import validate
from defectflow.steps.version import version
from defectflow.stores import backup
from defectflow.stores.connection import connect, tracking_uri
from defectflow.stores.experiments import list_runs
from defectflow.stores.registry import Registry
from tests.making import picture, plenty, write, write_dataset, write_voc
from tests.stores.versions import collect_garbage, decided, write_tiny_model

STEMS = list(plenty())


def declare(project, **members):
    for split, stems in members.items():
        write(project.data / f"{split}.txt", "\n".join(stems))


def validated(project):
    job = version(project)
    validate(job)
    return job


def unseen(project):
    job = validated(project)
    return {part.path.stem for part in unseen_by(job, job.dataset, 1)}


def stored_bytes(project):
    return sum(file.stat().st_size for file in (project.state / "artifacts").rglob("*") if file.is_file())


@pytest.fixture(scope="module")
def promoted(blank, tmp_path_factory):
    project = Project.open(shutil.copytree(blank, tmp_path_factory.mktemp("promoted") / "project"))
    write_dataset(project.data, plenty())
    declare(project, train=STEMS[:18], val=STEMS[18:24], test=STEMS[24:])
    job = validated(project)
    job.run().log_folder(write_tiny_model(job.model), "model")
    job.run().log_files(job.folder / "dataset.json")
    log_exposure(job)
    Registry(project).register(job.run().id, decided("promoted"), None, VersionFacts(dataset=job.dataset_hash))
    return project.root


@pytest.fixture
def project(promoted, tmp_path):
    return Project.open(shutil.copytree(promoted, tmp_path / "project"))


def move_seen_images_to_the_test(project):
    write(project.data / "images/disguised.jpg", picture(list(b"p1"))[::-1].copy())
    write_voc(project.data, {"disguised": plenty()["p1"]})
    (project.data / "images/p1.png").unlink()
    declare(project, train=STEMS[2:18], val=STEMS[19:24], test=["p0", "p18", "disguised", *STEMS[24:]])


def test_a_second_machine_leaves_out_what_the_champion_saw_after_its_run_is_gone(project, tmp_path, monkeypatch):
    move_seen_images_to_the_test(project)
    connect(project).delete_run(list_runs(project)[0].id)
    collect_garbage(project)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(project))
    monkeypatch.setenv("DEFECTFLOW_CACHE", str(tmp_path / "cache"))
    clone = shutil.copytree(project.root, tmp_path / "clone", ignore=shutil.ignore_patterns(".defectflow", ".dvc"))
    assert unseen(Project.open(clone)) == set(STEMS[24:])


@pytest.mark.slow
def test_deleted_thumbnails_cost_only_the_copies_of_deleted_images(project, caplog):
    move_seen_images_to_the_test(project)
    client = connect(project)
    client.delete_experiment(client.get_experiment_by_name("welds.thumbnails").experiment_id)
    collect_garbage(project)
    assert unseen(project) == {"disguised", *STEMS[24:]}
    assert "thumbnails of 1 deleted images" in caplog.text


@pytest.mark.slow
def test_a_later_group_by_also_covers_frames_that_have_been_deleted(project):
    (project.data / "images/p2.png").unlink()
    assert unseen(project.changed({"data.group_by": r"p(2)5?\."})) == set(STEMS[24:]) - {"p25"}


def test_the_record_grows_with_new_images_only(project):
    before = stored_bytes(project)
    write_dataset(project.data, plenty(2, start=30))
    declare(project, train=[*STEMS[:18], "p30", "p31"])
    job = validated(project)
    log_exposure(job)
    after = stored_bytes(project)
    assert 2 * 1000 < after - before < 2 * 4096 + 1000
    log_exposure(job)
    assert stored_bytes(project) == after


def test_the_data_of_earlier_models_is_sent_once_a_remote_is_set(project, tmp_path):
    first = Registry(project).dataset_of(1)
    write_voc(project.data, {"p0": []})
    project = project.changed({"data.remote": str(tmp_path / "remote")})
    validated(project)
    assert backup.verify(project, first) == {}
