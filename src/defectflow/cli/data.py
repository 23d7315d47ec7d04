"""The commands on datasets: init, check, convert and resplit."""

import shlex
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from defectflow.cli.output import AsJson, Overrides, print_json, print_table, say
from defectflow.cli.sources import project_holding
from defectflow.errors import InputError
from defectflow.results import to_json
from defectflow.results.data import Finding, by_rule

if TYPE_CHECKING:
    from defectflow.data.dataset import Dataset

_SHOWN = 3
_COLOURS = {"error": "red", "warning": "yellow", "info": None}


class Sample(StrEnum):
    """The synthetic datasets that `init` can generate."""

    WELD_SEAMS = "weld-seams"
    SPOT_WELDS = "spot-welds"


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Labelled images to copy to data/.")] = None,
    sample: Annotated[Sample | None, typer.Option(case_sensitive=False, help="Synthetic images instead.")] = None,
) -> None:
    """Make a project. Without --data, it gets a synthetic sample of weld seams."""
    if data and sample:
        raise InputError("Give either --data or --sample.")
    from defectflow.steps.create import create_project

    sample = sample or Sample.WELD_SEAMS
    project = create_project(folder, data, sample)
    content = "your data" if data else f"a synthetic sample of {sample.replace('-', ' ')}"
    say(f"Made the project {project.root}, with {content}.")
    enter = "" if project.root == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    say(f"Next: {enter}defectflow {'check' if data else 'run'}")


def check(
    path: Annotated[Path | None, typer.Argument(help="The dataset. By default, the project's data/.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Read and validate a dataset, and change nothing. Exits with 2 if a finding would stop a run."""
    dataset = _validated(path, overrides or [], with_rules=True)
    summary = dataset.summary()
    errors = sum(finding.severity == "error" for finding in dataset.findings)
    if as_json:
        print_json(to_json(summary))
    else:
        say(f"{summary.images} images ({summary.good_images} usable good parts) and {summary.boxes} boxes.")
        _print_splits(dataset)
        if summary.classes:
            print_table(["Class", "Boxes"], summary.classes.items())
        if summary.unboxed:
            print_table(["Class", "NG images without a box"], summary.unboxed.items())
        _print_findings(dataset.findings)
        say(
            "Mend the errors above before a run; --json lists every finding."
            if errors
            else "The data is fit for a run."
        )
    raise typer.Exit(2 if errors else 0)


def convert(
    path: Annotated[Path, typer.Argument(help="The dataset.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.json", help="The COCO file to write.")],
    overrides: Overrides = None,
) -> None:
    """Write every readable image with its boxes and verdict, as they were understood, in COCO form."""
    if out.is_dir() or out.suffix.lower() != ".json":
        raise InputError(f"{out} must be the name of a .json file.")
    if out.exists() and out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{out} is one of the dataset's own files, which are never changed. Choose another name.")
    dataset = _validated(path, overrides or [])
    # Where it is unclear what the labels say, there is no understanding to write.
    dataset.require_no_errors({"rival-annotations", "unreadable-annotations", "ambiguous-image"})
    dataset.save(out)
    _print_findings([finding for finding in dataset.findings if finding.severity != "info"])
    say(f"Wrote {len(dataset.examples)} images and {dataset.summary().boxes} boxes to {out}.")


def resplit(
    keep_declared: Annotated[
        bool, typer.Option("--keep-declared", help="Keep the splits that the data declares, and deal only the rest.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Split the data anew, after data.group_by or data.split changed or when a declared split leaks."""
    from defectflow.project import Project

    project = Project.open(".", overrides or ())

    from defectflow.steps import resplit as step

    dataset = step.resplit(project, keep_declared)
    if as_json:
        print_json(to_json(dataset.summary()))
        return
    _print_splits(dataset)
    _print_findings([finding for finding in dataset.findings if finding.rule in ("splits-overruled", "split-leak")])
    say(f"Wrote {project.ledger.name}. The gate still leaves out the test images that the champion has seen.")
    say("Next: defectflow run")


def _print_splits(dataset: "Dataset") -> None:
    summary = dataset.summary()
    counts = summary.splits | {"left out": sum(summary.left_out.values())}
    say(", ".join(f"{count} {name}" for name, count in counts.items()) + ".")


def _validated(path: Path | None, overrides: list[str], with_rules: bool = False) -> "Dataset":
    """A project's own data is read with its settings and its splits; any other folder, with the defaults."""
    from defectflow.config.loading import load_params
    from defectflow.project import Project

    project = Project.open(".", overrides) if path is None else project_holding(path, overrides)
    params = project.params if project else load_params(None, overrides)
    folder = project.data if project else path or Path()
    if not folder.exists():  # said here too, so that a typing slip does not wait for the slow imports below
        raise InputError(f"{folder} does not exist.")

    from defectflow.data.splits.ledger import Ledger
    from defectflow.data.validation import validate
    from defectflow.steps.rule_settings import rules_for

    dataset = validate(folder, params, Ledger.load(project.ledger) if project else None)[0]
    if with_rules and not any(finding.severity == "error" for finding in dataset.findings):
        try:
            rules_for(params, dataset)
        except InputError as refusal:
            return replace(dataset, findings=[*dataset.findings, Finding("rules", "error", None, str(refusal))])
    return dataset


def _print_findings(findings: list[Finding]) -> None:
    for group in by_rule(findings):
        say(f"{group[0].severity}: {group[0].rule} ({len(group)})", _COLOURS[group[0].severity])
        shown = group if len(group) <= _SHOWN + 1 else group[:_SHOWN]  # "and 1 more" would save no line
        for finding in shown:
            say(f"  {finding}")
        if len(group) > len(shown):
            say(f"  and {len(group) - len(shown)} more")
