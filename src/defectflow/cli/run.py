"""The run command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from defectflow.cli.output import AsJson, Overrides, figures, print_json, print_table, say

NOT_PROMOTED = 3


def run(
    force: Annotated[bool, typer.Option("--force", help="Train again even if nothing has changed.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Version, validate, train, export, evaluate, gate and register. Exits with 3 if nothing is promoted."""
    from defectflow.project import Project

    project = Project.open(".", overrides or ())
    project.require_shippable()
    with project.lock("run"):
        needs_flow = force or project.params.data.source or project.unfinished.exists()
        if needs_flow or not (result := project.unchanged("status", project.data_status())):
            from defectflow.cli.progress import running_flow

            with running_flow(project):
                from defectflow_flows import release

                result = release.run(project.root, overrides, force)
    if as_json:
        print_json(result)
    else:
        _print_result(result)
    raise typer.Exit(0 if result.get("last_outcome", result["outcome"]) == "promoted" else NOT_PROMOTED)


def _print_result(result: dict[str, Any]) -> None:
    outcome, version = result.get("last_outcome", result["outcome"]), result["version"]
    if result["outcome"] == "unchanged":
        say("unchanged: data, settings and code are as in the last run (--force trains again). Its result was:")
    if found := result.get("search"):
        say(f"Trial {found['best']['number']} of {len(found['trials'])} won the search: {found['report']}")
    shown = figures(result["test"])
    print_table(["Test images", *shown], [[result["test"]["images"], *shown.values()]])
    say(f"A part is NG from a score of {result['threshold']:.3f}. {result['threshold_note']}\n")
    title, colour, advice = {
        "promoted": (f"version {version} became champion", "green", "defectflow pull DIR"),
        "rejected": ("the model was not registered", "red", "see the report's escapes and false alarms"),
        "inconclusive": (
            f"version {version} became challenger",
            "yellow",
            f"add test images, or defectflow approve {version} --reason ...",
        ),
    }[outcome]
    say(f"{outcome}: {title}.", colour)
    for reason in result["reasons"]:
        say(f"  {reason}")
    report = Path(result["report"])
    say(f"Report: {report.relative_to(Path.cwd()) if report.is_relative_to(Path.cwd()) else report}")
    say(f"Next: {advice}")
