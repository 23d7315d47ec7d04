"""The run command."""

from typing import Annotated

import typer

from defectflow.cli.output import AsJson, Overrides, plain, print_json
from defectflow.cli.result import print_result
from defectflow.results import from_json
from defectflow.results.run import RunResult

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
    from defectflow.stores.last_run import recall
    from defectflow.stores.redundancy import single_copy_warning

    require_unix("Training")
    project = Project.open(".", overrides or ())
    require_trainable(project)
    with project.lock("run"):
        configure_dvc(project)
        needs_flow = force or project.params.data.source or project.unfinished.exists()
        result = None if needs_flow else recall(project, project.data_status())
        if result is None:
            from defectflow.cli.progress import running_flow

            with running_flow(project):
                from defectflow_flows import release

                result = from_json(RunResult, release.run(project.root, overrides, force))
    warning = single_copy_warning(project)
    if warning:
        typer.secho(plain(warning), fg="yellow", err=True)
    if as_json:
        print_json(result)
    else:
        print_result(result)
    raise typer.Exit(0 if result.standing_outcome == "promoted" else NOT_PROMOTED)
