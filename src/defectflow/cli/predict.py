"""The predict command."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from defectflow.cli.output import AsJson, print_json, say
from defectflow.errors import InputError

if TYPE_CHECKING:
    from defectflow.runtime.records import DetectionRecord, InspectionRecord

_COLOURS = {"OK": "green", "NG": "red", "REVIEW": "cyan", "ERROR": "yellow"}
_LISTED = 5
_NOTES = {
    "region": " (outside rules.region)",
    "min_size": " (under rules.min_size)",
    "thresholds": " (under rules.thresholds)",
    "review": " (for review)",
}


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL_DIR", help="A folder made by 'defectflow pull'.")],
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of images.")],
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="List detections from this score. The verdict stays the same.")
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the images with their boxes here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give each image a verdict and its boxes. Exits with 2 if an image could not be judged."""
    from defectflow.report import drawing
    from defectflow.runtime import Card, ModelError
    from defectflow.runtime.batch import inspect_files
    from defectflow.runtime.images import read_image

    files, skipped = _images(paths)
    drawings = _drawing_paths(files, draw) if draw else {}
    try:
        card = Card.load(model)
        inspections = inspect_files(model, files, min_score)
    except ModelError as error:
        raise InputError(str(error)) from error
    if skipped:
        typer.echo(skipped, err=as_json)
    verdicts: Counter[str] = Counter()
    for file, inspection in zip(files, inspections, strict=True):
        verdicts[inspection.verdict] += 1
        found = inspection.detections
        if as_json:
            print_json({"file": str(file), **inspection.record()})
        else:
            say(
                f"{inspection.verdict:5} {file}  {_findings(inspection.record())}".rstrip(),
                _COLOURS[inspection.verdict],
            )
        if draw and inspection.verdict != "ERROR":
            drawings[file].parent.mkdir(parents=True, exist_ok=True)
            drawings[file].write_bytes(
                drawing.draw(read_image(file), card, drawing.marks(found, card, inspection.frame))
            )
    if not as_json and len(files) > 1:
        say(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in _COLOURS if verdicts[verdict]))
    raise typer.Exit(2 if verdicts["ERROR"] else 0)


def _findings(record: "InspectionRecord") -> str:
    """The record in words, with the reasons for its verdict first."""
    found = sorted(record["detections"], key=lambda detection: detection.get("rule") not in (None, "review"))
    missing = [f"no {name} is seen" for name in record.get("missing", ())]
    more = [f"{len(found) - _LISTED} more"] if len(found) > _LISTED else []
    return record.get("error") or "; ".join([*missing, *map(_described, found[:_LISTED]), *more])


def _described(detection: "DetectionRecord") -> str:
    size = f", {detection['size_mm']:.3g} mm," if "size_mm" in detection else ""
    place = [round(value) for value in detection["box"]]
    return f"{detection['class']} {detection['score']:.2f}{size} at {place}{_NOTES.get(detection.get('rule', ''), '')}"


def _images(paths: list[Path]) -> tuple[list[Path], str]:
    """The images, and a note on the other files."""
    from defectflow.runtime.survey import left_out, survey

    surveys = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = survey(path)
        if not found.images:
            raise InputError(f"{path} holds no images. {left_out([found])}".rstrip())
        surveys.append(found)
    return [file for found in surveys for file in found.images], left_out(surveys)


def _drawing_paths(files: list[Path], folder: Path) -> dict[Path, Path]:
    """The inputs' own folders and suffixes are kept, so that no drawing overwrites another, or an input."""
    places = {file: file.parent.resolve() / file.name for file in files}
    base = os.path.commonpath([place.parent for place in places.values()])
    targets = {file: folder.resolve() / f"{place.relative_to(base)}.jpg" for file, place in places.items()}
    if folder.is_file() or not set(targets.values()).isdisjoint(places.values()):
        raise InputError(f"--draw {folder} would overwrite an input. Choose another folder.")
    return targets
