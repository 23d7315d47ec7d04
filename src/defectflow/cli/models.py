"""The commands on the registry: models, approve, rollback, publish, restore, verify and pull."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from defectflow.cli.output import AsJson, Overrides, figures, print_json, print_table, quoted, say, telling_figures
from defectflow.cli.sources import Name, Origin, opened_registry, opened_source
from defectflow.errors import InputError, ServiceError
from defectflow.results.models import ModelsResult, RegisteredVersion

if TYPE_CHECKING:
    from defectflow.stores.registry import Registry

_LISTED = 50
Version = Annotated[int, typer.Argument(metavar="N", help="The version's number.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")]


def models(name: Name = None, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """List the registered versions, and who was champion when and why."""
    with opened_registry(overrides, name) as registry:
        result = ModelsResult(registry.name, registry.champion(), registry.versions(), registry.history())
    if as_json:
        print_json(result)
    elif not result.versions:
        say(f"{result.name} has no versions yet. Next: defectflow run")
    else:
        state = f"version {result.champion} is champion" if result.champion else "there is no champion"
        say(f"{result.name}: {state}.")
        _print_versions(result.versions)
        print_table(
            ["When (UTC)", "Champion", "How", "Who", "Why"],
            ([e.time[:16].replace("T", " "), e.version or "none", e.action, e.who, e.reason] for e in result.history),
        )


def approve(
    version: Version,
    reason: Annotated[str, typer.Option(help="Why. It goes into the history.")],
    overrides: Overrides = None,
) -> None:
    """Make a version champion on your own authority, as when the gate was inconclusive."""
    with opened_registry(overrides) as registry:
        from defectflow.steps import share

        dataset = registry.dataset_of(version)
        _show_for_approval(registry, version)
        share.prepare_promotion(registry.project, dataset)
        registry.approve(version, reason)
        say(f"Version {version} is champion.")
        _publish(registry)


def rollback(
    reason: Annotated[str, typer.Option(help="Why. It goes into the history.")] = "No reason was given.",
    overrides: Overrides = None,
) -> None:
    """Restore the champion before the present one."""
    with opened_registry(overrides) as registry:
        say(f"Version {registry.rollback(reason)} is champion again.")
        say("A model folder on the line keeps the withdrawn model until it is pulled again.")
        _publish(registry)


def publish(overrides: Overrides = None) -> None:
    """Write the champion to model.publish again, as after an outage. Promotions and rollbacks do so by themselves."""
    with opened_registry(overrides) as registry:
        if not registry.project.params.model.publish or not registry.champion():
            raise InputError("Publishing needs a champion, and a folder or an S3 prefix in model.publish.")
        _publish(registry)


def restore(version: Version, folder: Folder, name: Name = None, overrides: Overrides = None) -> None:
    """Bring back the data that a version was trained on, byte for byte."""
    with opened_registry(overrides, name) as registry:
        from defectflow.stores import versioning

        dataset = registry.dataset_of(version)
        project = registry.project
        if not project.params.data.remote:
            project = project.changed({"data.remote": registry.settings_of(version).get("data.remote")})
        versioning.restore(project, dataset, folder)
    say(f"Restored the data of version {version} (dataset {dataset}) to {folder}.")


def verify(
    mend: Annotated[bool, typer.Option("--mend", help="Send what is missing or damaged, from DVC's cache.")] = False,
    overrides: Overrides = None,
) -> None:
    """Check that data.remote holds the data of every registered version, whole. Exits with 1 if it does not."""
    with opened_registry(overrides) as registry:
        from defectflow.stores import backup

        datasets = dict.fromkeys(version.dataset for version in registry.versions() if version.dataset)
        check = backup.push if mend else backup.verify
        faults = [(d[:8], file, fault) for d in datasets for file, fault in sorted(check(registry.project, d).items())]
    if faults:
        print_table(["Dataset", "File", "Was" if mend else "Is"], faults[:_LISTED])
    if faults and not mend:
        raise ServiceError(f"Files that are not whole in data.remote: {len(faults)}. Next: defectflow verify --mend")
    say(f"Dataset versions that are whole in data.remote: {len(datasets)} of {len(datasets)}.")


def pull(
    folder: Folder,
    version: Annotated[int | None, typer.Option(metavar="N", help="A version other than the champion.")] = None,
    name: Name = None,
    origin: Origin = None,
    overrides: Overrides = None,
) -> None:
    """Write the champion as a self-contained folder."""
    with opened_source(overrides, name, origin) as source:
        from defectflow.stores import pulling

        version = pulling.pull(source, folder, version)
    _note_missing_frame_check(folder, version)
    say(f"Pulled version {version} of {source.name}. Next: defectflow predict {quoted(folder)} IMAGES")


def _print_versions(versions: list[RegisteredVersion]) -> None:
    keys = telling_figures([version.test or {} for version in versions])
    print_table(
        ["Version", "Alias", "Parent", "Dataset", *figures({}, keys)],
        (
            [
                v.version,
                ", ".join(v.aliases),
                v.parent or "",
                (v.dataset or "")[:8],
                *figures(v.test or {}, keys, missing="-").values(),
            ]
            for v in versions
        ),
    )


def _show_for_approval(registry: "Registry", number: int) -> None:
    """Print a version's figures beside the champion's, and what the gate said of it. Refuse one that does not load."""
    from defectflow.stores import pulling

    versions = {version.version: version for version in registry.versions()}
    champion = registry.champion()
    if number == champion:
        return
    version = versions[number]
    _print_versions([version, versions[champion]] if champion in versions else [version])
    if champion in versions:
        say("Each row is from that version's own test, so the two may be of different images.")
    say(f"The gate's outcome for version {number}: {version.outcome or 'unknown'}.")
    for reason in version.reasons or ():
        say(f"  {reason}")
    with tempfile.TemporaryDirectory() as scratch:
        pulling.pull(registry, Path(scratch, "model"), number)
        _note_missing_frame_check(Path(scratch, "model"), number)


def _note_missing_frame_check(folder: Path, version: int) -> None:
    from defectflow.runtime import Card

    if Card.load(folder).frame_check is None:
        say(
            f"Version {version} has no frame check, so a black or blurred frame can be OK. "
            "Retraining adds one: defectflow run",
            "yellow",
        )


def _publish(registry: "Registry") -> None:
    from defectflow.steps import share
    from defectflow.stores.published import open_store

    project = registry.project
    address = project.params.model.publish
    if address and share.publish(project):
        say(f"Published. Next: defectflow pull DIR --from {quoted(open_store(address, project.root).address)}")
    else:
        say("Next: defectflow pull DIR")
