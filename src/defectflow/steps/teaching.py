"""Fetching the registered version that `train.teacher` names."""

from defectflow.errors import InputError
from defectflow.files import remove
from defectflow.steps.job import Job, progress
from defectflow.stores.registry import Registry
from defectflow.training.parent import class_sources
from defectflow.training.plan import Plan
from defectflow.training.teacher import Teacher, teachable
from defectflow.training.weights import read_plan

_FOLDER = "teacher"


def fetch_teacher(job: Job, version: int, plan: Plan) -> Teacher:
    """Write a version's files into the job's folder, and match its classes with the plan's."""
    registry = Registry(job.project)
    remove(job.folder / _FOLDER)
    try:
        files = registry.fetch_training(version, job.folder / _FOLDER)
    except InputError as error:
        raise InputError(f"train.teacher: {error}") from error
    renamed_then = registry.settings_of(version).get("data.classes") or {}
    related = class_sources(read_plan(files.plan).card, plan.card, renamed_then, job.project.params.data.classes)
    teacher = Teacher(f"version {version}", files.weights, files.plan, teachable(related))
    if not teacher.sources:
        raise InputError(f"train.teacher: version {version} knows none of today's classes, so it has nothing to teach.")
    if untaught := [name for name in plan.card.classes if name not in teacher.sources]:
        progress.info(f"Only the labels teach {', '.join(untaught)}: version {version} has no such class of its own.")
    return teacher
