"""The evaluate command."""

import glob
import time
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from defectflow.cli.output import AsJson, ModelFolder, print_json, print_table, say, telling_figures
from defectflow.cli.sources import project_holding
from defectflow.errors import InputError
from defectflow.results import to_json
from defectflow.results.audit import AuditResult, Figures
from defectflow.results.figures import FIGURES

_COLOURS = {"better": "green", "worse": "red", "not enough evidence": "yellow"}
_FOLDERS_SHOWN = 20
_WITHOUT_EFFECT = ("source", "remote", "split", "max_set_aside", "max_drop", "confirm_labels")


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


def evaluate(
    model: ModelFolder,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder of labelled images.")],
    against: Annotated[
        Path | None, typer.Option(metavar="OTHER", help="Another model folder, or a tool's detections as COCO results.")
    ] = None,
    against_threshold: Annotated[
        float | None,
        typer.Option(min=0, metavar="S", help="The score from which that tool calls NG. By default, its best."),
    ] = None,
    split: Annotated[
        Split | None, typer.Option(case_sensitive=False, help="Take only this declared split of PATH.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Where to write the page.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.KEY=VALUE", help="A setting for reading the labels. The value is YAML."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on a labelled folder, and write a page for an auditor. Needs no project."""
    from defectflow.config.loading import load_params, read_values

    for given in filter(None, (model, path, against)):
        if not given.exists():
            raise InputError(f"{given} does not exist.")
    if against_threshold is not None and not (against and against.is_file()):
        raise InputError("--against-threshold is for a file of COCO results. A model folder has its own threshold.")
    _require_effect(read_values(None, overrides or []))
    project = project_holding(path, overrides or [])
    params = project.params if project else load_params(None, overrides or [])
    root = project.data if project else path
    page = _page_path(report, root, [root, model, *([against] if against else [])])

    from defectflow.data.lot import LotSource
    from defectflow.steps.audit import audit
    from defectflow.steps.audit_against import Opponent

    source = LotSource(root, params.data, split and split.value, project.ledger if project else None)
    opponent = Opponent(against, against_threshold, params.gate.escape_cost) if against else None
    result = audit(model, source, opponent, page)
    if as_json:
        print_json(result)
    else:
        _print(result)


def _require_effect(values: Mapping[str, object]) -> None:
    for key in values:
        section, _, name = key.partition(".")
        if key != "gate.escape_cost" and (section != "data" or name in _WITHOUT_EFFECT):
            raise InputError(
                f"{key:.100} has no effect on evaluate, which scores the model as it ships. "
                "It takes the data settings that say how to read labels, and gate.escape_cost."
            )


def _page_path(chosen: Path | None, lot: Path, inputs: list[Path]) -> Path:
    """Where the page goes: never into an input. By default, to a project's reports or to the current folder."""
    from defectflow.project import PARAMS_FILE

    def input_holding(place: Path) -> Path | None:
        return next((each.resolve() for each in inputs if place.resolve().is_relative_to(each.resolve())), None)

    if chosen:
        if chosen.is_dir() or chosen.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {chosen} must be the name of an .html file.")
        if input_holding(chosen):
            raise InputError(f"--report {chosen} lies in the lot or a model folder, which are never changed.")
        return chosen.resolve()
    folder = Path.cwd() / ".defectflow/reports" if Path(PARAMS_FILE).is_file() else Path.cwd()
    for _ in inputs:
        if holder := input_holding(folder):
            folder = holder.parent
    name = f"evaluation-{lot.resolve().name[:50]}-{time.strftime('%Y%m%d-%H%M%S')}"
    taken = len(list(folder.glob(f"{glob.escape(name)}*.html")))
    return folder / (f"{name}-{taken + 1}.html" if taken else f"{name}.html")


def _print_figures(result: AuditResult) -> None:
    rows: list[tuple[str, Figures]] = [("The lot", result)]
    if result.unseen:
        rows.append(("Not learned from", result.unseen))
    against = result.against
    if against and against.own_figures and against.other_figures:
        if against.own_figures.test.images < result.test.images:
            rows.append(("As compared", against.own_figures))
        rows.append(("The other", against.other_figures))
    keys = telling_figures([to_json(own.test) for _, own in rows])
    folders = [each for each in result.folders if each.test.images < result.test.images]
    folders.sort(key=lambda each: (not each.stands_out, each.folder.count("/")))
    rows += [(f"{each.folder}/", each) for each in folders[:_FOLDERS_SHOWN]]

    def cells(values: Mapping[str, float | None], missing: str) -> list[str]:
        return [missing if values.get(key) is None else format(values[key], FIGURES[key].style) for key in keys]

    lines = [[title, own.test.images, *cells(to_json(own.test), "-")] for title, own in rows]
    lines.insert(1, ["  95% bound", "", *cells(to_json(result.bounds), "")])
    print_table(["", "Images", *(FIGURES[key].title for key in keys)], lines)
    if len(folders) > _FOLDERS_SHOWN:
        say(f"The report has {len(folders) - _FOLDERS_SHOWN} more subfolders.")


def _print(result: AuditResult) -> None:
    _print_figures(result)
    counts = result.counts
    against = result.against
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.verdicts.items())
    escapes = f" Escapes: {counts.escapes} of {counts.defective}." if counts.defective else ""
    alarms = f" False alarms: {counts.false_alarms} of {counts.good}." if counts.good else ""
    say(f"{verdicts}.{escapes}{alarms}")
    if result.learned is None:
        say("The model's folder does not record which images it learned from, so some may be in the lot.")
    for note in result.notes:
        say(note, "yellow")
    if against:
        say(f"\nAgainst {against.other}: {against.answer}.", _COLOURS[against.answer])
        for line in (*against.reasons, against.threshold_note, *against.notes):
            say(f"  {line}")
    say(f"Report: {result.report}")
    say(f"Table: {result.table}")
