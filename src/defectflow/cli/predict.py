"""The predict command."""

import os
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from defectflow.cli.output import AsJson, ModelFolder, print_json, say
from defectflow.cli.recording import RecordDir, RecordLimit, RecordSample, Station, opened_recorder, require_record
from defectflow.errors import InputError

if TYPE_CHECKING:
    from defectflow.runtime import Inspection, Inspector

MinScore = Annotated[
    float | None, typer.Option(min=0, max=1, help="List detections from this score. The verdict stays the same.")
]
_COLOURS = {"OK": "green", "NG": "red", "REVIEW": "cyan", "ERROR": "yellow"}


class _Judged(NamedTuple):
    inspection: "Inspection"
    image: bytes | None
    """The file as it was read, if it is needed again."""
    seconds: float


def predict(
    model: ModelFolder,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of images.")],
    min_score: MinScore = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the images with their boxes here.")] = None,
    record: RecordDir = None,
    record_limit: RecordLimit = None,
    record_sample: RecordSample = None,
    part_id: Annotated[str | None, typer.Option(metavar="ID", help="The part that these images show.")] = None,
    station: Station = None,
    as_json: AsJson = False,
) -> None:
    """Give each image a verdict and its boxes. Exits with 2 if an image could not be judged."""
    from defectflow.recording.entries import Origin
    from defectflow.runtime import ModelError
    from defectflow.runtime.batch import inspect_each, inspector_for

    require_record(record, part_id=part_id, station=station)
    files, skipped = _images(paths, record)
    drawings = _drawing_paths(files, draw) if draw else {}
    try:
        inspector = inspector_for(model, len(files))
    except ModelError as error:
        raise InputError(str(error)) from error
    if skipped:
        typer.echo(skipped, err=as_json)
    verdicts: Counter[str] = Counter()
    with opened_recorder(record, record_limit, record_sample) as recorder:
        results = inspect_each(lambda file: _judge(inspector, file, min_score, bool(record)), files)
        for file, (inspection, image, seconds) in zip(files, results, strict=True):
            verdicts[inspection.verdict] += 1
            if recorder:
                recorder.add(inspection, inspector.card, image, seconds, Origin(str(file), part_id, station))
            _print(file, inspection, as_json)
            if draw and inspection.verdict != "ERROR":
                _draw(file, inspection, inspector, drawings[file])
        if not as_json and len(files) > 1:
            say(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in _COLOURS if verdicts[verdict]))
        if verdicts["ERROR"]:
            raise typer.Exit(2)


def _judge(inspector: "Inspector", file: Path, min_score: float | None, for_record: bool) -> _Judged:
    from defectflow.runtime import Detections, ImageError, Inspection
    from defectflow.runtime.images import read_bytes

    try:
        image = read_bytes(file)
    except ImageError as error:
        return _Judged(Inspection("ERROR", Detections.none(), str(error)), None, 0)
    start = time.perf_counter()
    inspection = inspector.inspect(image, min_score=min_score, for_record=for_record)
    return _Judged(inspection, image if for_record else None, time.perf_counter() - start)


def _print(file: Path, inspection: "Inspection", as_json: bool) -> None:
    from defectflow.runtime.wording import findings

    if as_json:
        print_json({"file": str(file), **inspection.record()})
    else:
        say(f"{inspection.verdict:5} {file}  {findings(inspection.record())}".rstrip(), _COLOURS[inspection.verdict])


def _draw(file: Path, inspection: "Inspection", inspector: "Inspector", target: Path) -> None:
    from defectflow.report import drawing
    from defectflow.runtime.images import read_image

    marks = drawing.marks(inspection.detections, inspector.card, inspection.frame)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(drawing.draw(read_image(file), inspector.card, marks))


def _images(paths: list[Path], record: Path | None) -> tuple[list[Path], str]:
    """The images, and a note on the other files. Those that the record has kept are no new parts."""
    from defectflow.runtime.survey import left_out, survey

    surveys = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = survey(path)
        if record and record.resolve() == path.resolve():
            raise InputError(f"--record {record} is a folder of inputs. The record needs a folder of its own.")
        if record and record.resolve().is_relative_to(path.resolve()):
            own = path / record.resolve().relative_to(path.resolve())
            found.images = [file for file in found.images if not file.is_relative_to(own)]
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
