"""The commands on the registry: models, approve, rollback, restore and pull."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from defectflow.cli.output import AsJson, Overrides, figures, print_json, print_table, say

if TYPE_CHECKING:
    from defectflow.stores.registry import Registry

Version = Annotated[int, typer.Argument(metavar="N", help="The version's number.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")]


def models(overrides: Overrides = None, as_json: AsJson = False) -> None:
    """List the registered versions, and who was champion when and why."""
    with _registry(overrides) as registry:
        champion, versions, history = registry.champion(), registry.versions(), registry.history()
    if as_json:
        print_json(
            {"name": registry.name, "champion": champion, "versions": versions, "history": list(map(asdict, history))}
        )
    elif not versions:
        say(f"{registry.name} has no versions yet. Next: defectflow run")
    else:
        say(f"{registry.name}: " + (f"version {champion} is champion." if champion else "there is no champion."))
        print_table(
            ["Version", "Alias", "Dataset", *figures({})],
            (
                [v["version"], ", ".join(v["aliases"]), v.get("dataset", "")[:8], *figures(v.get("test", {})).values()]
                for v in versions
            ),
        )
        print_table(
            ["When (UTC)", "Champion", "How", "Who", "Why"],
            ([e.time[:16].replace("T", " "), e.version, e.action, e.who, e.reason] for e in history),
        )


def approve(
    version: Version,
    reason: Annotated[str, typer.Option(help="Why. It goes into the history.")],
    overrides: Overrides = None,
) -> None:
    """Make a version champion on your own authority, as when the gate was inconclusive."""
    with _registry(overrides) as registry:
        registry.approve(version, reason)
    say(f"Version {version} is champion. Next: defectflow pull DIR")


def rollback(
    reason: Annotated[str, typer.Option(help="Why. It goes into the history.")] = "No reason was given.",
    overrides: Overrides = None,
) -> None:
    """Restore the champion before the present one."""
    with _registry(overrides) as registry:
        say(f"Version {registry.rollback(reason)} is champion again. Next: defectflow pull DIR")


def restore(version: Version, folder: Folder, overrides: Overrides = None) -> None:
    """Bring back the data that a version was trained on, byte for byte."""
    with _registry(overrides) as registry:
        from defectflow.stores import versioning

        dataset = registry.dataset_of(version)
        versioning.restore(registry.project, dataset, folder)
    say(f"Restored the data of version {version} (dataset {dataset}) to {folder}.")


def pull(
    folder: Folder,
    version: Annotated[int | None, typer.Option(metavar="N", help="A version other than the champion.")] = None,
    name: Annotated[str | None, typer.Option(help="A registered model other than the project's.")] = None,
    overrides: Overrides = None,
) -> None:
    """Write the champion as a self-contained folder."""
    with _registry([*(overrides or ()), *([f"model.name={name!r}"] if name else ())]) as registry:
        from defectflow.stores import pulling

        version = pulling.pull(registry, folder, version)
    say(f"Pulled version {version} of {registry.name}. Next: defectflow predict {shlex.quote(str(folder))} IMAGES")


@contextmanager
def _registry(overrides: list[str] | None) -> Iterator["Registry"]:
    from defectflow.project import Project

    project = Project.open(".", overrides or ())

    from defectflow.stores.connection import explaining_failures
    from defectflow.stores.registry import Registry

    with explaining_failures():
        yield Registry(project)
