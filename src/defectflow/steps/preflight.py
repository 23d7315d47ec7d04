"""What is refused before any training starts. Nothing here imports a heavy library."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from defectflow.config.effects import cause_in_every_draw, ignored, without_effect
from defectflow.config.loading import read_values
from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.project import Project


def require_unix(what: str) -> None:
    """Refuse Windows, which lacks the process groups, inherited sockets and file rules that `what` relies on."""
    if sys.platform == "win32":
        raise InputError(f"{what} needs Linux, macOS or WSL. On Windows itself, the line PC's commands work.")


def require_trainable(project: Project, searching: bool = False) -> None:
    """Refuse a run or a search that cannot work here, or that would ignore one of the user's settings."""
    require_unix("Training")
    project.require_shippable()
    train = project.params.train
    search = project.params.search
    causes = {f"train.{name}": cause for name, cause in ignored(train).items()}
    if searching or search.trials:
        _refuse_versions([train], "A search")
        given = train_settings(project.values)
        for name in ignored(train):
            if not cause_in_every_draw(name, train, given, search.dimensions):
                del causes[f"train.{name}"]
        for name in search.space or ():
            if cause := cause_in_every_draw(name, train, given, search.dimensions):
                causes[f"{name} in search.space"] = cause
    _refuse(causes)


def require_ablatable(project: Project, entries: Sequence[str], overrides: Iterable[str]) -> None:
    """Refuse an entry's own change that it would ignore, and a shared setting that every entry would."""
    require_unix("Training")
    recipes = [project.with_recipe(entry).params.train for entry in entries]
    _refuse_versions(recipes, "An ablation")
    for_this_command = train_settings(read_values(None, overrides))
    causes = {}
    for entry, recipe in zip(entries, recipes, strict=True):
        own = [change.partition("=")[0].strip().lower().removeprefix("train.") for change in entry.split(":")[1:]]
        for name, cause in ignored(recipe).items():
            # What params.yaml sets may be meant for the project's own recipe.
            others = recipes if name in for_this_command else [*recipes, project.params.train]
            if name in own:
                causes[f"{name} in {entry:.100}"] = cause
            elif all(name in without_effect(other) for other in others):
                causes[f"train.{name}"] = cause
    _refuse(causes)


def train_settings(values: Mapping[str, object]) -> list[str]:
    """List the names of the `train` settings among a user's values."""
    return [
        key.removeprefix("train.") for key, value in values.items() if key.startswith("train.") and value is not None
    ]


def _refuse_versions(recipes: Sequence[TrainParams], what: str) -> None:
    if any(recipe.weights == "champion" for recipe in recipes):
        raise InputError(
            f"{what} cannot use train.weights=champion: the champion's weights would favour its own settings. "
            "Add --set train.weights=pretrained, and go on from the champion in the runs that follow."
        )
    if any(recipe.teacher for recipe in recipes):
        raise InputError(
            f"{what} cannot use train.teacher, which may have trained on the images that score the trials. "
            "Add --set train.teacher=null, and use the teacher in the runs that follow."
        )


def _refuse(causes: Mapping[str, str]) -> None:
    if causes:
        sentences = [f"{setting} has no effect: {cause}." for setting, cause in causes.items()]
        raise InputError(" ".join([*sentences, f"Remove {'them' if sentences[1:] else 'it'}."]))
