"""The commands for data scientists: search, ablate, compare and recipes. They never touch the test split."""

from typing import Annotated

import typer

from defectflow.cli.output import AsJson, Overrides, print_json, print_table, say
from defectflow.results import from_json
from defectflow.results.research import AblationResult, RecipeSize, SearchResult

_CLASSES = 5


def search(overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Look for better training settings, on validation data."""
    from defectflow.cli.progress import running_flow
    from defectflow.project import Project
    from defectflow.steps.preflight import require_trainable

    project = Project.open(".", overrides or ())
    require_trainable(project, searching=True)
    with project.lock("run"), running_flow(project):
        from defectflow_flows import searching

        result = from_json(SearchResult, searching.search(project.root, overrides))
    if as_json:
        print_json(result)
        return
    from defectflow.report.search import HEADER, conclusion, rows

    print_table(HEADER, rows(result.trials))
    say(conclusion(result))
    if result.lines:
        say(result.lines)
    say(f"Plots: {result.report}")


def compare(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN...]", help="Names, ids or 'champion'. By default the latest.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Show runs side by side, each against the first, on the validation images that they share."""
    from defectflow.project import Project

    project = Project.open(".", overrides or ())

    from defectflow.report.comparison import lines
    from defectflow.steps.compare import compare as compare_runs
    from defectflow.stores.connection import explaining_failures

    with explaining_failures():
        result = compare_runs(project, runs or [])
    if as_json:
        print_json(result)
        return
    print_table(["", *(run.name for run in result.runs)], lines(result))
    for note in result.notes:
        say(note, "yellow")
    say(f"Differences are from the first run, with 95% intervals.\nCurves: {result.report}")


def ablate(
    recipes: Annotated[
        list[str], typer.Argument(metavar="RECIPE...", help="Names, each perhaps with changes: yolov3:box_loss=giou")
    ],
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many times to train each.")] = 1,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train recipes side by side, and compare them on validation data."""
    from defectflow.cli.progress import running_flow
    from defectflow.project import Project
    from defectflow.steps.preflight import require_ablatable

    project = Project.open(".", overrides or ())
    require_ablatable(project, recipes, overrides or ())
    with project.lock("run"), running_flow(project):
        from defectflow_flows import ablation

        result = from_json(AblationResult, ablation.ablate(recipes, seeds, project.root, overrides))
    if as_json:
        print_json(result)
        return
    from defectflow.report.ablation import gain_lines, lines

    print_table(["Validation", *(row.recipe for row in result.rows)], lines(result.rows))
    if gains := gain_lines(result.rows):
        print_table([f"Gain over {result.rows[0].recipe}", *(row.recipe for row in result.rows[1:])], gains)
        say("Gains have 95% intervals, paired by seed and by image. A star marks one that leaves out 0.")
    for row in result.rows:
        say(f"{row.recipe} started from {row.start}.")
    say(f"Curves: {result.report}\nTable: {result.table}")


def recipes(as_json: AsJson = False) -> None:
    """List the recipes, with their parameters for 5 classes."""
    from defectflow.config.recipes import BASELINES, HOUGH, RECIPES
    from defectflow.config.train import TrainParams
    from defectflow.models.build import count_parameters

    settings = {name: TrainParams.model_validate({"recipe": name}) for name in RECIPES}
    sizes = [RecipeSize(name, count_parameters(recipe, _CLASSES)) for name, recipe in settings.items()]
    if as_json:
        print_json(sizes)
        return
    rows = []
    for size in sizes:
        recipe = settings[size.name]
        neck_and_loss = ["-", "-"] if size.name in BASELINES else [recipe.neck, recipe.box_loss]
        backbone = "-" if size.name == HOUGH else recipe.backbone
        rows.append([size.name, f"{size.parameters:,}", backbone, *neck_and_loss])
    print_table(["Recipe", "Parameters", "Backbone", "Neck", "Box loss"], rows)
    say(f"For ablate only: {', '.join(BASELINES)}. Next: defectflow ablate RECIPE RECIPE --seeds 3")
