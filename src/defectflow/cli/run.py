"""The run command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from defectflow.cli.output import AsJson, Overrides, plain, print_json
from defectflow.cli.result import print_result

if TYPE_CHECKING:
    from defectflow.project import Project

NOT_PROMOTED = 3


def run(
    force: Annotated[bool, typer.Option("--force", help="Train again even if nothing has changed.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Version, validate, train, export, evaluate, gate and register. Exits with 3 if nothing is promoted."""
    from defectflow.project import Project
    from defectflow.steps.preflight import require_trainable, require_unix
    from defectflow.stores.dvc_setup import configure_dvc
    from defectflow.stores.redundancy import single_copy_warning

    require_unix("Training")
    project = Project.open(".", overrides or ())
    require_trainable(project)
    with project.lock("run"):
        configure_dvc(project)
        needs_flow = force or project.params.data.source or project.unfinished.exists()
        result = None if needs_flow else _last_result(project)
        if result is None:
            from defectflow.cli.progress import running_flow

            with running_flow(project):
                from defectflow_flows import release

                result = release.run(project.root, overrides, force)
    if warning := single_copy_warning(project):
        typer.secho(plain(warning), fg="yellow", err=True)
    if as_json:
        print_json(result)
    else:
        print_result(result)
    raise typer.Exit(0 if result.get("last_outcome", result["outcome"]) == "promoted" else NOT_PROMOTED)


def _last_result(project: "Project") -> dict[str, Any] | None:
    """Return the last run's result if nothing has changed, with the champion of now: a person may have moved it."""
    from defectflow.stores.champion import current_champion

    result = project.unchanged("status", project.data_status())
    return result | {"champion": current_champion(project)} if result else None
