"""The suggest command."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from defectflow.cli.output import AsJson, ModelFolder, print_json, say
from defectflow.errors import InputError
from defectflow.results.suggestions import Suggestions

Each = TypeVar("Each")


class Format(StrEnum):
    """The labelling tools that a handout can be written for."""

    LABELME = "labelme"
    CVAT = "cvat"
    LABEL_STUDIO = "label-studio"


def suggest(
    model: ModelFolder,
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A record, or any folder of photos.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder for the images and their pre-labels.")],
    count: Annotated[int, typer.Option(min=1, max=5000, help="How many images to pick.")] = 50,
    tool: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The labelling tool.")
    ] = Format.LABELME,
    most: Annotated[
        int, typer.Option("--pool", min=1, help="Look at no more images: a record's newest, or a folder's at random.")
    ] = 10_000,
    as_json: AsJson = False,
) -> None:
    """Pick the images that are most worth labelling, and write them with the model's boxes as pre-labels."""
    from defectflow.data.handout.folder import require_unused
    from defectflow.monitoring.selection import suggesting
    from defectflow.monitoring.selection.pool import read_pool
    from defectflow.report.suggestions import write_page
    from defectflow.runtime import Card, ModelError

    def shown(results: Iterator[Each]) -> Iterator[Each]:
        hidden = not sys.stderr.isatty()
        with typer.progressbar(results, len(pool.photos), "Looking", hidden=hidden, file=sys.stderr) as bar:
            yield from bar

    require_unused(out)
    try:
        card = Card.load(model)
        pool = read_pool(source, max(most, count), card.lineage.get("name"))
        result = suggesting.suggest(model, pool, out, count, tool.value, shown)
    except ModelError as error:
        raise InputError(str(error)) from error
    result = replace(result, page=write_page(result, card))
    if as_json:
        print_json(result)
    else:
        _print(result, count, pool.unevenness)


def _print(result: Suggestions, count: int, unevenness: str | None) -> None:
    for pick in result.picks:
        say(f"{Path(pick.file).name}  {' '.join(pick.reasons)}")
    at_random = sum(pick.role == "random" for pick in result.picks)
    say(f"\nPicked {len(result.picks)} of {result.images:,} images, {at_random} of them at random.", "green")
    notes = {
        f"None is drawn at random for the test. {unevenness}": unevenness,
        f"Not looked at: {result.beyond_pool:,} more, which a larger --pool takes in.": result.beyond_pool,
        f"Passed over: {result.unusable:,} that are damaged or blank.": result.unusable,
        f"Passed over: {result.learned:,} that the model has learned from.": result.learned,
        "The others are copies of these.": len(result.picks)
        < min(count, result.images - result.unusable - result.learned),
    }
    for note, applies in notes.items():
        if applies:
            say(note, "yellow")
    say(f"Pictures: {result.page}")
    say(f"Label them as {result.folder / 'README.md'} says, then copy {result.folder} into the project's data/.")
