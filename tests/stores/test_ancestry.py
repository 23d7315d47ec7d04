"""Going on from the champion: where training starts, and what later generations leave out. Nothing is trained."""

import hashlib
import shutil
from dataclasses import replace

import pytest

from defectflow.config.loading import flatten
from defectflow.data.dataset import Dataset
from defectflow.errors import InputError, ServiceError
from defectflow.project import digest
from defectflow.results.models import VersionFacts
from defectflow.steps.ancestry import Ancestry
from defectflow.steps.exposure import learned_digests, log_exposure, unseen_by, unseen_by_candidate
from defectflow.steps.job import Job
from defectflow.steps.start import choose_start
from defectflow.steps.train import training_digest
from defectflow.stores.connection import connect
from defectflow.stores.experiments import list_runs
from defectflow.stores.registry import Registry
from defectflow.training.plan import TrainingData
from defectflow.training.weights import save_network
from tests.making import HEIGHT, WIDTH, part, picture, write
from tests.stores.versions import collect_garbage, decided, promote_as_first_release

SETTINGS = {"train.weights": "champion", "train.backbone": "tiny", "train.width": 0.125}
FIRST = {"train": range(8), "val": range(8, 12), "test": range(12, 16)}
SECOND = FIRST | {"train": range(20, 28)}


@pytest.fixture
def project(project):
    return project.changed(SETTINGS)


def job_of(project, splits):
    """A job on numbered images, of which the even ones are defective. Image -n is an edited copy of image n."""
    root = project.root / "frozen"
    examples = []
    for split, numbers in splits.items():
        for number in numbers:
            file = f"{number}.png"
            write(root / file, picture(abs(number))[:: -1 if number < 0 else 1].copy())
            boxes = [("crack", 10, 10, 40, 30)] * (number % 2 == 0)
            name = hashlib.sha256(file.encode()).hexdigest()
            examples.append(replace(part(boxes, name, root=root, file=file, size=(WIDTH, HEIGHT)), split=split))
    name = digest(project.job_digest(), {split: list(numbers) for split, numbers in splits.items()})
    job = Job(project, name, root, project.state / "jobs" / "run" / name)
    Dataset(examples, (), []).save(job.folder / "dataset.json")
    return job


def started(job):
    planned = TrainingData.of(job.dataset, job.project.params.train)
    return choose_start(job, planned, training_digest(job.project, planned))


def promoted(job):
    """Do what a run does from training on, with an empty checkpoint and random weights."""
    start = started(job)
    shutil.rmtree(start.checkpoint.parent, ignore_errors=True)
    write(start.checkpoint, "")
    plan = start.training_data.plan
    kept = write(job.folder / "kept/plan.json", "").parent
    save_network(plan.network("random"), plan, kept / "weights.safetensors", kept / "plan.json")
    run = job.run()
    run.log_folder(kept, "training")
    run.log_files(job.folder / "dataset.json")
    log_exposure(job)
    registry = Registry(job.project)
    facts = VersionFacts(parent=Ancestry.of_job(job).parent, settings=flatten(job.project.params))
    version = registry.register(run.id, decided("promoted"), registry.champion(), facts).version
    if registry.champion() != version:
        registry.approve(version, "After a rollback")
    shutil.rmtree(job.folder)
    return start


def numbers(examples):
    return {int(example.path.stem) for example in examples}


def test_the_same_inputs_are_trained_on_once(project):
    first = promoted(job_of(project, FIRST))
    assert first.words == "pretrained weights, since there is no champion yet"
    assert first.training_data.plan.recipe.weights == "pretrained" and first.training_data.parent is None
    stricter = project.changed({"gate.min_map50": 0.9})
    assert started(job_of(stricter, FIRST)).checkpoint == first.checkpoint

    second = promoted(job_of(project, SECOND))
    assert second.words == "the weights of version 1" and second.training_data.parent.sources == {"crack": ["crack"]}
    assert [version.parent for version in Registry(project).versions()] == [None, 1]
    again = job_of(stricter, SECOND | {"test": [0, *range(12, 18)]})
    reused = started(again)
    assert reused.checkpoint == second.checkpoint != first.checkpoint
    rates = [each.training_data.plan.recipe.learning_rate for each in (first, second, reused)]
    assert rates[0] > rates[1] == rates[2]
    assert numbers(unseen_by_candidate(again)) == set(range(12, 18))

    second.checkpoint.unlink()  # as --force does
    forced = started(again)
    assert forced.words == "the weights of version 2" and forced.checkpoint != second.checkpoint

    write(forced.checkpoint, "")
    Registry(project).rollback("It was wrong")
    assert started(again).checkpoint == forced.checkpoint  # an interrupted run keeps its training
    assert started(job_of(project, SECOND)).checkpoint == second.checkpoint


def test_what_ancestors_saw_stays_out_when_their_images_runs_and_versions_are_gone(project, tmp_path):
    promoted(job_of(project, FIRST))
    promoted(job_of(project, SECOND | {"val": range(30, 34)}))
    promoted(job_of(project, SECOND | {"train": range(40, 48), "val": range(30, 34)}))
    client = connect(project)
    for number in (1, 2):
        client.delete_model_version("welds", str(number))
    for run in list_runs(project):
        client.delete_run(run.id)
    collect_garbage(project)

    moved = {"train": range(50, 58), "val": [1, -3, 9, 22, *range(60, 64)], "test": [0, -2, 8, 20, 30, 40, 12, 13]}
    job = job_of(project, moved)
    start = started(job)
    assert start.words == "the weights of version 3"
    assert numbers(start.training_data.validation) == {9, *range(60, 64)}
    assert numbers(unseen_by_candidate(job)) == numbers(unseen_by(job, job.dataset, 3)) == {12, 13}
    assert len(learned_digests(job)) == 12 + 12 + 8 + 8 + 5

    fresh = job_of(project.changed({"train.weights": "random"}), moved)
    assert started(fresh).training_data.parent is None and numbers(unseen_by_candidate(fresh)) == set(moved["test"])


def test_what_a_teacher_and_its_ancestors_saw_stays_out_of_the_students_test(project):
    taught = project.changed({"train.weights": "random", "train.teacher": "champion"})
    with pytest.raises(InputError, match="no champion yet"):
        started(job_of(taught, FIRST))
    promoted(job_of(project, FIRST))
    student = promoted(job_of(taught, SECOND))
    assert student.training_data.teacher.name == "version 1" and student.training_data.parent is None
    again = started(job_of(taught.changed({"gate.min_map50": 0.9}), SECOND))
    assert again.checkpoint == student.checkpoint and again.training_data.teacher.name == "version 1"

    moved = {"train": range(50, 58), "val": [1, 22, *range(60, 64)], "test": [0, -2, 8, 20, 12, 13]}
    job = job_of(taught, moved)
    start = started(job)
    assert start.training_data.teacher.name == "version 2"
    assert numbers(start.training_data.validation) == set(range(60, 64))
    assert numbers(unseen_by_candidate(job)) == {12, 13}


@pytest.mark.slow
def test_a_teacher_beside_a_parent_and_one_that_will_not_do(project):
    promoted(job_of(project, FIRST))
    promoted(job_of(project.changed({"train.weights": "random"}), SECOND))
    taught = project.changed({"train.teacher": 1})
    moved = FIRST | {"train": range(50, 58), "test": [0, 20, 12, 13]}
    for settings, test in [({}, {12, 13}), ({"train.width": 0.25}, {20, 12, 13})]:
        job = job_of(taught.changed(settings), moved)
        start = started(job).training_data
        assert start.teacher.name == "version 1" and bool(start.parent) == (not settings)
        assert numbers(unseen_by_candidate(job)) == test

    with pytest.raises(InputError, match="saw every defective test part"):
        started(job_of(taught, moved | {"test": [0, 2, 13]}))
    with pytest.raises(InputError, match=r"train\.teacher: .*9"):
        started(job_of(project.changed({"train.teacher": 9}), moved))
    with pytest.raises(InputError, match="knows none of today's classes"):
        started(job_of(taught.changed({"data.classes": {"crack": None, "dent": "crack"}}), moved))

    promoted(job_of(taught.changed({"train.weights": "random"}), moved))
    for record in project.state.glob("artifacts/**/ancestry.json"):
        record.unlink()
    with pytest.raises(ServiceError, match=r"has no ancestry\.json"):
        unseen_by(job, job.dataset, 3)


@pytest.mark.slow
def test_a_withdrawn_version_is_no_ancestor(project):
    promoted(job_of(project, FIRST))
    promoted(job_of(project, SECOND))
    Registry(project).rollback("It was wrong")
    later = FIRST | {"train": range(40, 48), "test": [0, 20, 12, 13]}
    assert promoted(job_of(project, later)).words == "the weights of version 1"
    job = job_of(project, later)
    assert numbers(unseen_by(job, job.dataset, 3)) == {20, 12, 13}


@pytest.mark.slow
def test_it_starts_afresh_where_going_on_would_mislead(project):
    def cause(splits, **settings):
        job = job_of(project.changed(settings), splits)
        start = started(job)
        assert start.training_data.parent is None and start.training_data.plan.recipe.weights == "pretrained"
        assert len(start.training_data.validation) == 4 and len(unseen_by_candidate(job)) == len(splits["test"])
        return start.words.removeprefix("pretrained weights, since ")

    promoted(job_of(project, FIRST))
    assert "another backbone" in cause(SECOND, **{"train.width": 0.25})
    assert "saw every defective test part" in cause(SECOND | {"test": [0, 2, 13]})
    assert "too many of the validation images" in cause(SECOND | {"val": [0, 2, 9, 11]})
    client = connect(project)
    for run in client.search_runs([client.get_experiment_by_name("welds.thumbnails").experiment_id]):
        client.delete_run(run.info.run_id)
    assert "thumbnails of 8 deleted images" in cause(SECOND)
    promote_as_first_release(project)
    assert cause(SECOND) == "the champion, version 2, was registered without a detector's weights"


@pytest.mark.slow
def test_a_lost_or_damaged_ancestry_is_never_taken_for_none(project):
    promoted(job_of(project, FIRST))
    promoted(job_of(project, SECOND))
    job = job_of(project, FIRST)
    records = list(project.state.glob("artifacts/**/ancestry.json"))
    for record in records:
        record.write_text("{")
    with pytest.raises(ServiceError, match="is damaged"):
        unseen_by(job, job.dataset, 2)
    for record in records:
        record.unlink()
    with pytest.raises(ServiceError, match=r"has no ancestry\.json"):
        unseen_by(job, job.dataset, 2)


@pytest.mark.slow
def test_a_pruned_champion_is_gone_on_from_only_at_its_own_share(project):
    pruned = project.changed({"train.backbone": "mobilenetv4", "train.width": 1, "train.prune": 0.5})
    promoted(job_of(pruned, FIRST))
    start = started(job_of(pruned.changed({"train.prune": 0}), SECOND))
    assert start.words == "pretrained weights, since the champion, version 1, was pruned by another share, 0.5"
