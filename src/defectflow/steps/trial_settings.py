"""The settings that go into a search from the champion, and those that come out of it for params.yaml."""

from defectflow.config.effects import ignored, without_effect
from defectflow.config.loading import as_yaml
from defectflow.config.space import Settings
from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.stores.registry import Registry

# A trial takes these from the current settings, even if it is the champion's.
_NOT_INHERITED = ("epochs", "minutes", "seed", "weights", "teacher", "device", "processes", "int8", "class_agnostic")


def as_overrides(settings: Settings) -> Settings:
    """Return `train` settings under their full keys, `train.key`."""
    return {f"train.{key}": value for key, value in settings.items()}


def with_settings(project: Project, settings: Settings) -> Project:
    """Return the project with a trial's `train` settings, unless they would make its mAP incomparable."""
    changed = project.changed(as_overrides(settings))
    if changed.params.train.class_agnostic != project.params.train.class_agnostic:
        raise InputError("Its recipe changes train.class_agnostic, so its mAP cannot be compared with the others'.")
    return changed


def champion_settings(project: Project) -> Settings | None:
    """Return the champion's `train` settings that a trial inherits, or None if there is no comparable champion."""
    versions = Registry(project).versions()
    flat = next((version.settings for version in versions if "champion" in version.aliases), None) or {}
    stored = {key.removeprefix("train."): value for key, value in flat.items() if key.startswith("train.")}
    if stored.get("class_agnostic") != project.params.train.class_agnostic:
        return None
    known = {key: value for key, value in stored.items() if key in TrainParams.model_fields}
    inherited = {key: value for key, value in known.items() if key not in _NOT_INHERITED}
    idle = without_effect(project.params.train.model_copy(update=inherited))
    return {key: value for key, value in inherited.items() if key not in idle}


def adoptable(project: Project, settings: Settings) -> Settings:
    """Return a trial's settings in a form that `run` accepts.

    Those without effect are left out, and those of the user's own that they leave without effect are unset.
    """
    idle = without_effect(with_settings(project, settings).params.train)
    effective = {key: value for key, value in settings.items() if key not in idle}
    return effective | dict.fromkeys(ignored(with_settings(project, effective).params.train))


def yaml_lines(project: Project, settings: Settings) -> str:
    """Return what must change in params.yaml to train with `settings`, as lines that may follow a `train:` section."""
    current_recipe = project.params.train.recipe
    unchanged = with_settings(project, {"recipe": settings.get("recipe", current_recipe)}).params.train
    now = unchanged.model_dump(mode="json") | {"recipe": current_recipe}
    return "\n".join(f"train.{key}: {as_yaml(value)}" for key, value in settings.items() if value != now[key])
