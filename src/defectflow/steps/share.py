"""The steps that reach beyond the project folder: new data in, dataset versions and champions out."""

from contextlib import suppress

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.steps.job import progress
from defectflow.stores.registry import Registry

_NAMED = 5


def ingest(project: Project, url: str) -> None:
    """Bring new and changed files from `data.source` into `data/`."""
    from defectflow.stores import ingesting

    count, saved = ingesting.ingest(project, url)
    progress.info(f"New or changed files in data.source: {count}.")
    if saved:
        progress.info(f"They replaced {len(saved)} files that were edited here, which are kept, such as {saved[0]}")


def push(project: Project, dataset_hash: str) -> None:
    """Make sure that `data.remote`, if it is set, holds the dataset version whole."""
    if project.params.data.remote:
        from defectflow.stores import backup

        mended = backup.push(project, dataset_hash)
        if mended:
            named = "; ".join(f"{file} was {fault}" for file, fault in sorted(mended.items())[:_NAMED])
            progress.warning(f"Sent {len(mended)} files to data.remote again: {named}.")


def publish(project: Project) -> int | None:
    """Make `model.publish`, if it is set, point to the champion."""
    url = project.params.model.publish
    if not url:
        return None
    from defectflow.stores.publishing import Publisher

    try:
        return Publisher(Registry(project), url).publish()
    except (InputError, ServiceError) as error:
        advice = "PCs that pull from there keep their model until 'defectflow publish' succeeds."
        raise type(error)(f"The champion could not be published. {advice} {error}") from error


def prepare_promotion(project: Project, dataset_hash: str) -> None:
    """Refuse a promotion while the model's data has no sound copy, or while it could not be published."""
    push(project, dataset_hash)
    _require_own_prefix(project)


def prepare_run(project: Project) -> None:
    """Bring the registry up to date, and refuse another's prefix before any training. An outage may pass by then."""
    Registry(project).catch_up()
    with suppress(ServiceError):
        _require_own_prefix(project)


def _require_own_prefix(project: Project) -> None:
    url = project.params.model.publish
    if url:
        from defectflow.stores.publishing import Publisher

        Publisher(Registry(project), url).require_own()
