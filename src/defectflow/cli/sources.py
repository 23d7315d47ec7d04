"""Finding the project, registry or published models that a command is about."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from defectflow.cli.installs import require_full
from defectflow.errors import InputError

if TYPE_CHECKING:
    from defectflow.project import Project
    from defectflow.stores.pulling import Source
    from defectflow.stores.registry import Registry

Name = Annotated[
    str | None, typer.Option(help="A registered model. With MLFLOW_TRACKING_URI set, no project is needed.")
]
Origin = Annotated[
    str | None,
    typer.Option("--from", metavar="PLACE", help="The folder or S3 prefix that model.publish names. Needs no project."),
]


@contextmanager
def opened_registry(overrides: list[str] | None, name: str | None = None) -> Iterator["Registry"]:
    """Open the registry of the current project, or of the model with this `name` on the environment's server."""
    require_full("Reading the registry", instead="Here, take models --from the folder or S3 prefix in model.publish.")
    from defectflow.config.loading import read_values
    from defectflow.project import PARAMS_FILE, Project

    with ExitStack() as stack:
        is_outside = name and not Path(PARAMS_FILE).is_file()
        if is_outside:
            if not os.environ.get("MLFLOW_TRACKING_URI"):
                raise InputError("Outside a project, --name needs MLFLOW_TRACKING_URI, the registry's address.")
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            project = Project.of(scratch, read_values(None, overrides or ()))
        else:
            project = Project.open(".", overrides or ())
        project = project.changed({"model.name": name}) if name else project

        from defectflow.stores.connection import explaining_failures
        from defectflow.stores.registry import Registry

        with explaining_failures():
            registry = Registry(project)
            if not is_outside:
                registry.catch_up()
            yield registry


@contextmanager
def opened_source(overrides: list[str] | None, name: str | None, origin: str | None) -> Iterator["Source"]:
    """Open the folder or S3 prefix `origin` as a source of models, or else the registry."""
    if origin and name:
        raise InputError("Give --from or --name, not both. What --from names holds one model.")
    if origin is not None:
        from defectflow.stores.published import Published

        yield Published(origin)
    else:
        with opened_registry(overrides, name) as registry:
            yield registry


def project_holding(path: Path, overrides: list[str]) -> "Project | None":
    """Open the project whose folder or data/ is `path`, if there is one."""
    from defectflow.project import PARAMS_FILE, Project

    if (path / PARAMS_FILE).is_file() and (path / "data.dvc").is_file():
        return Project.open(path, overrides)
    if path.resolve().name == "data" and (path.resolve().parent / PARAMS_FILE).is_file():
        return Project.open(path.resolve().parent, overrides)
    return None
